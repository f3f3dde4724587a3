#include "backends/cuda/pool.hpp"

#include "backends/cuda/aligner.hpp"
#include "backends/cuda/streams.hpp"

namespace berth::detail::cu {
namespace {

class DriverPool final : public StreamOrderedPool {
 public:
  explicit DriverPool(std::shared_ptr<Context> context) : context_(std::move(context)) {
    const Current cuda(*context_);
    const PoolProperties properties{.location_id = context_->device()};
    check(cuda->create_pool(&pool_, &properties), "cuMemPoolCreate");
    std::uint64_t keep = UINT64_MAX;
    const Result result = cuda->set_pool_attribute(pool_, pool_release_threshold, &keep);
    if (result != success) cuda->destroy_pool(pool_);
    check(result, "cuMemPoolSetAttribute");
  }
  ~DriverPool() override {
    // The driver puts this off until the frees that are enqueued have run.
    clean_up(*context_, [&](const Current& cuda) { cuda->destroy_pool(pool_); });
  }

  void* allocate(std::size_t bytes, std::size_t alignment, Stream stream) override {
    const Current cuda(*context_);
    CUstream_st* const handle = open_stream(stream);
    const auto get = [&](std::size_t size) {
      Address address = 0;
      const Result result = cuda->allocate_async(&address, size, pool_, handle);
      if (result != out_of_memory) check(result, "cuMemAllocFromPoolAsync");
      return result == success ? address : 0;
    };
    return aligner_.allocate(bytes, alignment, get, [&](Address address) {
      check(cuda->free_async(address, handle), "cuMemFreeAsync");
    });
  }

  void deallocate(void* segment, Stream stream) override {
    const Address address = aligner_.release(segment);
    const Current cuda(*context_);
    check(cuda->free_async(address, open_stream(stream)), "cuMemFreeAsync");
  }

  void trim() override { check(Current(*context_)->trim_pool(pool_, 0), "cuMemPoolTrimTo"); }

 private:
  std::shared_ptr<Context> context_;
  CUmemPoolHandle_st* pool_ = nullptr;
  Aligner aligner_;
};

}  // namespace

std::unique_ptr<StreamOrderedPool> make_driver_pool(std::shared_ptr<Context> context) {
  return std::make_unique<DriverPool>(std::move(context));
}

}  // namespace berth::detail::cu
