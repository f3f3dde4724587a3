#pragma once

#include <exception>
#include <memory>
#include <vector>

#include "core/src/segments/device.hpp"

namespace berth::detail {

/// Memory that a policy has given up, on its way back to the backend.
///
/// A backend may wait for the device before it frees, and so for a thread that is calling the allocator. So
/// memory goes back after the policy has returned, with no lock held. It goes in order, on one thread at a
/// time, and before the allocator asks for more. The caller owns the lock.
class ReturnQueue {
 public:
  struct Item {
    Location start;
    std::size_t bytes = 0;
    Stream last_user;
    StreamOrderedPool* driver_pool = nullptr;  ///< Set for a segment that came from one.
    std::shared_ptr<PagedRange> range;         ///< Set for pages. The last holder gives the addresses back.
  };

  ReturnQueue(AllocatorLock& lock, Device& device) noexcept : lock_(lock), device_(device) {}

  void add(Item item) noexcept;
  /// Gives all back with the lock dropped, or leaves that to a thread which is at it already. The caller may
  /// be a guest afterwards. Throws the backend's first failure; the memory is gone all the same.
  void send();
  /// Returns once all is back, and keeps the lock meanwhile. A failure waits for the next `send`.
  void wait_until_sent() noexcept;
  /// While it is paused, whole segments stay here. Pages cannot, since their addresses may be mapped again.
  void pause() noexcept;
  void resume() noexcept;
  [[nodiscard]] bool is_paused() const noexcept { return is_paused_; }

 private:
  void give_back(Item item, std::exception_ptr& first_failure) noexcept;

  AllocatorLock& lock_;
  Device& device_;
  std::vector<Item> queue_;
  std::vector<Item> batch_;  ///< The sending thread's.
  std::vector<Item> parked_;
  bool is_paused_ = false;
  Atomic<bool> is_sending_{false};
  std::exception_ptr failure_;
};

}  // namespace berth::detail
