#pragma once

#include <array>
#include <atomic>
#include <map>
#include <mutex>

#include "tools/python/native/bindings.hpp"

namespace berth::python {

/// An allocator for each CUDA device, all with one policy, that keep the rules of PyTorch and CuPy: blocks
/// are aligned to 512 bytes, and stay with their stream. Each is made at its first use, so that a process
/// takes no context on a device that it does not use. Thread-safe, with or without the GIL.
class CudaAllocators {
 public:
  CudaAllocators(const std::string& policy, bool counts_for_job);

  [[nodiscard]] std::string policy() const { return to_string(policy_); }
  [[nodiscard]] const PythonAllocator& at(int device) {
    const PythonAllocator* const known = find(device);
    return known != nullptr ? *known : make(device);
  }

  template <class Visitor>
  void for_each(Visitor visit) const {
    for (int device = 0; device < devices_end_; ++device) {
      if (const PythonAllocator* const allocator = published_[static_cast<std::size_t>(device)])
        visit(device, *allocator);
    }
  }

  /// Null if the device has none yet.
  [[nodiscard]] const PythonAllocator* find(int device) const noexcept {
    return device >= 0 && device < most_devices ? published_[static_cast<std::size_t>(device)].load()
                                                : nullptr;
  }
  /// The device of a live block, or none for memory from elsewhere.
  [[nodiscard]] std::optional<int> device_of(const void* block) const noexcept;

  // These hold for the allocators that are made later too.

  /// Keeps a device's allocator to a share of its memory.
  void set_share(int device, double share);
  void synchronize_through(int (*wait)());
  /// See `bind_for_runtime`.
  void bind_through(void (*bind_more)());

  /// Throws `Error` if the stream is another device's, or is being captured outside a named pool.
  [[nodiscard]] void* allocate(int device, std::size_t bytes, Stream stream);
  /// The same, but it sees such a stream only when the stream needs more memory. It is much quicker, and
  /// makes no call of the driver at all for a stream that `lasts` for good.
  [[nodiscard]] void* allocate_trusting_stream(int device, std::size_t bytes, Stream stream, bool lasts);
  /// Returns false unless a raw block starts there.
  [[nodiscard]] bool try_deallocate(void* block) const noexcept;
  /// Reports that as a misuse.
  void deallocate(void* block) const noexcept;
  /// The stream may be any device's. Returns false for memory from elsewhere.
  bool record_stream(const void* block, Stream stream, std::optional<int> streams_device = {});

 private:
  static constexpr int most_devices = 128;

  [[nodiscard]] const PythonAllocator& make(int device);
  void apply_settings(int device, const PythonAllocator& allocator) const;
  [[nodiscard]] std::string spec_for(int device) const;

  Spec policy_;
  bool counts_for_job_;
  std::mutex mutex_;
  std::map<int, double> shares_;
  int (*wait_)() = nullptr;
  void (*bind_more_)() = nullptr;
  std::array<std::unique_ptr<PythonAllocator>, most_devices> owned_;
  std::array<std::atomic<const PythonAllocator*>, most_devices> published_{};
  std::atomic<int> devices_end_{0};
  std::atomic<const PythonAllocator*> first_{nullptr};
  std::atomic<bool> has_several_{false};
};

}  // namespace berth::python
