#pragma once

#include <memory>

#include <berth/pin.hpp>

BERTH_BEGIN_API
namespace berth::detail {

/// Keeps a bound block, or memory that a `Buffer` wraps, alive and still.
struct Hold {
  Pin pin;
  std::shared_ptr<void> wrapped;

  explicit operator bool() const noexcept { return pin || wrapped != nullptr; }
};

}  // namespace berth::detail
BERTH_END_API
