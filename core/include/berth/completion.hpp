#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include <berth/pin.hpp>
#include <berth/stream.hpp>

namespace berth {

namespace detail {
class Route;
}

/// How long the source of a copy must live.
enum class SourceLifetime : std::uint8_t {
  over,            ///< It has been read. Change it or free it.
  stream_ordered,  ///< A block on a device. Free it at once; change it in later work on the copy's stream.
  until_done,      ///< Keep it alive and unchanged until the copy is done.
};

/// A copy that may still be running.
///
/// If the copy is using memory whose reuse Berth cannot order, such as the host's, the destructor waits for
/// it. So a result that is ignored is safe; keep it to go on working. Between blocks on devices it never
/// waits. Members throw `Error` with `device_lost` or `backend_failure`; the destructor cannot.
class Completion {
 public:
  /// One that is done.
  Completion() noexcept = default;
  Completion(Completion&& other) noexcept = default;
  Completion& operator=(Completion&& other) noexcept;
  ~Completion();

  /// Does not wait.
  [[nodiscard]] bool is_done();
  void wait();
  /// Makes later work on another stream of the copy's backend wait for it. The host does not wait.
  void hold_back(Stream stream);

  /// As of the last `is_done` or `wait`.
  [[nodiscard]] SourceLifetime source_lifetime() const noexcept {
    return fence_ != nullptr ? source_lifetime_ : SourceLifetime::over;
  }

 private:
  friend class detail::Route;

  void let_go() noexcept;

  std::unique_ptr<Fence> fence_;  ///< Null once it is done.
  std::array<Pin, 2> pins_;       ///< On blocks whose allocator knows nothing of the copy's stream.
  SourceLifetime source_lifetime_ = SourceLifetime::over;
  bool borrows_ = false;
};

}  // namespace berth
