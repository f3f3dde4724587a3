#pragma once

#include <algorithm>
#include <atomic>
#include <bitset>
#include <functional>
#include <memory>
#include <utility>

#include <berth/backend.hpp>
#include <berth/error.hpp>

#include "core/internal/at_exit.hpp"
#include "core/internal/driver_cost.hpp"
#include "core/src/support/allocator_lock.hpp"

namespace berth::detail {

/// One allocator's way to its backend. It keeps the backend's calls off the spin lock, and remembers whether
/// the backend can still be used. Thread-safe.
class Device {
 public:
  /// `on_loss` must not throw. It may be called with the allocator's lock held, or without.
  Device(std::shared_ptr<Backend> backend, AllocatorLock& lock, std::function<void()> on_loss)
      : backend_(std::move(backend)), mode_(direct()), lock_(lock), on_loss_(std::move(on_loss)) {}

  [[nodiscard]] const std::shared_ptr<Backend>& backend() const noexcept { return backend_; }
  [[nodiscard]] const BackendTraits& traits() const noexcept { return backend_->traits(); }

  /// Usable, with no detour, and synchronous: all that the fast paths need to know, in one load.
  [[nodiscard]] bool allows_fast_path() const noexcept { return mode() == Mode::synchronous; }
  /// The same, but asynchronous.
  [[nodiscard]] bool allows_stream_path() const noexcept { return mode() == Mode::asynchronous; }
  [[nodiscard]] bool allows_either_path() const noexcept { return mode() <= Mode::asynchronous; }
  [[nodiscard]] bool is_usable() const noexcept { return mode() <= Mode::detoured; }
  [[nodiscard]] bool is_forked() const noexcept { return mode() == Mode::forked; }

  void require_usable() const {
    if (is_usable()) return;
    if (is_forked())
      throw Error(ErrorCode::forked,
                  "this device allocator was made before a fork; only the parent may use it");
    throw Error(ErrorCode::device_lost, "the device failed earlier, and its memory is out of reach");
  }

  void mark_lost() noexcept {
    mode_.store(Mode::lost);
    on_loss_();
  }

  /// What may need to see every request.
  enum class Detour : std::uint8_t { watchers, pool_scopes };
  /// The fast paths are off while any is set, and so need no test of their own. The caller holds the lock.
  void set_detour(Detour reason, bool is_set) noexcept {
    detours_.set(static_cast<std::size_t>(reason), is_set);
    Mode expected = detours_.any() ? direct() : Mode::detoured;
    mode_.compare_exchange_strong(expected, detours_.any() ? Mode::detoured : direct());
  }

  void mark_forked() noexcept { mode_.store(Mode::forked); }

  /// Runs calls of the backend or of its fences, and notices if they say that the device is lost.
  template <class Calls>
  decltype(auto) call(Calls calls) {
    assert(lock_.may_block());
    try {
      return calls(*backend_);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::device_lost) mark_lost();
      throw;
    }
  }

  /// The same for a caller that holds the lock.
  template <class Calls>
  decltype(auto) call_as_slow_work(Calls calls) {
    const SlowWork slow(lock_);
    return call(calls);
  }

  /// Adds what the backend reports within a scope to `cost`, and at least `least_calls`.
  [[nodiscard]] auto meter(std::uint64_t least_calls = 1) noexcept {
    return AtExit([this, least_calls, before = driver_cost_of_this_thread()] {
      const DriverCost& now = driver_cost_of_this_thread();
      driver_calls_ += std::max(now.calls - before.calls, least_calls);
      if (now.host_waits != before.host_waits) host_waits_ += now.host_waits - before.host_waits;
    });
  }
  [[nodiscard]] DriverCost cost() const noexcept { return {driver_calls_, host_waits_}; }

 private:
  enum class Mode : std::uint8_t { synchronous, asynchronous, detoured, lost, forked };

  [[nodiscard]] Mode direct() const noexcept {
    return traits().asynchronous ? Mode::asynchronous : Mode::synchronous;
  }
  [[nodiscard]] Mode mode() const noexcept { return mode_.load(std::memory_order_relaxed); }

  std::shared_ptr<Backend> backend_;
  std::atomic<Mode> mode_;
  std::bitset<2> detours_;
  AllocatorLock& lock_;
  std::function<void()> on_loss_;
  std::atomic<std::uint64_t> driver_calls_{0};
  std::atomic<std::uint64_t> host_waits_{0};
};

}  // namespace berth::detail
