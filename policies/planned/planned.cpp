#include "policies/planned/planned.hpp"

#include <algorithm>

#include "policies/caching/caching.hpp"
#include "policies/planned/learner.hpp"
#include "policies/planned/stage.hpp"
#include "policies/support/invariant.hpp"
#include "policies/support/range.hpp"

namespace berth::detail {
namespace {

/// So many requests of one repeating step show that the shapes have settled, whatever came before.
constexpr std::uint64_t long_run = 100'000;
/// Under a learned plan, the pool may grow by this share of the arena before the arena's gaps are used.
constexpr std::size_t tolerated_growth_share = 32;

class PlannedPolicy final : public Policy {
 public:
  PlannedPolicy(const Options& options, SegmentSource& source, PlanReader read_plan)
      : source_(source),
        pool_(make_caching_pool(source)),
        learner_(source),
        may_learn_(!options.has("plan")),
        is_learning_(may_learn_),
        heeds_marks_(options.flag("marks")) {
    if (may_learn_) return;
    stage_.emplace(read_plan(options.text("plan"), source));
    trim_and_acquire_stage();
  }

  /// It must see each request, in order to keep its place.
  [[nodiscard]] PolicyTraits traits() const override { return {.cache_up_to = 0, .allows_reuse = false}; }

  // The way of a request that follows the plan is a leaf: all else is a tail call.

  std::optional<Placement> place(const Request& request) override {
    if (may_learn_ || !stage_->script.expects(request.size)) [[unlikely]] {
      return place_slowly(request);
    }
    const Script::Line& line = stage_->script.expected();
    if (!stage_->try_take(line, request)) [[unlikely]] {
      return place_slowly(request);
    }
    ++counts_.planned;
    stage_->script.advance(&line, request.size);
    return stage_->placement_of(line, request);
  }

  void release(const Placement& placement) override {
    if (may_learn_ || !Stage::is_in_an_arena(placement)) [[unlikely]] {
      return release_slowly(placement);
    }
    stage_->release(placement);
  }

  std::optional<Placement> grow(const Request& request) override {
    release_old_stages();
    if (stage_ && !stage_->segment && counts_.unplanned >= next_try_at_stage_) {
      is_stage_affordable() ? trim_and_acquire_stage() : stage_.reset();
      if (const std::optional<Placement> placement = place(request)) return placement;
    }
    const Script::Line* const line = stage_ ? stage_->script.match(request.size) : nullptr;
    std::optional<Placement> placement;
    if (line == nullptr && would_outgrow_the_plan(request)) placement = use_arenas_room(request);
    if (!placement) placement = pool_->grow(request);
    if (!placement && is_any_arena_in_use()) {
      pool_->trim(unlimited);
      placement = pool_->grow(request);
      if (!placement) placement = take_gap(request);
    }
    peak_ = std::max(peak_, source_.reserved_bytes());
    return as_unplanned(placement, request, line);
  }

  void trim(std::size_t bytes) override {
    const std::size_t before = source_.reserved_bytes();
    release_old_stages();
    pool_->trim(bytes);
    if (!stage_ || !stage_->occupancy.is_empty() || before - source_.reserved_bytes() >= bytes) return;
    // The request that wants the room must not bring the stage straight back.
    next_try_at_stage_ = counts_.unplanned + (bytes != unlimited ? 1 : 0);
    release_segment(*stage_);
  }

  [[nodiscard]] std::optional<std::size_t> largest_free(const BlockView& blocks) const override {
    std::size_t largest =
        std::max(pool_->largest_free(blocks).value_or(0), stage_ ? stage_->largest_free() : 0);
    for (const Stage& old : old_stages_) largest = std::max(largest, old.largest_free());
    return largest;
  }

  void end_step() override {
    if (heeds_marks_ && is_learning_) learner_.note_end_of_step();
  }

  [[nodiscard]] PlanCounts plan_counts() const noexcept override { return counts_; }

  void verify(std::span<const Placement> held) const override {
    std::vector<Placement> pooled(held.begin(), held.end());
    std::size_t planned = std::erase_if(pooled, Stage::is_in_an_arena);
    pool_->verify(pooled);
    for (const Stage& old : old_stages_) planned -= old.occupancy.count();
    require_invariant(planned == (stage_ ? stage_->occupancy.count() : 0),
                      "the plan's blocks are miscounted");
  }

 private:
  [[gnu::noinline]] std::optional<Placement> place_slowly(const Request& request) {
    if (is_learning_ && (learner_.is_due() || learner_.is_studying())) learn();
    const Script::Line* const line = stage_ ? stage_->script.match(request.size) : nullptr;
    if (stage_ && !stage_->segment) {
      if (line == nullptr) may_raise_peak_ = false;  // The step has changed before its arena was taken.
      if (line != nullptr && counts_.unplanned >= next_try_at_stage_) return std::nullopt;
    }
    if (line == nullptr || !stage_->try_take(*line, request))
      return as_unplanned(pool_->place(request), request, line);
    const Placement placement = stage_->placement_of(*line, request);
    ++counts_.planned;
    note_served(request, line);
    return placement;
  }

  [[gnu::noinline]] void release_slowly(const Placement& placement) {
    if (is_learning_)
      learner_.note_free(Stage::is_in_an_arena(placement) ? Stage::block_of(placement)
                                                          : Range::of(placement).block);
    Stage::is_in_an_arena(placement) ? stage_of(placement).release(placement) : pool_->release(placement);
  }

  /// A step of other shapes would fill a pool as large as the arena that it leaves unused.
  [[nodiscard]] bool would_outgrow_the_plan(const Request& request) const noexcept {
    return may_learn_ && stage_ && stage_->segment &&
           source_.reserved_bytes() + request.size >
               reserved_with_stage_ + stage_->script.height() / tolerated_growth_share;
  }

  /// Takes a gap, or else gives up an empty arena so that the pool can have its bytes.
  [[nodiscard]] std::optional<Placement> use_arenas_room(const Request& request) {
    if (const std::optional<Placement> gap = stage_->take_gap(request)) return gap;
    if (stage_->occupancy.is_empty()) {
      next_try_at_stage_ = counts_.unplanned + stage_->script.length();
      may_raise_peak_ = false;
      release_segment(*stage_);
    }
    return std::nullopt;
  }

  [[nodiscard]] bool is_any_arena_in_use() const noexcept {
    const auto is_in_use = [](const Stage& stage) { return !stage.occupancy.is_empty(); };
    return (stage_ && is_in_use(*stage_)) || std::any_of(old_stages_.begin(), old_stages_.end(), is_in_use);
  }

  [[nodiscard]] std::optional<Placement> take_gap(const Request& request) noexcept {
    for (Stage& old : old_stages_) {
      if (const std::optional<Placement> gap = old.take_gap(request)) return gap;
    }
    return stage_ ? stage_->take_gap(request) : std::nullopt;
  }

  /// Whether live blocks would keep a large arena reserved beside the next plan's.
  [[nodiscard]] bool is_stage_held() const noexcept {
    return stage_ && !stage_->occupancy.is_empty() && stage_->script.height() > peak_ / 8;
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
      is_learning_ ? learner_.note_request(request) : learner_.shed();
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
    if (misses > review_length_ / 2 && !is_stage_held()) retire_stage();
  }

  void learn() {
    if (learner_.is_due() && stage_ &&
        counts_.unplanned == std::exchange(unplanned_at_look_, counts_.unplanned))
      return;
    // Shapes that come and go are not worth a higher peak. The dearer a change of plan, the more of all
    // requests the new step must have made up.
    const std::uint64_t requests = counts_.planned + counts_.unplanned;
    const std::uint64_t settled = std::min(long_run, is_stage_held() ? requests * 3 / 4 : requests * 2 / 5);
    try {
      if (learner_.is_due()) learner_.start_study(is_stage_held() ? settled : 0);
      std::optional<Lesson> lesson = learner_.is_studying() ? learner_.study() : std::nullopt;
      if (!lesson || lesson->script.height() > source_.capacity()) return;
      Stage next(std::move(lesson->script));
      retire_stage();
      stage_.emplace(std::move(next));
      may_raise_peak_ = lesson->run >= settled || (counts_.planned == 0 && !learner_.has_seen_shapes_vary());
    } catch (const std::bad_alloc&) {
      return learner_.reset();
    }
    // A plan for a few layers may hold for a while, so it must last as long as all before it did.
    requests_until_review_ = review_length_ = learner_.history();
    unplanned_at_review_ = unplanned_at_look_ = counts_.unplanned;
    next_try_at_stage_ = 0;
  }

  /// A learned plan must not use up the room that the pool alone would have got through with.
  [[nodiscard]] bool is_stage_affordable() const {
    return !may_learn_ || source_.reserved_bytes() - pool_->idle_bytes() + stage_->script.height() <=
                              std::max(peak_, may_raise_peak_ ? source_.capacity() / 8 * 7 : 0);
  }

  void trim_and_acquire_stage() {
    pool_->trim(unlimited);
    const std::size_t height = stage_->script.height();
    if (height != 0) stage_->segment = source_.acquire(height);
    if (!stage_->segment) next_try_at_stage_ = counts_.unplanned + stage_->script.length();
    reserved_with_stage_ = source_.reserved_bytes();
    peak_ = std::max(peak_, reserved_with_stage_);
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
  std::unique_ptr<CachingPool> pool_;
  std::vector<Stage> old_stages_;
  std::uint64_t next_try_at_stage_ = 0;  ///< A count of unplanned requests, after its segment was refused.
  std::size_t peak_ = 0;
  std::size_t reserved_with_stage_ = 0;  ///< Just after the arena was acquired.
  bool may_raise_peak_ = true;           ///< For the arena's sake.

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

PolicyInfo planned_policy(PlanReader read_plan) {
  return {.name = "planned",
          .summary = "serves a repeating workload from offsets solved in advance, and the rest from a pool",
          .options =
              {{.name = "plan", .help = "a file from 'berth plan' (unset: learn one from the first steps)"},
               {.name = "marks",
                .type = OptionType::flag,
                .default_value = "on",
                .help = "learn from the steps that the program marks, as well as from those that it finds"}},
          .make =
              [read_plan](const Options& options, SegmentSource& source) {
                return std::make_unique<PlannedPolicy>(options, source, read_plan);
              },
          .trusted = true};
}

}  // namespace berth::detail
