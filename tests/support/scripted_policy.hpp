#pragma once

#include <functional>
#include <memory>
#include <utility>

#include <berth/berth.hpp>

namespace berth::testing {

/// What a `ScriptedPolicy` does. By default it puts each block after the last, and never reuses a byte.
struct Script {
  SegmentSource* source = nullptr;
  Segment segment;
  std::vector<Move> blocks;  ///< Each block placed, as a move that goes nowhere.
  std::function<void(Placement&)> on_place;
  std::function<void()> on_release;
  std::function<MovePlan()> on_plan;
};

/// A user's policy over one segment of 1 MiB, which a test can make misbehave.
class ScriptedPolicy final : public Policy {
 public:
  ScriptedPolicy(Script& script, SegmentSource& source) : script_(script) {
    script.source = &source;
    script.segment = source.acquire(1_MiB).value();
  }

  std::optional<Placement> place(const Request& request) override {
    Placement placement{request.size, script_.segment.aligned(top_, request.alignment), script_.segment.id};
    top_ = placement.offset + placement.size;
    if (script_.on_place) script_.on_place(placement);
    script_.blocks.push_back({request.block, placement, placement});
    return placement;
  }

  void release(const Placement& /*placement*/) override {
    if (script_.on_release) script_.on_release();
  }

  MovePlan plan_compaction(const BlockView& /*blocks*/) override {
    return script_.on_plan ? std::exchange(script_.on_plan, nullptr)() : MovePlan{};
  }

  std::optional<Placement> begin_move(const Move& move) override { return move.to; }

  [[nodiscard]] static PolicyInfo info(std::string name, Script& script) {
    return {
        .name = std::move(name),
        .make = [&script](const Options&,
                          SegmentSource& source) { return std::make_unique<ScriptedPolicy>(script, source); },
        .moves_blocks = true};
  }

 private:
  Script& script_;
  std::size_t top_ = 0;
};

}  // namespace berth::testing
