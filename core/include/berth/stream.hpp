#pragma once

#include <cstdint>

#include <berth/detail/api.hpp>

BERTH_BEGIN_API
namespace berth {

/// A queue of device work, by the backend's own handle: a `CUstream`, `cudaStream_t` or
/// `cl_command_queue` converts to it. It owns nothing. Backends that work synchronously accept any stream.
class Stream {
 public:
  /// The backend's default stream.
  constexpr Stream() noexcept = default;
  // NOLINTNEXTLINE(google-explicit-constructor): a native stream is passed as it is.
  constexpr Stream(void* native) noexcept : native_(native) {}

  [[nodiscard]] constexpr void* native() const noexcept { return native_; }
  [[nodiscard]] constexpr bool is_default() const noexcept { return native_ == nullptr; }

  friend constexpr bool operator==(Stream, Stream) noexcept = default;

 private:
  void* native_ = nullptr;
};

/// Names one stream for good, even after a driver gives its handle to another. The default stream is 0.
/// A backend may give a stream that it has not seen for long a new id.
using StreamId = std::uint64_t;

/// What a backend makes of a caller's stream.
struct ResolvedStream {
  /// Names it to this backend from any thread. It differs from the caller's handle where that depends on the
  /// thread, or is another name for the default stream.
  Stream stream;
  StreamId id = 0;
};

/// A point in a stream's work, made by `Backend::record`. It outlives its stream. Thread-safe. Its destructor
/// must not block.
class Fence {
 public:
  Fence() = default;
  Fence(const Fence&) = delete;
  Fence& operator=(const Fence&) = delete;
  virtual ~Fence() = default;

  /// Whether the work before the point has finished. Does not wait.
  [[nodiscard]] virtual bool is_reached() = 0;
  /// Makes later work on `stream` wait for the point. The host does not wait.
  virtual void hold_back(Stream stream) = 0;
  /// Waits for the point on the host.
  virtual void wait() = 0;
};

}  // namespace berth
BERTH_END_API
