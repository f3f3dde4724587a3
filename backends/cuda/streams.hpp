#pragma once

#include <memory>
#include <optional>

#include <berth/stream.hpp>

#include "backends/cuda/context.hpp"

// A `Stream` as the driver knows it.

namespace berth::detail::cu {

/// The stream's lasting name, with no check of its device. None if it is being captured, or the driver will
/// not say.
[[nodiscard]] std::optional<ResolvedStream> identify_stream(const Context& any, Stream stream);

/// The device that a stream was created on, asked in any context. None for a handle that every device has.
[[nodiscard]] std::optional<Device> device_of_stream(const Context& any, Stream stream);

// For these two the context must be current.

/// The handle to enqueue on. Throws `Error` with `capture_unsupported` if it is being captured.
[[nodiscard]] CUstream_st* open_stream(Stream stream);
/// Throws as `open_stream` does, or `Error` with `invalid_argument` for another context's stream.
[[nodiscard]] ResolvedStream resolve_stream(const Context& context, Stream stream);

/// A fence, as an event.
class Event final : public Fence {
 public:
  /// With `needs_idle_device`, the host's wait for it is one for the whole device.
  Event(std::shared_ptr<Context> context, Stream stream, bool needs_idle_device = false);
  ~Event() override { context_->return_event(event_); }

  [[nodiscard]] CUevent_st* native() const noexcept { return event_; }

  bool is_reached() override;
  void hold_back(Stream stream) override;
  void wait() override;

 private:
  std::shared_ptr<Context> context_;
  CUevent_st* event_ = nullptr;
  bool needs_idle_device_;
};

}  // namespace berth::detail::cu
