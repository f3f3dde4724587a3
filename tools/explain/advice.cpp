#include "tools/explain/advice.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "bench/baselines/baselines.hpp"
#include "core/internal/text.hpp"
#include "tools/explain/figures.hpp"

namespace berth::bench {
namespace {

/// Smaller savings than this are not worth a change of allocator, the use of Handles, or more traffic.
constexpr double worthwhile_ratio = 0.98;
/// From this share of the allocated bytes on, the advice names a capacity that costs less.
constexpr double heavy_traffic = 0.1;

std::size_t least_of(const Standing& standing) noexcept {
  return standing.least_capacity_bytes.value_or(unlimited);
}

bool saves_much(const Standing& one, const Standing* other) noexcept {
  return other == nullptr || ratio_of(least_of(one), least_of(*other)) < worthwhile_ratio;
}

class Adviser {
 public:
  explicit Adviser(const Summary& summary)
      : summary_(summary),
        reference_(named(reference_policy)),
        fixed_(best(false)),
        moving_(best(true)),
        spilling_(best(true, true)) {}

  [[nodiscard]] Advice advise() const {
    Advice advice = summary_.capacity ? for_a_capacity() : for_least_memory();
    if (summary_.peak_live_bytes > summary_.failed_in_bytes.value_or(unlimited) && !summary_.capacity) {
      advice.verdict = "The recorded run had " + format_size(summary_.failed_in_bytes.value_or(0)) +
                       ", and needed at least " + format_size(summary_.peak_live_bytes) + ". " +
                       advice.verdict;
    }
    const Standing* const expandable = named(expandable_policy);
    const bool does_as_well =
        expandable != nullptr && fits(*expandable) && !summary_.has_expandable_segments &&
        (summary_.capacity ||
         (saves_much(*expandable, reference_) && (fixed_ == nullptr || !saves_much(*fixed_, expandable))));
    if (advice.with_raw_pointers && does_as_well && summary_.backend == "cuda")
      advice.verdict +=
          " PyTorch's own expandable segments do about as well: set "
          "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.";
    return advice;
  }

 private:
  [[nodiscard]] bool fits(const Standing& standing) const noexcept {
    return standing.completed == summary_.traces && standing.least_capacity_bytes;
  }

  [[nodiscard]] const Standing* named(std::string_view name) const {
    const auto found = std::ranges::find_if(summary_.standings, [&](const Standing& one) {
      return one.setup.policy().name == name && one.least_capacity_bytes;
    });
    return found != summary_.standings.end() ? &*found : nullptr;
  }

  /// Of those that need about the least memory, or that fit the capacity, the one with the least traffic.
  [[nodiscard]] const Standing* best(bool with_handles, bool spills = false) const {
    std::vector<const Standing*> candidates;
    for (const Standing& one : summary_.standings) {
      const bool goes_below_peak =
          one.setup.spills_tensors() || (one.needs_handles && one.setup.info().spills_blocks());
      if (fits(one) && goes_below_peak == spills && (spills || one.needs_handles == with_handles) &&
          !is_baseline(one.setup.info()))
        candidates.push_back(&one);
    }
    if (candidates.empty()) return nullptr;
    const Standing& leanest = *std::ranges::min(candidates, {}, [](auto* one) { return least_of(*one); });
    const auto rank = [&](const Standing* one) {
      return std::tuple(!summary_.capacity && saves_much(leanest, one), one->traffic.bytes(), least_of(*one));
    };
    return std::ranges::min(candidates, {}, rank);
  }

  [[nodiscard]] Advice by_spilling() const {
    if (spilling_ == nullptr) return {without_candidates()};
    const std::string room = format_size(summary_.capacity.value_or(least_of(*spilling_)));
    const std::string opening =
        format_size(summary_.peak_live_bytes) + " is live at once. It fits in " + room;
    if (!spilling_->needs_handles)
      return {opening + " only with " + spilling_->label + ", which spills tensors.", recommend(*spilling_)};
    return {opening + " only with Handles and " + spilling_->label +
                ", which spills blocks; with raw pointers no policy would help.",
            std::nullopt, recommend(*spilling_)};
  }

  [[nodiscard]] Advice for_least_memory() const {
    if (fixed_ == nullptr && moving_ == nullptr) return by_spilling();
    const bool handles_pay = moving_ != nullptr && saves_much(*moving_, fixed_);
    const Standing& winner = handles_pay ? *moving_ : *fixed_;
    // A replay starts from an empty pool, so PyTorch's rules may pass where the real run did not.
    if (!saves_much(winner, reference_) && least_of(winner) > summary_.failed_in_bytes.value_or(0))
      return {"No policy would help much: none saves 2% over PyTorch's rules. The closest is " +
              with_saving(winner) + "."};
    if (!handles_pay)
      return {"Use " + with_saving(winner) + ", which works with raw pointers.", recommend(winner)};
    Advice advice{"With Handles use " + with_saving(winner), std::nullopt, recommend(winner)};
    if (fixed_ != nullptr && saves_much(*fixed_, reference_)) advice.with_raw_pointers = recommend(*fixed_);
    if (fixed_ != nullptr)
      advice.verdict +=
          "; with raw pointers, " +
          (advice.with_raw_pointers ? with_saving(*fixed_) : "no policy saves much over those rules");
    advice.verdict += ".";
    return advice;
  }

  [[nodiscard]] Advice for_a_capacity() const {
    const std::string in_capacity = " in " + format_size(summary_.capacity.value_or(0));
    const bool has_failed_in_as_much = summary_.failed_in_bytes >= summary_.capacity;
    const bool reference_fits = reference_ != nullptr && fits(*reference_);
    if (reference_fits && !has_failed_in_as_much)
      return {"It fits" + in_capacity + " under PyTorch's rules already, so no change is needed."};
    if (fixed_ == nullptr && moving_ == nullptr) return by_spilling();
    std::string opening = "It fits" + in_capacity;
    if (reference_fits) opening += ", though the recorded run failed in as much";
    if (reference_ != nullptr && !reference_fits)
      opening += ", but not under PyTorch's rules, which need " + format_size(least_of(*reference_));
    opening += ".";
    if (fixed_ != nullptr)
      return {opening + " Use " + fixed_->label + ", which works with raw pointers.", recommend(*fixed_)};
    return {opening + " It takes Handles and " + moving_->label + "; with raw pointers no policy would help.",
            std::nullopt, recommend(*moving_)};
  }

  [[nodiscard]] std::string without_candidates() const {
    const auto is_usable = [](const Standing& one) { return !is_baseline(one.setup.info()); };
    if (std::none_of(summary_.standings.begin(), summary_.standings.end(), is_usable))
      return "These are all baselines, so there is none to recommend.";
    const Standing* leanest = nullptr;
    for (const Standing& one : summary_.standings) {
      if (is_usable(one) && least_of(one) < (leanest != nullptr ? least_of(*leanest) : unlimited))
        leanest = &one;
    }
    if (leanest == nullptr || !summary_.capacity) return "No policy completes this.";
    return "It does not fit in " + format_size(*summary_.capacity) + ", and no policy would help: " +
           (summary_.peak_live_bytes > *summary_.capacity
                ? format_size(summary_.peak_live_bytes) + " is live at once. It"
                : "it") +
           " takes at least " + format_size(least_of(*leanest)) + ", with " + leanest->label + ".";
  }

  [[nodiscard]] std::string with_saving(const Standing& standing) const {
    const std::string text = standing.label + " (" + format_size(least_of(standing));
    if (reference_ == nullptr) return text + ")";
    const long percent =
        std::min(99L, std::lround(100 * (1 - ratio_of(least_of(standing), least_of(*reference_)))));
    if (percent == 0) return text + ", as much as PyTorch's rules)";
    return text + ", " + std::to_string(std::abs(percent)) + (percent > 0 ? "% less" : "% more") +
           " than PyTorch's rules)";
  }

  [[nodiscard]] std::string cost_of(const Standing& standing, std::size_t capacity) const {
    const Traffic& traffic = standing.traffic;
    const std::string waits = traffic.host_waits != 0 ? " The host waits for the device " +
                                                            format_count(traffic.host_waits) + " times."
                                                      : "";
    if (traffic.bytes() == 0) return "It moves and remaps nothing." + waits;
    std::vector<std::string> work;
    if (traffic.moved_bytes != 0) work.push_back("moves " + format_size(traffic.moved_bytes));
    if (traffic.spilled_bytes != 0)
      work.push_back(
          "sends at least " + format_size(traffic.spilled_bytes + traffic.restored_bytes) +
          (standing.setup.info().spills_blocks() ? " to its tiers and back" : " to sleep and back"));
    if (traffic.remapped_bytes != 0)
      work.push_back("remaps " + format_size(traffic.remapped_bytes) + " in " +
                     format_count(traffic.driver_calls) + " driver calls");
    std::string text = "It " + detail::join(work, " and ") + ": " +
                       format_share(traffic.bytes(), summary_.allocated_bytes) + " of the bytes allocated." +
                       waits;
    const auto relief = std::ranges::find_if(standing.steps, [&](const CapacityStep& step) {
      return step.capacity > capacity && step.traffic.bytes() <= traffic.bytes() / 4;
    });
    if (ratio_of(traffic.bytes(), summary_.allocated_bytes) < heavy_traffic || relief == standing.steps.end())
      return text;
    return text + " In " + format_size(relief->capacity) + " that falls to " +
           format_share(relief->traffic.bytes(), summary_.allocated_bytes) + ".";
  }

  [[nodiscard]] Recommendation recommend(const Standing& standing) const {
    const Setup setup =
        standing.setup.has_capacity() ? standing.setup : standing.setup.with_capacity(least_of(standing));
    Recommendation recommendation{
        standing.label, to_string(setup.policy()), cost_of(standing, setup.limit().value_or(0)), {}};
    const bool is_on_host = summary_.backend == "host";
    if (!standing.needs_handles && (is_on_host || summary_.backend == "cuda"))
      recommendation.lines.push_back(std::string("python -m berth run --device ") +
                                     (is_on_host ? "cpu" : "cuda") + " --policy " + recommendation.spec +
                                     " SCRIPT");
    if (setup.spills_tensors()) return recommendation;
    recommendation.lines.push_back("auto memory = berth::make_allocator(\"" + summary_.backend + "\", \"" +
                                   recommendation.spec + "\");");
    return recommendation;
  }

  const Summary& summary_;
  const Standing* reference_;  ///< Each of these may be null.
  const Standing* fixed_;
  const Standing* moving_;
  const Standing* spilling_;  ///< The last resort: it is far slower, and its least memory says little.
};

}  // namespace

Advice advise(const Summary& summary) { return Adviser(summary).advise(); }

}  // namespace berth::bench
