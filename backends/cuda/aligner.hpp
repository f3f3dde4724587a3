#pragma once

#include <mutex>
#include <unordered_map>

#include <berth/size.hpp>

#include "backends/cuda/driver.hpp"

namespace berth::detail::cu {

/// Gets any alignment out of a driver that promises only 256 bytes, by asking for more. Thread-safe.
class Aligner {
 public:
  /// `get(bytes)` returns an address, or 0 if there is no memory. `put(address)` frees one.
  template <class Get, class Put>
  [[nodiscard]] void* allocate(std::size_t bytes, std::size_t alignment, Get get, Put put) {
    // Drivers differ on whether an absurd size is a lack of memory or a bad argument.
    if (bytes > beyond_any_address_space) return nullptr;
    Address original = get(bytes);
    if (original % alignment == 0) return reinterpret_cast<void*>(original);
    put(original);
    original = get(bytes + alignment);
    if (original == 0) return nullptr;
    void* const aligned = reinterpret_cast<void*>(align_up(original, alignment));
    try {
      const std::lock_guard guard(mutex_);
      originals_.emplace(aligned, original);
    } catch (...) {
      put(original);
      throw;
    }
    return aligned;
  }

  /// The address that the driver gave.
  [[nodiscard]] Address original_of(void* segment) {
    const std::lock_guard guard(mutex_);
    const auto padded = originals_.find(segment);
    return padded != originals_.end() ? padded->second : address_of(segment);
  }

  /// Forgets a segment, and returns the address to free.
  [[nodiscard]] Address release(void* segment) {
    const std::lock_guard guard(mutex_);
    const auto padded = originals_.extract(segment);
    return padded ? padded.mapped() : address_of(segment);
  }

 private:
  static constexpr std::size_t beyond_any_address_space = 1ULL << 47U;

  std::mutex mutex_;
  std::unordered_map<void*, Address> originals_;
};

}  // namespace berth::detail::cu
