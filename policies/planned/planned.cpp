#include "policies/planned/planned.hpp"

#include <algorithm>

#include "policies/caching/caching.hpp"
#include "policies/planned/learner.hpp"
#include "policies/planned/occupancy.hpp"
#include "policies/planned/plan_file.hpp"
#include "policies/support/invariant.hpp"
#include "policies/support/range.hpp"

namespace berth::detail {
namespace {

/// A plan, and the segment that it is served from.
struct Stage {
  explicit Stage(Script plan) : script(std::move(plan)), occupancy(script.ranks()) {}

  Script script;
  Occupancy occupancy;
  std::optional<Segment> segment;
};

/// A planned block's cookie is odd, where the pool's is the address of a record. It holds the block and its
/// rank.
constexpr std::uintptr_t cookie_of(BlockId block, std::uint32_t rank) noexcept {
  return std::uintptr_t{block} << 32U | std::uintptr_t{rank} << 1U | 1U;
}
constexpr bool is_planned(const Placement& placement) noexcept { return (placement.cookie & 1U) != 0; }
constexpr std::size_t rank_of(const Placement& placement) noexcept {
  return (placement.cookie & UINT32_MAX) >> 1U;
}

std::unique_ptr<Policy> make_pool(SegmentSource& source) {
  const PolicyInfo caching = caching_policy();
  return caching.make(Options(Spec{caching.name, {}}, caching.options), source);
}

class PlannedPolicy final : public Policy {
 public:
  PlannedPolicy(const Options& options, SegmentSource& source)
      : source_(source),
        pool_(make_pool(source)),
        learner_(source.alignment()),
        may_learn_(!options.has("plan")),
        is_learning_(may_learn_),
        heeds_marks_(options.flag("marks")) {
    if (may_learn_) return;
    stage_.emplace(read_plan_file(options.text("plan"), source));
    acquire_stage();
  }

  /// It must see each request, in order to keep its place.
  [[nodiscard]] PolicyTraits traits() const override { return {.cache_up_to = 0, .allows_reuse = false}; }

  // The way of a request that follows the plan is a leaf: all else is a tail call.

  std::optional<Placement> place(const Request& request) override {
    if (may_learn_ || !stage_->script.expects(request.size)) [[unlikely]] {
      return place_slowly(request);
    }
    const Script::Line& line = stage_->script.expected();
    if (!try_take(line, request)) [[unlikely]] {
      return place_slowly(request);
    }
    ++counts_.planned;
    stage_->script.advance(&line, request.size);
    return placement_of(line, request);
  }

  void release(const Placement& placement) override {
    if (may_learn_ || !is_planned(placement)) [[unlikely]] {
      return release_slowly(placement);
    }
    stage_->occupancy.release(rank_of(placement));
  }

  std::optional<Placement> grow(const Request& request) override {
    release_old_stages();
    if (stage_ && !stage_->segment && counts_.unplanned >= next_try_at_stage_) {
      pool_->trim(unlimited);
      acquire_stage();
      if (const std::optional<Placement> placement = place(request)) return placement;
    }
    std::optional<Placement> placement = pool_->grow(request);
    if (!placement && stage_ && !stage_->occupancy.is_empty()) {
      pool_->trim(unlimited);
      placement = pool_->grow(request);
      if (!placement) placement = squeeze_in(request);
    }
    return as_unplanned(placement, request, stage_ ? stage_->script.match(request.size) : nullptr);
  }

  void trim(std::size_t bytes) override {
    const std::size_t room = source_.room();
    release_old_stages();
    pool_->trim(bytes);
    if (!stage_ || !stage_->occupancy.is_empty() ||
        (room != source_.room() && source_.room() - room >= bytes))
      return;
    // The request that wants the room must not bring the stage straight back.
    next_try_at_stage_ = counts_.unplanned + (bytes != unlimited ? 1 : 0);
    release_segment(*stage_);
  }

  void end_step() override {
    if (heeds_marks_ && is_learning_) learner_.note_end_of_step();
  }

  [[nodiscard]] PlanCounts plan_counts() const noexcept override { return counts_; }

  void verify(std::span<const Placement> held) const override {
    std::vector<Placement> pooled(held.begin(), held.end());
    std::size_t planned = std::erase_if(pooled, is_planned);
    pool_->verify(pooled);
    for (const Stage& old : old_stages_) planned -= old.occupancy.count();
    require_invariant(planned == (stage_ ? stage_->occupancy.count() : 0),
                      "the plan's blocks are miscounted");
  }

 private:
  [[nodiscard]] bool try_take(const Script::Line& line, const Request& request) noexcept {
    const std::optional<Segment>& segment = stage_->segment;
    return segment && line.offset != unlimited &&
           ((line.offset + segment->skew) & (request.alignment - 1)) == 0 && stage_->occupancy.try_take(line);
  }

  [[nodiscard]] Placement placement_of(const Script::Line& line, const Request& request) const noexcept {
    return {line.size, line.offset, stage_->segment->id, cookie_of(request.block, line.first_rank)};
  }

  [[gnu::noinline]] std::optional<Placement> place_slowly(const Request& request) {
    if (is_learning_ && learner_.is_due()) learn();
    const Script::Line* const line = stage_ ? stage_->script.match(request.size) : nullptr;
    if (line != nullptr && !stage_->segment && counts_.unplanned >= next_try_at_stage_) return std::nullopt;
    if (line == nullptr || !try_take(*line, request))
      return as_unplanned(pool_->place(request), request, line);
    const Placement placement = placement_of(*line, request);
    ++counts_.planned;
    note_served(request, line);
    return placement;
  }

  [[gnu::noinline]] void release_slowly(const Placement& placement) {
    if (is_learning_)
      learner_.note_free(is_planned(placement) ? static_cast<BlockId>(placement.cookie >> 32U)
                                               : Range::of(placement).block);
    is_planned(placement) ? stage_of(placement).occupancy.release(rank_of(placement))
                          : pool_->release(placement);
  }

  /// The last resort: any gap in the plan's arena, though the lines that were meant for it must then go
  /// elsewhere.
  [[nodiscard]] std::optional<Placement> squeeze_in(const Request& request) noexcept {
    for (std::size_t rank = 0; rank < stage_->script.ranks(); ++rank) {
      const Script::Line gap = stage_->script.line_at(rank, request.size);
      if (gap.offset + gap.size <= stage_->script.height() && try_take(gap, request))
        return placement_of(gap, request);
    }
    return std::nullopt;
  }

  std::optional<Placement> as_unplanned(const std::optional<Placement>& placement, const Request& request,
                                        const Script::Line* line) noexcept {
    if (!placement) return placement;
    ++counts_.unplanned;
    note_served(request, line);
    return placement;
  }

  void note_served(const Request& request, const Script::Line* line) noexcept {
    if (stage_) stage_->script.advance(line, request.size);
    if (may_learn_) keep_learning(request);
  }

  void keep_learning(const Request& request) noexcept {
    try {
      if (is_learning_) learner_.note_request(request);
      if (stage_ && --requests_until_review_ == 0) review();
    } catch (const std::bad_alloc&) {
      learner_.reset();  // The request is served, and it is only the plan that must wait.
    }
  }

  /// Learning ends while the plan serves nearly all, and a plan that serves under half is given up.
  void review() {
    const std::uint64_t misses = counts_.unplanned - std::exchange(unplanned_at_review_, counts_.unplanned);
    requests_until_review_ = review_length_;
    is_learning_ = misses > review_length_ / 50;
    if (!is_learning_) learner_.reset();
    if (misses > review_length_ / 2) retire_stage();
  }

  void learn() {
    if (stage_ && counts_.unplanned == std::exchange(unplanned_at_look_, counts_.unplanned)) return;
    try {
      std::optional<Script> script = learner_.learn();
      if (!script || script->height() > source_.capacity()) return;
      Stage next(std::move(*script));
      retire_stage();
      stage_.emplace(std::move(next));
    } catch (const std::bad_alloc&) {
      return learner_.reset();
    }
    // A plan for a few layers may hold for a while, so it must last as long as all before it did.
    requests_until_review_ = review_length_ = learner_.history();
    unplanned_at_review_ = unplanned_at_look_ = counts_.unplanned;
    next_try_at_stage_ = 0;
  }

  void acquire_stage() {
    if (stage_->script.height() != 0) stage_->segment = source_.acquire(stage_->script.height());
    if (!stage_->segment) next_try_at_stage_ = counts_.unplanned + stage_->script.length();
  }

  /// Its blocks may live on.
  void retire_stage() {
    if (stage_ && stage_->segment) old_stages_.push_back(std::move(*stage_));
    stage_.reset();
  }

  void release_old_stages() {
    std::erase_if(old_stages_, [](const Stage& old) { return !old.segment; });
    for (Stage& old : old_stages_) {
      if (old.occupancy.is_empty()) release_segment(old);
    }
  }

  void release_segment(Stage& stage) {
    if (const std::optional<Segment> segment = std::exchange(stage.segment, std::nullopt))
      source_.release(segment->id);
  }

  [[nodiscard]] Stage& stage_of(const Placement& placement) noexcept {
    const auto holds_it = [&](const Stage& stage) {
      return stage.segment && stage.segment->id == placement.segment;
    };
    return stage_ && holds_it(*stage_) ? *stage_
                                       : *std::find_if(old_stages_.begin(), old_stages_.end(), holds_it);
  }

  std::optional<Stage> stage_;
  PlanCounts counts_;
  SegmentSource& source_;
  std::unique_ptr<Policy> pool_;
  std::vector<Stage> old_stages_;
  std::uint64_t next_try_at_stage_ = 0;  ///< A count of unplanned requests, after its segment was refused.

  Learner learner_;
  bool may_learn_;
  bool is_learning_;
  bool heeds_marks_;
  std::size_t review_length_ = 0;
  std::size_t requests_until_review_ = 0;
  std::uint64_t unplanned_at_review_ = 0;
  std::uint64_t unplanned_at_look_ = 0;
};

}  // namespace

PolicyInfo planned_policy() {
  return {.name = "planned",
          .summary = "serves a repeating workload from offsets solved in advance, and the rest from a pool",
          .options =
              {{.name = "plan", .help = "a file from 'berth plan' (unset: learn one from the first steps)"},
               {.name = "marks",
                .type = OptionType::flag,
                .default_value = "on",
                .help = "learn from the steps that the program marks, as well as from those that it finds"}},
          .make = make_policy<PlannedPolicy>,
          .trusted = true};
}

}  // namespace berth::detail
