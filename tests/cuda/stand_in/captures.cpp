#include "tests/cuda/stand_in/captures.hpp"

#include <algorithm>

namespace berth::stand_in {
namespace {

constexpr const char* spoils_a_capture = "a call that spoils a capture";

bool would_wait_for(const Queue& queue, const Capture& capture) {
  return queue.kind == Queue::Kind::legacy && std::ranges::any_of(capture.members, [&](const auto& member) {
           return wait_for_each_other(queue, *member.first);
         });
}

}  // namespace

void Capture::survive_if(bool holds, Result result, const char* broken_rule) {
  if (!holds) is_invalidated = true;
  require(holds, result, broken_rule);
}

void Capture::add(const std::shared_ptr<Queue>& queue, Node node) {
  require_whole();
  graph->nodes.push_back(std::move(node));
  ++members.at(queue)[queue->id];
}

void Capture::join(const std::shared_ptr<Queue>& queue, const Progress& earlier) {
  require_whole();
  Progress& own = members[queue];
  for (const auto& [stream, nodes] : earlier) own[stream] = std::max(own[stream], nodes);
}

bool Capture::is_joined() const {
  std::size_t waited_for = 0;
  for (const auto& [stream, nodes] : members.at(origin)) waited_for += nodes;
  return waited_for == graph->nodes.size();
}

Capture& Captures::begin(const std::shared_ptr<Queue>& origin, int mode, const ThreadState& thread) {
  require(origin->kind != Queue::Kind::legacy, capture_unsupported, "a capture of the legacy stream");
  require(of(origin) == nullptr, illegal_state, "a capture of a stream that is in one");
  Capture& capture = *active_.emplace_back(std::make_shared<Capture>(
      Capture{++last_id_, mode, &thread, origin, std::make_shared<Graph>(Graph{origin->device})}));
  capture.join(origin, {});
  return capture;
}

void Captures::end(Capture& capture) {
  capture.members.clear();
  std::erase_if(active_, [](const auto& other) { return other->members.empty(); });
}

void Captures::end_all(Device device) {
  for (const std::shared_ptr<Capture>& capture : std::vector(active_)) {
    if (capture->origin->device == device) end(*capture);
  }
}

std::shared_ptr<Capture> Captures::of(const std::shared_ptr<Queue>& queue) const {
  for (const std::shared_ptr<Capture>& capture : active_) {
    if (capture->members.contains(queue)) return capture;
  }
  return nullptr;
}

bool Captures::would_involve(const Queue& queue) const {
  return std::ranges::any_of(active_, [&](const auto& capture) { return would_wait_for(queue, *capture); });
}

template <class Predicate>
void Captures::require_none(Result result, const char* broken_rule, Predicate is_spoiled) {
  bool has_any = false;
  for (const std::shared_ptr<Capture>& capture : active_) {
    if (is_spoiled(*capture)) has_any = capture->is_invalidated = true;
  }
  require(!has_any, result, broken_rule);
}

void Captures::require_outside(const std::shared_ptr<Queue>& queue) {
  require_none(capture_unsupported, "a call that a captured stream does not allow",
               [&](const Capture& capture) { return capture.members.contains(queue); });
  require_none(capture_implicit, "the legacy stream was used during a capture",
               [&](const Capture& capture) { return would_wait_for(*queue, capture); });
}

void Captures::require_none_forbids(const ThreadState& thread, int threads_mode) {
  if (threads_mode == relaxed_capture) return;
  require_none(capture_unsupported, spoils_a_capture, [&](const Capture& capture) {
    return capture.thread == &thread ? capture.mode != relaxed_capture
                                     : capture.mode == global_capture && threads_mode == global_capture;
  });
}

void Captures::require_none_on(Device device) {
  require_none(capture_unsupported, spoils_a_capture, [&](const Capture& capture) {
    return std::ranges::any_of(capture.members,
                               [&](const auto& member) { return member.first->device == device; });
  });
}

}  // namespace berth::stand_in
