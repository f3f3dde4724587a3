#include "backends/cuda/memory.hpp"

#include "backends/cuda/aligner.hpp"
#include "backends/support/address_ranges.hpp"
#include "backends/support/caller_region.hpp"
#include "core/internal/driver_cost.hpp"

namespace berth::detail::cu {
namespace {

class DriverBackend final : public CudaBackend {
 public:
  DriverBackend(const std::shared_ptr<Context>& context, Kind kind, std::size_t alignment)
      : CudaBackend(traits_for(*context, kind, alignment), context, kind) {}

  void* allocate(std::size_t bytes, std::size_t alignment) override {
    const Current cuda(*context());
    return aligner_.allocate(
        bytes, alignment, [&](std::size_t size) { return get(size); },
        [&](Address address) { put(address); });
  }

  void deallocate(void* segment, std::size_t /*bytes*/, Stream stream) override {
    const Address address = aligner_.release(segment);
    synchronize(stream);  // A free often waits by itself, but does not promise to.
    const Current cuda(*context());
    put(address);
  }

  std::unique_ptr<StreamOrderedPool> make_pool() override {
    return traits().has(Feature::pool) ? make_driver_pool(context()) : Backend::make_pool();
  }

  std::unique_ptr<PagedRange> reserve(std::size_t bytes, std::size_t page) override {
    return traits().has(Feature::remap) ? reserve_device_range(*this, bytes, page)
                                        : Backend::reserve(bytes, page);
  }

  [[nodiscard]] Address original_of(void* segment) { return aligner_.original_of(segment); }

  std::size_t device_room() override {
    std::size_t free = 0;
    std::size_t total = 0;
    // It is a hint, so a failure is left for the next real call to tell.
    return kind() == Kind::device && Current(*context())->memory_info(&free, &total) == success ? free
                                                                                                : unlimited;
  }

 private:
  static BackendTraits traits_for(const Context& context, Kind kind, std::size_t alignment) {
    BackendTraits traits = traits_of(context, kind);
    traits.alignment = alignment;
    if (kind == Kind::managed && !context.has(has_managed_memory))
      throw Error(ErrorCode::unsupported, "this CUDA device has no managed memory");
    if (kind != Kind::device) return traits;
    check(driver().device_bytes(&traits.total_bytes, context.device()), "cuDeviceTotalMem");
    if (context.has(has_pools)) traits.features.push_back(Feature::pool);
    traits.least_page = least_page_of(context);
    traits.has_costly_pages = traits.least_page != 0;
    if (traits.least_page != 0) traits.features.push_back(Feature::remap);
    return traits;
  }

  [[nodiscard]] Address get(std::size_t bytes) const {
    Address address = 0;
    ++driver_cost_of_this_thread().calls;
    const auto had = [&](Result result, const char* call) { return had_memory(result, call) ? address : 0; };
    if (kind() == Kind::device) return had(driver().allocate(&address, bytes), "cuMemAlloc");
    if (kind() == Kind::managed)
      return had(driver().allocate_managed(&address, bytes, attach_global), "cuMemAllocManaged");
    void* host = nullptr;
    const unsigned flags = host_portable | (kind() == Kind::mapped ? host_mapped : 0);
    return had_memory(driver().allocate_host(&host, bytes, flags), "cuMemHostAlloc") ? address_of(host) : 0;
  }

  void put(Address address) const {
    ++driver_cost_of_this_thread().calls;
    is_on_host() ? check(driver().free_host(reinterpret_cast<void*>(address)), "cuMemFreeHost")
                 : check(driver().free(address), "cuMemFree");
  }

  Aligner aligner_;
};

class RegionBackend final : public CudaBackend {
 public:
  RegionBackend(BackendTraits traits, const std::shared_ptr<Context>& context, Kind kind, Region region,
                std::uintptr_t start)
      : CudaBackend(std::move(traits), context, kind),
        ranges_(start, this->traits().total_bytes),
        region_(std::move(region)) {
    const Current cuda(*context);
    kind == Kind::device ? check_outside_memory(region_.base, region_.size) : register_region();
  }
  ~RegionBackend() override {
    if (kind() != Kind::device)
      clean_up(*context(), [&](const Current& cuda) { cuda->unregister_host(region_.base); });
    if (region_.deleter) region_.deleter(region_.base);
  }

  void* allocate(std::size_t bytes, std::size_t alignment) override { return ranges_.take(bytes, alignment); }

  void deallocate(void* segment, std::size_t bytes, Stream stream) override {
    synchronize(stream);
    ranges_.give_back(segment, bytes);
  }

 private:
  void register_region() {
    check(driver().register_host(region_.base, region_.size, register_portable | register_mapped),
          "cuMemHostRegister");
    Address on_device = 0;
    const Result result = driver().device_address(&on_device, region_.base, 0);
    if (result != success) driver().unregister_host(region_.base);
    check(result, "cuMemHostGetDevicePointer");
    set_device_offset(on_device - address_of(region_.base));
  }

  AddressRanges ranges_;
  Region region_;
};

}  // namespace

std::shared_ptr<Backend> make_driver_backend(const std::shared_ptr<Context>& context, Kind kind,
                                             std::size_t alignment) {
  return std::make_shared<DriverBackend>(context, kind, alignment);
}

Address allocation_around(Backend& driver_backend, void* segment) {
  return static_cast<DriverBackend&>(driver_backend).original_of(segment);
}

std::shared_ptr<Backend> make_region_backend(const std::shared_ptr<Context>& context, Kind kind,
                                             Region region) {
  BackendTraits traits = CudaBackend::traits_of(*context, kind);
  const std::uintptr_t start = describe_region(region, traits);
  return std::make_shared<RegionBackend>(std::move(traits), context, kind, std::move(region), start);
}

}  // namespace berth::detail::cu
