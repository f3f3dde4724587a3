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
      : backend_(std::move(backend)),
        on_loss_(std::move(on_loss)),
        health_(traits().asynchronous ? Health::streaming : Health::plain) {}

  [[nodiscard]] const std::shared_ptr<Backend>& backend() const noexcept { return backend_; }
  [[nodiscard]] const BackendTraits& traits() const noexcept { return backend_->traits(); }

  /// Usable and synchronous: all that the fast paths need to know, in one load.
  [[nodiscard]] bool is_plain() const noexcept { return health() == Health::plain; }
  [[nodiscard]] bool is_streaming() const noexcept { return health() == Health::streaming; }
  [[nodiscard]] bool is_usable() const noexcept { return health() <= Health::streaming; }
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
  enum class Health : std::uint8_t { plain, streaming, lost, forked };

  [[nodiscard]] Health health() const noexcept { return health_.load(std::memory_order_relaxed); }

  std::shared_ptr<Backend> backend_;
  std::function<void()> on_loss_;
  std::atomic<Health> health_;
};

}  // namespace berth::detail
