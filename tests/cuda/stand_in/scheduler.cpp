#include "tests/cuda/stand_in/scheduler.hpp"

#include <algorithm>
#include <utility>

namespace berth::stand_in {

bool wait_for_each_other(const Queue& one, const Queue& other) {
  return one.device == other.device && one.kind != other.kind && one.kind != Queue::Kind::non_blocking &&
         other.kind != Queue::Kind::non_blocking;
}

Point end_of(const std::shared_ptr<Queue>& queue) { return {queue, queue->done + queue->pending.size()}; }

bool Point::is_reached() const noexcept { return queue == nullptr || queue->done >= position; }

std::shared_ptr<Queue> Scheduler::make_queue(Queue::Kind kind, Device device) {
  std::erase_if(queues_, [](const auto& queue) { return queue.use_count() == 1 && queue->pending.empty(); });
  return queues_.emplace_back(std::make_shared<Queue>(Queue{kind, device, next_id_++}));
}

Point Scheduler::enqueue(const std::shared_ptr<Queue>& queue, std::function<void()> run,
                         std::vector<Point> after) {
  for (const std::shared_ptr<Queue>& other : queues_) {
    if (wait_for_each_other(*queue, *other) && !other->pending.empty()) after.push_back(end_of(other));
  }
  queue->pending.push_back({std::move(after), std::move(run)});
  if (queue->pending.size() > lag_) run_until({queue, end_of(queue).position - lag_});
  return end_of(queue);
}

void Scheduler::keep_until_done(Queue& queue, std::shared_ptr<void> kept) {
  if (!queue.pending.empty()) queue.pending.back().kept = std::move(kept);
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

void Scheduler::run_all(Device device) {
  std::for_each(queues_.rbegin(), queues_.rend(), [&](const auto& queue) {
    if (queue->device == device && !queue->pending.empty()) run_until(end_of(queue));
  });
}

bool Scheduler::is_idle(Device device) const {
  return std::none_of(queues_.begin(), queues_.end(), [&](const auto& queue) {
    return queue->device == device &&
           std::any_of(queue->pending.begin(), queue->pending.end(),
                       [](const Queue::Work& work) { return work.run != nullptr; });
  });
}

void Scheduler::retire_queues(Device device) {
  std::erase_if(queues_, [&](const auto& queue) { return queue->is_retired = queue->device == device; });
}

}  // namespace berth::stand_in
