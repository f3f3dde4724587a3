#pragma once

#include <c10/core/impl/GPUTrace.h>

#include "fractions.hpp"
#include "history.hpp"
#include "previous_blocks.hpp"

namespace berth::cuda_shim {

/// Allocates and frees, and tells whatever is watching: the history, the profiler, the stream sanitizer and
/// the observers of shortages. Thread-safe.
class Blocks {
 public:
  struct Request {
    std::size_t bytes;
    DeviceIndex device;
    cudaStream_t stream;
    bool stream_lasts = false;
  };

  Blocks(Pools& pools, History& history, Fractions& fractions)
      : pools_(pools), history_(history), fractions_(fractions) {}

  /// Until this is set, the previous allocator serves every request.
  void set_serving(bool serves) noexcept { serves_ = serves; }

  [[nodiscard, gnu::always_inline]] void* allocate(const Request& request) {
    if (pools_.has_routes() || !serves_.load(std::memory_order_relaxed) || is_watched()) [[unlikely]] {
      return allocate_slowly(request);
    }
    try {
      return berth->allocate(request.bytes, request.device, request.stream, request.stream_lasts);
    } catch (const Shortage& shortage) {
      return allocate_again_or_throw(request, {}, shortage, nullptr);
    }
  }

  /// In a pool of Berth's, at this very address.
  void allocate_at(const Request& request, const std::string& pool, void* address) {
    const Context context = history_.gather(RecordContext::STATE);
    tell_allocation(berth->allocate_in(request.bytes, request.device, request.stream, pool.c_str(), address),
                    context);
  }

  [[gnu::always_inline]] void free(void* block) {
    if (is_watched()) [[unlikely]] {
      return free_watched(block);
    }
    if (!berth->deallocate(block)) previous_blocks_.free(block);
  }

  void record_stream(const c10::DataPtr& block, c10::cuda::CUDAStream stream) {
    if (!berth->record_stream(block.get(), stream.stream(), stream.device_index()))
      previous_blocks_.record_stream(block, stream);
  }

  void add_observer(caching::OutOfMemoryObserver observer) {
    const std::lock_guard guard(mutex_);
    observers_.push_back(std::move(observer));
  }
  [[nodiscard]] std::int64_t count_shortages(DeviceIndex device) {
    const std::lock_guard guard(mutex_);
    return shortages_[device];
  }
  void forget_shortages(DeviceIndex device) {
    const std::lock_guard guard(mutex_);
    shortages_[device] = 0;
  }

 private:
  /// None for the default pool.
  using PoolName = std::optional<std::string>;

  [[nodiscard]] bool is_watched() const {
    return history_.is_wanted() || c10::memoryProfilingEnabled() ||
           c10::impl::GPUTrace::get_trace() != nullptr;
  }

  [[nodiscard]] static void* ask_berth(const Request& request, const PoolName& pool) {
    return pool ? berth->allocate_in(request.bytes, request.device, request.stream, pool->c_str(), nullptr)
                : berth->allocate(request.bytes, request.device, request.stream, request.stream_lasts);
  }

  [[nodiscard, gnu::noinline]] void* allocate_slowly(const Request& request) {
    if (request.bytes == 0) return nullptr;
    const PoolName pool = pools_.route(request.device, request.stream);
    if (!serves_ || (pool && pool->empty())) return ask_previous(request);
    const Context context = history_.gather(RecordContext::STATE);
    if (history_.is_wanted()) history_.note_changes(request.device, nullptr);  // Those are not this call's.
    void* block = nullptr;
    try {
      block = ask_berth(request, pool);
    } catch (const Shortage& shortage) {
      block = allocate_again_or_throw(request, pool, shortage, context);
    }
    tell_allocation(block, context);
    return block;
  }

  [[nodiscard]] void* ask_previous(const Request& request) {
    fractions_.make_room_for_previous(request.device, request.bytes);
    void* const block = previous_blocks_.allocate(request.bytes, request.stream);
    fractions_.update(request.device);
    return block;
  }

  [[nodiscard, gnu::noinline]] void* allocate_again_or_throw(const Request& request, const PoolName& pool,
                                                             const Shortage& shortage,
                                                             const Context& context) {
    try {
      if (release_pytorchs_own(request.device)) return ask_berth(request, pool);
    } catch (const Shortage& again) {
      throw_shortage(request, again, context);
    }
    throw_shortage(request, shortage, context);
  }

  /// The blocks that other processes have done with, and the previous allocator's idle memory. Returns
  /// whether there was any.
  [[nodiscard]] bool release_pytorchs_own(DeviceIndex device) {
    if (pools_.has_captures()) return false;
    bool has_released = false;
    for (const std::string& name : c10::FreeCudaMemoryCallbacksRegistry()->Keys())
      has_released = c10::FreeCudaMemoryCallbacksRegistry()->Create(name)->Execute() || has_released;
    if (native == nullptr) return has_released;
    const auto reserved = [&] { return native->getDeviceStats(device).reserved_bytes[0].current; };
    const std::int64_t before = reserved();
    native->emptyCache();
    return fractions_.update(device) || has_released || reserved() < before;
  }

  [[noreturn]] void throw_shortage(const Request& request, const Shortage& shortage, const Context& context) {
    using c10::CachingAllocator::format_size;
    const DeviceIndex device = request.device;
    const auto [free, total] = previous->getMemoryInfo(device);
    const auto allowed = static_cast<std::size_t>(fractions_.of(device) * static_cast<double>(total));
    if (history_.is_wanted()) {
      history_.note_changes(device, context);
      history_.note_shortage(device, request.bytes, request.stream, free, context);
    }
    const berth_torch_figures figures = berth->figures(device, false);
    c10::reportOutOfMemoryToProfiler(
        static_cast<std::int64_t>(request.bytes), static_cast<std::size_t>(figures.rounded_bytes.all.current),
        static_cast<std::size_t>(figures.reserved_bytes.all.current), {c10::kCUDA, device});
    std::unique_lock lock(mutex_);
    ++shortages_[device];
    const std::vector<caching::OutOfMemoryObserver> observers = observers_;
    lock.unlock();
    for (const caching::OutOfMemoryObserver& observer : observers)
      observer(device, request.bytes, allowed, free);
    // Libraries that retry with a smaller batch look for PyTorch's own first words.
    C10_THROW_ERROR(
        OutOfMemoryError,
        c10::str("CUDA out of memory. Tried to allocate ", format_size(request.bytes), ". GPU ",
                 static_cast<int>(device), " has a total capacity of ", format_size(total), " of which ",
                 format_size(free), " is free. ",
                 allowed < total ? "The memory fraction allows " + format_size(allowed) + ". " : "",
                 shortage.what()));
  }

  void tell_allocation(void* address, const Context& context) {
    berth_torch_block block;
    if (!is_watched() || !berth->find(address, &block)) return;
    if (history_.is_wanted()) {
      history_.note_changes(static_cast<DeviceIndex>(block.device), context);
      history_.note_allocation(block, context);
    }
    tell_profiler(block, 1);
    if (const c10::impl::PyInterpreter* const tracer = c10::impl::GPUTrace::get_trace())
      (*tracer)->trace_gpu_memory_allocation(c10::kCUDA, number_of(address));
  }

  [[gnu::noinline]] void free_watched(void* address) {
    berth_torch_block block;
    if (!berth->find(address, &block)) return previous_blocks_.free(address);
    if (const c10::impl::PyInterpreter* const tracer = c10::impl::GPUTrace::get_trace())
      (*tracer)->trace_gpu_memory_deallocation(c10::kCUDA, number_of(address));
    if (history_.is_wanted()) history_.note_free(block, history_.gather(RecordContext::ALL));
    berth->deallocate(address);
    tell_profiler(block, -1);
  }

  static void tell_profiler(const berth_torch_block& block, std::int64_t sign) {
    if (!c10::memoryProfilingEnabled()) return;
    const berth_torch_figures figures = berth->figures(block.device, false);
    c10::reportMemoryUsageToProfiler(block.address, sign * static_cast<std::int64_t>(block.placed_size),
                                     static_cast<std::size_t>(figures.rounded_bytes.all.current),
                                     static_cast<std::size_t>(figures.reserved_bytes.all.current),
                                     {c10::kCUDA, static_cast<DeviceIndex>(block.device)});
  }

  Pools& pools_;
  History& history_;
  Fractions& fractions_;
  PreviousBlocks previous_blocks_;
  std::atomic<bool> serves_{false};
  std::mutex mutex_;
  std::map<DeviceIndex, std::int64_t> shortages_;
  std::vector<caching::OutOfMemoryObserver> observers_;
};

}  // namespace berth::cuda_shim
