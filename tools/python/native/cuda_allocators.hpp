#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "tools/python/native/bindings.hpp"

namespace berth::python {

/// An allocator for each CUDA device, all with one policy, that keep the rules of PyTorch and CuPy: blocks
/// are aligned to 512 bytes, and stay with their stream. Each is made at its first use, so that a process
/// takes no context on a device that it does not use. Thread-safe, with or without the GIL.
class CudaAllocators {
 public:
  CudaAllocators(const std::string& policy, bool counts_for_job);

  [[nodiscard]] const PythonAllocator& at(int device) {
    const PythonAllocator* const known =
        device >= 0 && device < most_devices ? published_[static_cast<std::size_t>(device)].load() : nullptr;
    return known != nullptr ? *known : make(device);
  }

  template <class Visitor>
  void for_each(Visitor visit) const {
    for (int device = 0; device < devices_end_; ++device) {
      if (const PythonAllocator* const allocator = published_[static_cast<std::size_t>(device)])
        visit(device, *allocator);
    }
  }

  /// Throws `Error` if the stream is being captured, or is another device's.
  [[nodiscard]] void* allocate(int device, std::size_t bytes, Stream stream);
  /// The same, but it sees such a stream only when the stream needs more memory. It is much quicker, and
  /// makes no call of the driver at all for a stream that `lasts` for good.
  [[nodiscard]] void* allocate_trusting_stream(int device, std::size_t bytes, Stream stream, bool lasts);
  void deallocate(void* block) const noexcept;
  /// The stream may be any device's, and the memory may be from elsewhere.
  void record_stream(const void* block, Stream stream);

 private:
  static constexpr int most_devices = 128;

  [[nodiscard]] const PythonAllocator& make(int device);
  /// Null for memory from elsewhere.
  [[nodiscard]] const PythonAllocator* home_of(const void* block) const noexcept;
  [[nodiscard]] std::string spec_for(int device) const;

  Spec policy_;
  bool counts_for_job_;
  std::mutex mutex_;
  std::array<std::unique_ptr<PythonAllocator>, most_devices> owned_;
  std::array<std::atomic<const PythonAllocator*>, most_devices> published_{};
  std::atomic<int> devices_end_{0};
  std::atomic<const PythonAllocator*> first_{nullptr};
  std::atomic<bool> has_several_{false};
};

}  // namespace berth::python
