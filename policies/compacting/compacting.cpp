#include "policies/compacting/compacting.hpp"

#include "policies/compacting/compaction_planner.hpp"
#include "policies/compacting/hole_planner.hpp"
#include "policies/support/growth.hpp"
#include "policies/support/space_policy.hpp"
#include "policies/support/whole_capacity.hpp"

namespace berth::detail {
namespace {

/// With a capacity it takes all of it up front, so that any two holes can be joined. Without one it grows.
class CompactingPolicy final : public SpacePolicy {
 public:
  CompactingPolicy(const Options& options, SegmentSource& source)
      : SpacePolicy(source),
        refuge_{source},
        growth_(source, space()),
        grows_(source.capacity() == unlimited),
        auto_rebalance_(options.flag("auto_rebalance")) {
    if (grows_) return;
    for (const Segment& segment : acquire_whole_capacity(source)) space().add_segment(segment, source);
  }

  std::optional<Placement> grow(const Request& request) override {
    if (!grows_) return std::nullopt;
    growth_.limit_idle_by_peak();
    return growth_.grow(request);
  }

  void trim(std::size_t bytes) override {
    if (grows_) growth_.release_idle(bytes);
  }

  MovePlan plan_compaction(const BlockView& blocks) override {
    return grows_ ? plan_emptying(space(), blocks, &refuge_) : plan_packing(space(), blocks);
  }

  MovePlan plan_hole(const Request& request, const BlockView& blocks) override {
    if (!auto_rebalance_) return {};
    MovePlan plan = detail::plan_hole(space(), request, blocks);
    // A segment that is emptied and released may let the backend give a larger one.
    if (plan.moves.empty() && grows_) plan = plan_emptying(space(), blocks, nullptr);
    return plan;
  }

  std::optional<Placement> begin_move(const Move& move) override { return space().begin_move(move); }
  void end_moves(std::span<const Move> moves, std::size_t copied) override {
    space().end_moves(moves, copied);
  }

 private:
  Refuge refuge_;
  Growth growth_;
  bool grows_;
  bool auto_rebalance_;
};

}  // namespace

PolicyInfo compacting_policy() {
  return {
      .name = "compacting",
      .summary = "moves bound blocks to open holes; with no capacity it grows, and a rebalance shrinks it",
      .options = {{.name = "auto_rebalance",
                   .type = OptionType::flag,
                   .default_value = "on",
                   .help = "move blocks when a request finds no hole; off leaves that to rebalance()"}},
      .make = [](const Options& options,
                 SegmentSource& source) { return std::make_unique<CompactingPolicy>(options, source); },
      .moves_blocks = true,
      .trusted = true};
}

}  // namespace berth::detail
