#include <atomic>

#include "backends/cuda/aligner.hpp"
#include "backends/cuda/memory.hpp"
#include "backends/cuda/streams.hpp"
#include "core/internal/driver_cost.hpp"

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
    if (const std::shared_ptr<Context> context = living(context_))
      clean_up(*context, [&](const Current& cuda) { cuda->destroy_pool(pool_); });
  }

  void* allocate(std::size_t bytes, std::size_t alignment, Stream stream) override {
    const Current cuda(*context_);
    CUstream_st* const handle = open_stream(stream);
    const auto try_get = [&](std::size_t size) {
      Address address = 0;
      ++driver_cost_of_this_thread().calls;
      return had_memory(cuda->allocate_async(&address, size, pool_, handle), "cuMemAllocFromPoolAsync")
                 ? address
                 : 0;
    };
    // The driver fails rather than wait for a free on another stream.
    const auto get = [&](std::size_t size) {
      const Address address = try_get(size);
      return address == 0 && finish_frees() ? try_get(size) : address;
    };
    return aligner_.allocate(bytes, alignment, get, [&](Address address) { put(address, handle); });
  }

  void deallocate(void* segment, Stream stream) override {
    const Address address = aligner_.release(segment);
    const Current cuda(*context_);
    put(address, open_stream(stream));
  }

  void trim() override {
    finish_frees();  // The driver keeps all whose free the host has not seen to finish.
    check(Current(*context_)->trim_pool(pool_, 0), "cuMemPoolTrimTo");
  }

 private:
  void put(Address address, CUstream_st* stream) {
    ++driver_cost_of_this_thread().calls;
    check(driver().free_async(address, stream), "cuMemFreeAsync");
    has_pending_frees_ = true;
  }

  /// Returns whether there were any. Their streams may be gone, so it waits for the device.
  bool finish_frees() {
    if (!has_pending_frees_) return false;
    context_->synchronize();
    has_pending_frees_ = false;
    return true;
  }

  std::shared_ptr<Context> context_;
  CUmemPoolHandle_st* pool_ = nullptr;
  Aligner aligner_;
  std::atomic<bool> has_pending_frees_{false};
};

}  // namespace

std::unique_ptr<StreamOrderedPool> make_driver_pool(std::shared_ptr<Context> context) {
  return std::make_unique<DriverPool>(std::move(context));
}

}  // namespace berth::detail::cu
