#pragma once

#include <optional>
#include <vector>

#include <berth/handle.hpp>

BERTH_BEGIN_API
namespace berth {

/// A Handle to be pinned.
struct PinRequest {
  // NOLINTNEXTLINE(google-explicit-constructor): so that a list of Handles is a list of requests.
  PinRequest(const Handle& pinned, Access promised = Access::read_write) noexcept
      : handle(&pinned), access(promised) {}

  const Handle* handle;
  Access access;
};

/// Pins all of these, in their order, or none: `pin_all({{weights, Access::read}, input, output}, stream)`.
///
/// Where blocks are spilled, it needs no more room than their sum, which pins that are taken one by one may
/// split. Threads take turns, and each waits for the others' pins to go while it holds none of these.
/// It throws as `Handle::pin` does, and is thread-safe.
[[nodiscard]] std::vector<Pin> pin_all(const std::vector<PinRequest>& requests,
                                       std::optional<Stream> stream = std::nullopt);

}  // namespace berth
BERTH_END_API
