#include <bit>
#include <mutex>
#include <unordered_map>

#include <berth/caller_memory.hpp>
#include <berth/error.hpp>

#include "backends/support/address_ranges.hpp"
#include "backends/support/caller_region.hpp"

namespace berth {
namespace {

BackendTraits traits_for(const MemoryOptions& options) {
  if (!std::has_single_bit(options.alignment) || options.alignment > 1_GiB) {
    throw Error(ErrorCode::bad_alignment,
                "alignment " + std::to_string(options.alignment) + " is not a power of two up to 1 GiB");
  }
  BackendTraits traits{.alignment = options.alignment, .segment_alignment = options.alignment};
  if (!options.host_accessible) {
    traits.kind = "external";
    traits.features.clear();
    traits.host_accessible = false;
    traits.survives_fork = false;
  }
  return traits;
}

class RegionBackend final : public Backend {
 public:
  RegionBackend(BackendTraits traits, Region region, std::uintptr_t aligned_base)
      : Backend(std::move(traits)),
        ranges_(aligned_base, this->traits().total_bytes),
        region_(std::move(region)) {}
  ~RegionBackend() override {
    if (region_.deleter) region_.deleter(region_.base);
  }

  void* allocate(std::size_t bytes, std::size_t alignment) override { return ranges_.take(bytes, alignment); }
  void deallocate(void* segment, std::size_t bytes, Stream /*stream*/) override {
    ranges_.give_back(segment, bytes);
  }

 private:
  detail::AddressRanges ranges_;
  Region region_;
};

class FunctionBackend final : public Backend {
 public:
  FunctionBackend(BackendTraits traits, AllocateFunction allocate, FreeFunction free)
      : Backend(std::move(traits)), allocate_(std::move(allocate)), free_(std::move(free)) {}

  void* allocate(std::size_t bytes, std::size_t alignment) override {
    const std::lock_guard guard(mutex_);
    if (alignment < least_ignored_alignment_) {
      void* const pointer = call_allocate(bytes, alignment);
      if (reinterpret_cast<std::uintptr_t>(pointer) % alignment == 0) return pointer;
      free_(pointer, bytes);
      least_ignored_alignment_ = alignment;
    }
    return allocate_padded(bytes, alignment);
  }

  void deallocate(void* segment, std::size_t bytes, Stream /*stream*/) override {
    const std::lock_guard guard(mutex_);
    const auto padded = padded_.extract(segment);
    padded ? free_(padded.mapped().pointer, padded.mapped().bytes) : free_(segment, bytes);
  }

 private:
  struct Original {
    void* pointer;
    std::size_t bytes;
  };

  void* call_allocate(std::size_t bytes, std::size_t alignment) {
    try {
      return allocate_(bytes, alignment);
    } catch (const std::bad_alloc&) {
      return nullptr;
    }
  }

  void* allocate_padded(std::size_t bytes, std::size_t alignment) {
    if (bytes > unlimited - alignment) return nullptr;
    const Original original{call_allocate(bytes + alignment, alignment), bytes + alignment};
    if (original.pointer == nullptr) return nullptr;
    void* const segment =
        reinterpret_cast<void*>(align_up(reinterpret_cast<std::uintptr_t>(original.pointer), alignment));
    try {
      padded_.emplace(segment, original);
    } catch (...) {
      free_(original.pointer, original.bytes);
      throw;
    }
    return segment;
  }

  std::mutex mutex_;
  AllocateFunction allocate_;
  FreeFunction free_;
  std::size_t least_ignored_alignment_ = unlimited;
  std::unordered_map<void*, Original> padded_;
};

}  // namespace

std::shared_ptr<Backend> make_backend(Region region, const MemoryOptions& options) {
  BackendTraits traits = traits_for(options);
  const std::uintptr_t start = detail::describe_region(region, traits);
  return std::make_shared<RegionBackend>(std::move(traits), std::move(region), start);
}

std::shared_ptr<Backend> make_backend(AllocateFunction allocate, FreeFunction free,
                                      const MemoryOptions& options) {
  if (!allocate || !free)
    throw Error(ErrorCode::invalid_argument, "a backend needs both an allocate and a free function");
  return std::make_shared<FunctionBackend>(traits_for(options), std::move(allocate), std::move(free));
}

}  // namespace berth
