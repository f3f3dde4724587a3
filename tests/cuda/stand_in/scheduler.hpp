#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "tests/cuda/stand_in/controls.hpp"
#include "tests/cuda/stand_in/failure.hpp"

namespace berth::stand_in {

struct Queue;

/// Reached when a queue has done this much of its work.
struct Point {
  std::shared_ptr<Queue> queue;
  std::uint64_t position = 0;

  [[nodiscard]] bool is_reached() const noexcept;
};

/// A stream's work, which outlives its handle.
struct Queue {
  enum class Kind : std::uint8_t { legacy, blocking, non_blocking };

  struct Work {
    std::vector<Point> after;
    std::function<void()> run;  ///< Empty for a mere mark or wait.
    std::shared_ptr<void> kept{};
  };

  Kind kind;
  Device device;
  std::uint64_t id;
  std::deque<Work> pending{};
  std::uint64_t done = 0;
  unsigned polls = 0;
  int priority = 0;         ///< It changes no order.
  bool is_retired = false;  ///< Its context has died.
};

[[nodiscard]] Point end_of(const std::shared_ptr<Queue>& queue);
/// Whether one is the legacy stream, and the other a blocking stream of its device.
[[nodiscard]] bool wait_for_each_other(const Queue& one, const Queue& other);

/// Runs work as late as CUDA allows: only when the host waits, and then only what that wait depends on. So
/// of two streams with no fence between them, the one that is waited for first runs first. With a lag, work
/// also runs when the host has got that far ahead of it.
class Scheduler {
 public:
  /// `on_fault` hears of work that fails.
  explicit Scheduler(std::function<void(Device, const Failure&)> on_fault) : on_fault_(std::move(on_fault)) {}

  [[nodiscard]] std::shared_ptr<Queue> make_queue(Queue::Kind kind, Device device);
  /// Returns the point after the work. The legacy stream and blocking ones wait for each other.
  Point enqueue(const std::shared_ptr<Queue>& queue, std::function<void()> run,
                std::vector<Point> after = {});
  /// Keeps something alive until the work that was enqueued last has run.
  static void keep_until_done(Queue& queue, std::shared_ptr<void> kept);
  void run_until(const Point& point);
  /// The youngest stream goes first.
  void run_all(Device device);
  [[nodiscard]] bool is_idle(Device device) const;
  void retire_queues(Device device);
  void set_lag(std::size_t pieces) noexcept { lag_ = pieces; }

 private:
  std::function<void(Device, const Failure&)> on_fault_;
  std::vector<std::shared_ptr<Queue>> queues_;
  std::uint64_t next_id_ = 0;
  std::size_t lag_ = as_late_as_possible;
};

}  // namespace berth::stand_in
