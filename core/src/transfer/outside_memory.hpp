#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>

#include <berth/allocator_interface.hpp>

#include "core/src/blocks/fenced_use.hpp"
#include "core/src/streams/running_copies.hpp"

namespace berth::detail {

/// Memory that a `Buffer` wraps. No allocator knows of it, so this keeps which streams have used it,
/// and waits for them before it ends. Thread-safe.
class OutsideMemory : public std::enable_shared_from_this<OutsideMemory> {
 public:
  /// `allocator` is null for the host's own memory.
  OutsideMemory(std::shared_ptr<AllocatorInterface> allocator, void* address) noexcept
      : allocator_(std::move(allocator)), address_(address) {}
  OutsideMemory(const OutsideMemory&) = delete;
  OutsideMemory& operator=(const OutsideMemory&) = delete;
  ~OutsideMemory();

  void adopt(std::function<void(void*)> deleter) noexcept { deleter_.swap(deleter); }
  [[nodiscard]] void* address() const noexcept { return address_; }
  [[nodiscard]] AllocatorInterface* allocator() const noexcept { return allocator_.get(); }

  /// As a pin: the result keeps the memory alive, and may be dropped once the work on `stream` is enqueued.
  [[nodiscard]] std::shared_ptr<void> use(Stream stream, bool after_all_uses);

  /// Calls `use` with the list, locked.
  template <class Use>
  decltype(auto) with_running_copies(Use use) {
    const std::lock_guard guard(mutex_);
    return use(running_copies_);
  }

 private:
  void end_use(FencedUse& use) noexcept;

  std::shared_ptr<AllocatorInterface> allocator_;
  void* address_;
  std::function<void(void*)> deleter_;
  std::mutex mutex_;
  std::list<FencedUse> uses_;
  RunningCopies running_copies_;
};

}  // namespace berth::detail
