#include "policies/compacting/compacting.hpp"

#include "policies/compacting/compacting_policy.hpp"

namespace berth::detail {

CompactingPolicy::CompactingPolicy(SegmentSource& source, bool auto_rebalance)
    : SpacePolicy(source),
      refuge_{source},
      growth_(source, {&space(), 1}),
      grows_(source.capacity() == unlimited),
      auto_rebalance_(auto_rebalance),
      packer_(space(), grows_ ? &source : nullptr) {
  if (grows_) return;
  for (const Segment& segment : acquire_whole_capacity(source)) space().add_segment(segment, source);
}

std::optional<Placement> CompactingPolicy::grow(const Request& request) {
  if (!grows_) return std::nullopt;
  growth_.limit_idle_by_peak();
  return growth_.grow(space(), request);
}

MovePlan CompactingPolicy::plan_compaction(const BlockView& blocks) {
  return grows_ ? plan_emptying(space(), blocks, &refuge_) : plan_packing(space(), blocks);
}

std::optional<PlanStep> CompactingPolicy::plan_step(const BlockView& blocks, std::uint64_t version) {
  if (space().range_count() > most_ranges_surveyed) return packer_.plan_step(blocks, version);
  packer_.forget();
  return std::nullopt;
}

MovePlan CompactingPolicy::plan_hole(const Request& request, const BlockView& blocks) {
  if (!auto_rebalance_) return {};
  MovePlan plan = detail::plan_hole(space(), request, blocks, sampler_, Effort::any);
  // A segment that is emptied and released may let the backend give a larger one.
  if (plan.moves.empty() && grows_) plan = plan_emptying(space(), blocks, nullptr);
  return plan;
}

PolicyInfo compacting_policy() {
  return {
      .name = "compacting",
      .summary = "moves bound blocks to open holes; with no capacity it grows, and a rebalance shrinks it",
      .options = {{.name = "auto_rebalance",
                   .type = OptionType::flag,
                   .default_value = "on",
                   .help = "move blocks when a request finds no hole; off leaves that to rebalance()"},
                  Lessor::thread_heaps_option(),
                  Lessor::peak_slack_option()},
      .make =
          [](const Options& options, SegmentSource& source) {
            return std::make_unique<CompactingPolicy>(source, options.flag("auto_rebalance"));
          },
      .moves_blocks = true,
      .trusted = true};
}

}  // namespace berth::detail
