#pragma once

#include <memory>

#include <berth/stream.hpp>

#include "backends/cuda/context.hpp"

// A `Stream` as the driver knows it.

namespace berth::detail::cu {

// For these two the context must be current.

/// The handle to enqueue on. Throws `Error` with `capture_unsupported` if it is being captured.
[[nodiscard]] CUstream_st* open_stream(Stream stream);
/// Throws as `open_stream` does, or `Error` with `invalid_argument` for another context's stream.
[[nodiscard]] ResolvedStream resolve_stream(const Context& context, Stream stream);

/// A fence, as an event.
class Event final : public Fence {
 public:
  Event(std::shared_ptr<Context> context, Stream stream);
  ~Event() override { context_->return_event(event_); }

  [[nodiscard]] CUevent_st* native() const noexcept { return event_; }

  bool is_reached() override;
  void hold_back(Stream stream) override;
  void wait() override;

 private:
  std::shared_ptr<Context> context_;
  CUevent_st* event_ = nullptr;
};

}  // namespace berth::detail::cu
