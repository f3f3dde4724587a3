#include "policies/micro/micro_policy.hpp"

#include <algorithm>
#include <bit>

#include <berth/micro.hpp>

#include "core/internal/step_planner.hpp"
#include "policies/support/growth.hpp"
#include "policies/support/invariant.hpp"

namespace berth::detail {
namespace {

class MicroPolicy final : public Policy, public StepPlanner {
 public:
  explicit MicroPolicy(SegmentSource& source) : unit_(source.alignment()) {
    const std::vector<Segment> segments = acquire_whole_capacity(source);
    if (segments.size() > 1)
      throw Error(ErrorCode::unsupported, "policy 'micro' needs its whole capacity in one segment");
    if (!segments.empty()) segment_ = segments.front();
  }

  [[nodiscard]] std::optional<Placement> place(const Request& request) override {
    // The records no longer show the sources of those moves. The core asks again once they have ended.
    if (is_moving_) return std::nullopt;
    const Layout layout = layout_of(records_);
    const std::size_t gap = layout.find_gap(0, layout.count + 1, request.size, request.alignment);
    if (gap > layout.count) return std::nullopt;
    const Record record{layout.place_in(gap, request.alignment), request.size,
                        std::countr_zero(request.alignment), request.block};
    records_.insert(records_.begin() + static_cast<std::ptrdiff_t>(gap), record);
    return placement_of(record);
  }
  void release(const Placement& placement) override { records_.erase(first_from(placement.offset)); }

  void verify(std::span<const Placement> held) const override {
    require_invariant(
        std::ranges::equal(held, records_, {}, {}, [&](const Record& one) { return placement_of(one); }),
        "the records are not the places that were given");
  }

  [[nodiscard]] MovePlan plan_compaction(const BlockView& blocks) override { return plan_hole({}, blocks); }
  [[nodiscard]] MovePlan plan_hole(const Request& request, const BlockView& blocks) override {
    Rehearsal rehearsal{*this, blocks, records_};
    layout_of(rehearsal.records).pack(rehearsal, request.size, request.alignment);
    return std::move(rehearsal.plan);
  }

  // The core keeps no rest of a step for the next call, and nor does the device.
  [[nodiscard]] std::optional<PlanStep> plan_step(const BlockView& blocks,
                                                  std::uint64_t /*version*/) override {
    MovePlan plan = plan_compaction(blocks);
    const bool is_last = plan.moves.empty();
    return PlanStep{std::move(plan), is_last};
  }
  void forget_steps() noexcept override {}
  [[nodiscard]] MovePlan plan_cheap_hole(const Request& request, const BlockView& blocks) override {
    return plan_hole(request, blocks);
  }

  [[nodiscard]] std::optional<Placement> begin_move(const Move& move) override {
    const auto above = first_from(move.to.offset);
    const bool is_taken =
        (above != records_.begin() && (above - 1)->offset + (above - 1)->size > move.to.offset) ||
        (above->block != move.block && above->offset < move.to.offset + move.to.size);
    if (is_taken) return std::nullopt;
    relocate(move.from, move.to);
    is_moving_ = true;
    return move.to;
  }
  void end_moves(std::span<const Move> moves, std::size_t copied) override {
    for (std::size_t index = moves.size(); index-- > copied;) relocate(moves[index].to, moves[index].from);
    is_moving_ = false;
  }

 private:
  /// Wider than the device's, which has no room for a desktop's sizes.
  struct Record {
    std::size_t offset;
    std::size_t size;
    int alignment_log2;
    BlockId block;
  };
  using Layout = MicroLayout<Record>;

  /// Moves copies of the records, and writes the moves down.
  struct Rehearsal {
    const MicroPolicy& policy;
    const BlockView& blocks;
    std::vector<Record> records;
    MovePlan plan{};

    bool is_movable(const Record& record) {
      const Mobility mobility = blocks.mobility(record.block);
      if (mobility == Mobility::pinned) plan.pinned.push_back(record.block);
      return mobility == Mobility::movable;
    }
    bool move(std::size_t index, std::size_t offset) {
      const Placement from = policy.placement_of(records[index]);
      records[index].offset = offset;
      plan.moves.push_back({records[index].block, from, policy.placement_of(records[index])});
      return true;
    }
  };

  [[nodiscard]] Layout layout_of(std::vector<Record>& records) const noexcept {
    return {records.data(), records.size(), segment_.size, unit_, segment_.skew};
  }
  [[nodiscard]] Placement placement_of(const Record& record) const noexcept {
    return {record.size, record.offset, segment_.id};
  }
  [[nodiscard]] std::vector<Record>::iterator first_from(std::size_t offset) noexcept {
    return std::ranges::lower_bound(records_, offset, {}, &Record::offset);
  }
  void relocate(const Placement& from, const Placement& to) noexcept {
    const auto record = first_from(from.offset);
    const auto above = first_from(to.offset);
    record->offset = to.offset;
    above <= record ? std::rotate(above, record, record + 1) : std::rotate(record, record + 1, above);
  }

  Segment segment_;
  std::size_t unit_;
  std::vector<Record> records_;
  bool is_moving_ = false;
};

}  // namespace

PolicyInfo micro_policy(std::string backend_kind) {
  return {.name = "micro",
          .summary = "the firmware arena of berth/micro.hpp, to find the size that a device needs",
          .make = make_policy<MicroPolicy>,
          .backend_kind = std::move(backend_kind),
          .needs_capacity = true,
          .moves_blocks = true,
          .trusted = true};
}

}  // namespace berth::detail
