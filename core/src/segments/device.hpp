#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include <berth/backend.hpp>
#include <berth/error.hpp>

namespace berth::detail {

/// One allocator's way to its backend, which remembers whether that can still be used. Thread-safe.
class Device {
 public:
  /// `on_loss` must not throw. It may be called with the allocator's lock held, or without.
  Device(std::shared_ptr<Backend> backend, std::function<void()> on_loss)
      : backend_(std::move(backend)), on_loss_(std::move(on_loss)), health_(unwatched()) {}

  [[nodiscard]] const std::shared_ptr<Backend>& backend() const noexcept { return backend_; }
  [[nodiscard]] const BackendTraits& traits() const noexcept { return backend_->traits(); }

  /// Usable, synchronous and unwatched: all that the fast paths need to know, in one load.
  [[nodiscard]] bool is_plain() const noexcept { return health() == Health::plain; }
  [[nodiscard]] bool is_streaming() const noexcept { return health() == Health::streaming; }
  [[nodiscard]] bool is_unwatched() const noexcept { return health() <= Health::streaming; }
  [[nodiscard]] bool is_watched() const noexcept { return health() == Health::watched; }
  [[nodiscard]] bool is_usable() const noexcept { return health() <= Health::watched; }
  [[nodiscard]] bool is_forked() const noexcept { return health() == Health::forked; }

  void require_usable() const {
    if (is_usable()) return;
    if (is_forked())
      throw Error(ErrorCode::forked,
                  "this device allocator was made before a fork; only the parent may use it");
    throw Error(ErrorCode::device_lost, "the device failed earlier, and its memory is out of reach");
  }

  void mark_lost() noexcept {
    health_.store(Health::lost);
    on_loss_();
  }

  /// Turns the fast paths off, or on again. They need no test of their own for it.
  void set_watched(bool is_watched) noexcept {
    Health expected = is_watched ? unwatched() : Health::watched;
    health_.compare_exchange_strong(expected, is_watched ? Health::watched : unwatched());
  }

  void mark_forked() noexcept { health_.store(Health::forked); }

  /// Runs calls of the backend or of its fences, and notices if they say that the device is lost.
  template <class Calls>
  decltype(auto) call(Calls calls) {
    try {
      return calls(*backend_);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::device_lost) mark_lost();
      throw;
    }
  }

 private:
  enum class Health : std::uint8_t { plain, streaming, watched, lost, forked };

  [[nodiscard]] Health unwatched() const noexcept {
    return traits().asynchronous ? Health::streaming : Health::plain;
  }

  [[nodiscard]] Health health() const noexcept { return health_.load(std::memory_order_relaxed); }

  std::shared_ptr<Backend> backend_;
  std::function<void()> on_loss_;
  std::atomic<Health> health_;
};

}  // namespace berth::detail
