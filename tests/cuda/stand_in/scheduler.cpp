#include "tests/cuda/stand_in/scheduler.hpp"

#include <algorithm>

namespace berth::stand_in {
namespace {

Point end_of(const std::shared_ptr<Queue>& queue) { return {queue, queue->done + queue->pending.size()}; }

bool wait_for_each_other(const Queue& one, const Queue& other) {
  return one.device == other.device && one.kind != other.kind && one.kind != Queue::Kind::non_blocking &&
         other.kind != Queue::Kind::non_blocking;
}

}  // namespace

bool Point::is_reached() const noexcept { return queue == nullptr || queue->done >= position; }

std::shared_ptr<Queue> Scheduler::make_queue(Queue::Kind kind, Device device) {
  std::erase_if(queues_, [](const auto& queue) { return queue.use_count() == 1 && queue->pending.empty(); });
  return queues_.emplace_back(std::make_shared<Queue>(Queue{kind, device, next_id_++}));
}

Point Scheduler::enqueue(const std::shared_ptr<Queue>& queue, std::function<void()> run,
                         std::vector<Point> after) {
  require(queue->capture == Queue::Capture::none, capture_unsupported, "work was put into a graph");
  require(!would_join_capture(*queue), capture_implicit, "the legacy stream was used during a capture");
  for (const std::shared_ptr<Queue>& other : queues_) {
    if (!other->pending.empty() && wait_for_each_other(*queue, *other)) after.push_back(end_of(other));
  }
  queue->pending.push_back({std::move(after), std::move(run)});
  return end_of(queue);
}

void Scheduler::run_until(const Point& point) {
  // Not by recursion: chains of waits can be thousands long.
  for (std::vector<Point> goals{point}; !goals.empty();) {
    if (goals.back().is_reached()) {
      goals.pop_back();
      continue;
    }
    Queue& queue = *goals.back().queue;
    Queue::Work& work = queue.pending.front();
    if (!work.after.empty()) {
      goals.push_back(std::move(work.after.back()));
      work.after.pop_back();
      continue;
    }
    try {
      if (work.run) work.run();
    } catch (const Failure& failure) {
      on_fault_(queue.device, failure);
    }
    queue.pending.pop_front();
    ++queue.done;
  }
}

void Scheduler::run_all() {
  std::for_each(queues_.rbegin(), queues_.rend(), [&](const auto& queue) { run_until(end_of(queue)); });
}

bool Scheduler::would_join_capture(const Queue& queue) const {
  return queue.kind == Queue::Kind::legacy &&
         std::any_of(queues_.begin(), queues_.end(), [&](const auto& other) {
           return other->capture != Queue::Capture::none && wait_for_each_other(queue, *other);
         });
}

bool Scheduler::invalidate_captures() {
  bool had_any = false;
  for (const std::shared_ptr<Queue>& queue : queues_) {
    if (queue->capture == Queue::Capture::none) continue;
    queue->capture = Queue::Capture::invalidated;
    had_any = true;
  }
  return had_any;
}

}  // namespace berth::stand_in
