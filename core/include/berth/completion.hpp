#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include <berth/detail/hold.hpp>
#include <berth/stream.hpp>

namespace berth::detail {
class Engine;
class Route;
}  // namespace berth::detail

BERTH_BEGIN_API
namespace berth {

/// How long the source of a copy must live.
enum class SourceLifetime : std::uint8_t {
  over,            ///< It has been read. Change it or free it.
  stream_ordered,  ///< A block on a device. Free it at once; change it in later work on the copy's stream.
  until_done,      ///< Keep it alive and unchanged until the copy is done.
};

/// A copy that may still be running.
///
/// If the copy is using memory that the host can touch, or that is from outside Berth, the destructor waits
/// for it. So a result that is ignored is safe; keep it to go on working. Between blocks in a device's own
/// memory it never waits. Members throw `Error` with `device_lost` or `backend_failure`. The destructor
/// cannot: it tells the allocator's error handler, and the allocator says `device_lost` from then on.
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

  /// Lets the destructor return at once: the caller will wait by other means, such as for the stream. It
  /// still waits if an end is a Handle or a `Buffer` of a host allocator, which would otherwise be free to
  /// move.
  void detach() noexcept { waits_ = waits_ && (holds_[0] || holds_[1]); }
  [[nodiscard]] bool destructor_waits() const noexcept { return waits_ && fence_ != nullptr; }

  /// As of the last `is_done` or `wait`.
  [[nodiscard]] SourceLifetime source_lifetime() const noexcept {
    return fence_ != nullptr ? source_lifetime_ : SourceLifetime::over;
  }

 private:
  friend class detail::Route;

  struct DropEngine {
    void operator()(detail::Engine* engine) const noexcept;
  };

  template <class Call>
  decltype(auto) call(Call fence_call);
  void let_go() noexcept;

  std::unique_ptr<detail::Engine, DropEngine> engine_;  ///< That of the end on whose stream it runs, if any.
  std::shared_ptr<Fence> fence_;                        ///< Null once it is done.
  std::array<detail::Hold, 2> holds_;  ///< On ends whose allocator knows nothing of that stream.
  SourceLifetime source_lifetime_ = SourceLifetime::over;
  bool waits_ = false;
};

}  // namespace berth
BERTH_END_API
