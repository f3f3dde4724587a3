#include <map>
#include <stdexcept>

#include <berth/plugin.hpp>

// A policy that moves blocks, as a plugin. Its option `fault` breaks it in one way or another.

namespace {

using berth::Move;
using berth::Placement;

class Slider final : public berth::Policy {
 public:
  Slider(const berth::Options& options, berth::SegmentSource& source) : fault_(options.text("fault")) {
    if (fault_ == "throws_at_start") throw std::runtime_error("no start");
    segment_ = source.acquire(source.room()).value();
  }

  std::optional<Placement> place(const berth::Request& request) override {
    if (fault_ == "throws" && request.size > 100'000) throw std::runtime_error("too large for me");
    if (fault_ == "throws_a_number" && request.size > 100'000) throw 7;  // NOLINT(hicpp-exception-baseclass)
    std::size_t alignment = request.alignment;
    if (fault_ == "misaligns") alignment = std::min<std::size_t>(alignment, 256);
    if (fault_ == "aligns_to_2_mib") alignment = std::min<std::size_t>(alignment, 2 << 20);
    std::size_t offset = segment_.aligned(0, alignment);
    for (const auto& [start, held] : held_) {
      const std::size_t slack = fault_ == "overlaps" && offset < start ? request.size / 2 : 0;
      if (offset + request.size <= start + slack) break;
      offset = segment_.aligned(start + held.size, alignment);
    }
    if ((fault_ == "overruns" ? offset : offset + request.size) > segment_.size) return std::nullopt;
    held_[offset] = {request.size, request.block};
    return Placement{request.size, offset, segment_.id};
  }

  void release(const Placement& placement) override {
    if (fault_ == "leaks" && placement.size % 3 == 0) {
      held_.at(placement.offset).block.reset();
    } else {
      held_.erase(placement.offset);
    }
  }

  std::optional<Placement> resize(const Placement& placement, std::size_t size) override {
    if (size > placement.size && fault_ != "grows_blindly") return std::nullopt;
    held_.at(placement.offset).size = size;
    return Placement{size, placement.offset, segment_.id};
  }

  /// Moves each block that fits whole into the hole before it.
  berth::MovePlan plan_compaction(const berth::BlockView& blocks) override {
    berth::MovePlan plan;
    std::size_t end = 0;
    for (const auto& [start, held] : held_) {
      const std::size_t gap = std::exchange(end, start + held.size);
      if (!held.block) continue;
      const std::size_t to = segment_.aligned(gap, blocks.alignment(*held.block));
      if (to + held.size > start) continue;
      if (blocks.mobility(*held.block) == berth::Mobility::pinned) plan.pinned.push_back(*held.block);
      if (blocks.mobility(*held.block) != berth::Mobility::movable) continue;
      plan.moves.push_back({*held.block, {held.size, start, segment_.id}, {held.size, to, segment_.id}});
      if (fault_ == "dawdles") break;  // No fault: the core asks again.
    }
    return plan;
  }

  std::optional<Placement> begin_move(const Move& move) override {
    const auto next = held_.lower_bound(move.to.offset);
    const bool is_taken =
        next->first < move.to.offset + move.to.size ||
        (next != held_.begin() && std::prev(next)->first + std::prev(next)->second.size > move.to.offset);
    if (is_taken) return std::nullopt;
    held_[move.to.offset] = {move.to.size, move.block};
    return move.to;
  }

  void end_moves(std::span<const Move> moves, std::size_t copied) override {
    if (fault_ == "frees_the_destination") copied = 0;
    for (std::size_t i = 0; i < moves.size(); ++i)
      held_.erase(i < copied ? moves[i].from.offset : moves[i].to.offset);
  }

  void verify(std::span<const Placement> held) const override {
    if (fault_ == "miscounts" && held.size() == 3) throw std::logic_error("my books do not balance");
  }

 private:
  struct Held {
    std::size_t size = 0;
    std::optional<berth::BlockId> block;
  };

  std::string fault_;
  berth::Segment segment_;
  std::map<std::size_t, Held> held_;
};

}  // namespace

BERTH_PLUGIN_POLICY(Slider, .name = "slider", .summary = "first fit, with moves",
                    .options = {{"fault",
                                 berth::OptionType::choice,
                                 "none",
                                 "what to do wrong",
                                 {"none", "dawdles", "miscounts", "overlaps", "misaligns", "aligns_to_2_mib",
                                  "overruns", "leaks", "grows_blindly", "frees_the_destination", "throws",
                                  "throws_a_number", "throws_at_start"}}},
                    .needs_capacity = true, .moves_blocks = true)
