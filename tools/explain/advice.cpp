#include "tools/explain/advice.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "bench/baselines/baselines.hpp"
#include "core/internal/text.hpp"
#include "tools/explain/figures.hpp"

namespace berth::bench {
namespace {

/// Smaller savings than this are not worth a change of allocator.
constexpr double worthwhile_ratio = 0.98;
/// A difference that the next run may well make by itself.
constexpr double narrow_ratio = 0.95;
/// Holes from before a file began may well add this much to what its own events need.
constexpr double unexplained_ratio = 0.85;

std::size_t least_of(const Standing& standing) noexcept {
  return standing.least_capacity_bytes.value_or(unlimited);
}

bool saves_much(std::size_t bytes, std::size_t other) noexcept {
  return ratio_of(bytes, other) < worthwhile_ratio;
}

/// Whether it does its work only when a capacity makes it.
bool depends_on_a_capacity(const Standing& standing) noexcept {
  return standing.setup.info().needs_capacity || standing.needs_handles || standing.setup.spills_tensors();
}

class Adviser {
 public:
  explicit Adviser(const Summary& summary) : summary_(summary), job_(summary.job) {}

  [[nodiscard]] Advice advise() const {
    Advice advice = choose();
    std::vector<std::string> sentences{on_the_leak(),  on_the_device(),      on_the_failure(),
                                       advice.verdict, on_the_time_before(), on_other_devices()};
    if (summary_.capacity && job_.hungriest_other.needed_bytes > *summary_.capacity) advice = {};
    if (advice.with_raw_pointers) sentences.push_back(on_expandable_segments());
    if (advice.with_raw_pointers || advice.with_handles) sentences.push_back(on_what_it_takes());
    if (!has_a_backend(summary_)) advice = {};
    std::erase(sentences, "");
    advice.verdict = detail::join(sentences, " ");
    return advice;
  }

 private:
  enum class Way : std::uint8_t { in_place, moving, spilling };

  [[nodiscard]] bool fits(const Standing& standing) const noexcept {
    return standing.completed == summary_.traces && standing.least_capacity_bytes && standing.is_proven;
  }

  /// One line serves all of a job's devices, and all of a run, however long.
  [[nodiscard]] bool may_give_a_capacity() const noexcept {
    return !job_.has_gap && !job_.leak &&
           job_.hungriest_other.needed_bytes <= summary_.capacity.value_or(summary_.peak_live_bytes);
  }

  [[nodiscard]] Recommendation recommend(const Standing& standing) const {
    return bench::recommend(summary_, standing, may_give_a_capacity());
  }

  /// A model of PyTorch's rules for CUDA, unless the run is known to have had others.
  [[nodiscard]] const Standing* model_named(std::string_view name) const {
    if (job_.device_kind == "host" || job_.kind > Job::Kind::recorded) return nullptr;
    const auto found = std::ranges::find_if(summary_.standings, [&](const Standing& one) {
      return one.setup.policy().name == name && one.least_capacity_bytes;
    });
    return found != summary_.standings.end() ? &*found : nullptr;
  }

  /// The one that is likeliest to do as well on the next run, and only then the leanest.
  [[nodiscard]] const Standing* best(Way way) const {
    const auto rank = [](const Standing& one) {
      return std::tuple(!fills_its_holes(one.setup.info()), one.setup.info().needs_capacity, least_of(one));
    };
    const Standing* best = nullptr;
    for (const Standing& one : summary_.standings) {
      const bool spills =
          one.setup.spills_tensors() || (one.needs_handles && one.setup.info().spills_blocks());
      const Way own = spills ? Way::spilling : one.needs_handles ? Way::moving : Way::in_place;
      // With raw pointers a policy that moves blocks cannot, and so is no better than the rest.
      const bool is_lamed =
          own == Way::in_place && one.setup.info().moves_blocks && summary_.standings.size() > 1;
      if (own != way || is_lamed || !fits(one) || is_baseline(one.setup.info())) continue;
      if ((may_give_a_capacity() || !depends_on_a_capacity(one)) &&
          (best == nullptr || rank(one) < rank(*best)))
        best = &one;
    }
    return best;
  }

  [[nodiscard]] Advice choose() const {
    if (job_.has_gap) return for_a_part();
    if (!summary_.capacity) return for_least_memory();
    if (!job_.leak) return for_a_capacity();
    if (in_place_ == nullptr) return by_spilling();
    return {"The steps so far fit in " + format_size(*summary_.capacity) + ". " + use(*in_place_) +
                "needs no capacity.",
            recommend(*in_place_)};
  }

  [[nodiscard]] Advice for_a_part() const {
    Advice advice{
        "The file does not show the whole run, so it gives no capacity and no saving. The part that it "
        "shows has " +
        format_size(summary_.peak_live_bytes) + " live at once"};
    const bool is_too_much = summary_.peak_live_bytes > summary_.capacity.value_or(unlimited);
    advice.verdict += is_too_much
                          ? ", which is already more than " + format_size(summary_.capacity.value_or(0)) + "."
                          : ".";
    if (in_place_ == nullptr) return advice;
    advice.verdict += " " + use(*in_place_) + "needs no capacity.";
    advice.with_raw_pointers = recommend(*in_place_);
    return advice;
  }

  [[nodiscard]] Advice for_least_memory() const {
    if (in_place_ == nullptr && moving_ == nullptr) return by_spilling();
    Advice advice = in_place_ != nullptr ? with_raw_pointers(*in_place_) : Advice();
    if (moving_ == nullptr) return advice;
    if (in_place_ != nullptr) {
      const std::size_t otherwise = std::min(in_place_->held_bytes, job_.held_bytes.value_or(unlimited));
      if (!saves_much(least_of(*moving_), least_of(*in_place_)) || moving_->held_bytes >= otherwise)
        return advice;
      advice.verdict += " ";
    }
    advice.verdict += (job_.has_handles ? "With the program's Handles, "
                                        : "If the program is changed to keep its blocks behind Handles, ") +
                      moving_->label + " needs " + format_size(least_of(*moving_)) + ".";
    advice.with_handles = recommend(*moving_);
    return advice;
  }

  [[nodiscard]] Advice with_raw_pointers(const Standing& standing) const {
    const std::size_t holds = standing.held_bytes;
    const std::size_t least = least_of(standing);
    const std::string use = this->use(standing);
    const std::string when_short =
        saves_much(least, holds) ? ", and can do with " + format_size(least) + "." : ".";
    if (least <= job_.failed_in_bytes.value_or(0))
      return {use + "needs " + format_size(least) + ".", recommend(standing)};
    if (!job_.held_bytes) {
      return {use + "holds " + format_size(holds) + " for " + format_size(summary_.peak_live_bytes) +
                  " live" + when_short + " The file does not say what the run held." +
                  on_a_leaner_one(standing),
              recommend(standing)};
    }
    const std::string held = format_size(*job_.held_bytes) + " that the run held" +
                             (job_.recorded_policy.empty() ? "" : " under " + job_.recorded_policy);
    const auto less = [&](std::size_t bytes) {
      const long percent = std::min(99L, std::lround(100 * (1 - ratio_of(bytes, *job_.held_bytes))));
      return format_size(bytes) + ", " + std::to_string(percent) + "% less than the " + held;
    };
    if (saves_much(holds, *job_.held_bytes))
      return {use + "holds " + less(holds) + when_short + on_a_leaner_one(standing), recommend(standing)};
    const bool is_recorded = job_.kind == Job::Kind::recorded;
    if (!is_recorded && saves_much(least, *job_.held_bytes))
      return {use + "can do with " + less(least) + ", where memory is short.", recommend(standing)};
    const std::string verdict =
        "No policy with raw pointers would reliably hold much less than the " + held + ".";
    if (!is_recorded && !job_.failed_in_bytes) return {verdict + on_a_leaner_one(standing)};
    if (standing.label == job_.recorded_policy)
      return {verdict + " Keep to that." + on_a_leaner_one(standing), recommend(standing)};
    return {verdict + " " + use + "holds " + format_size(holds) + when_short + on_a_leaner_one(standing),
            recommend(standing)};
  }

  [[nodiscard]] Advice for_a_capacity() const {
    const std::size_t capacity = summary_.capacity.value_or(0);
    std::string opening = subject() + " fits in " + format_size(capacity);
    const bool has_failed_in_as_much = job_.failed_in_bytes >= capacity;
    const Standing* const reference = model_named(reference_policy);
    if (job_.kind != Job::Kind::recorded && !has_failed_in_as_much) {
      if (!job_.failed_in_bytes && job_.held_bytes.value_or(unlimited) <= capacity &&
          summary_.peak_live_bytes <= capacity)
        return {opening + " as it is: the run held " + format_size(job_.held_bytes.value_or(0)) + "."};
      if (reference != nullptr && fits(*reference) && (job_.held_bytes || !job_.device_kind.empty()) &&
          !may_have_needed_more_before())
        return {opening + " under PyTorch's rules already, so no change is needed." +
                on_a_narrow_fit(*reference)};
    }
    // Tensors can spill with no change to the program, and do so only where the capacity is short.
    const bool can_spill_tensors = spilling_ != nullptr && !spilling_->needs_handles;
    if (in_place_ == nullptr && (moving_ == nullptr || can_spill_tensors)) return by_spilling();
    if (in_place_ != nullptr && can_spill_tensors && !on_a_narrow_fit(*in_place_).empty()) {
      return {
          opening + ", but with little to spare. " + use(*spilling_) + "spills tensors if a run needs more.",
          recommend(*spilling_)};
    }
    if (in_place_ == nullptr)
      return {opening + only_with(*moving_) + "." + on_a_narrow_fit(*moving_), std::nullopt,
              recommend(*moving_)};
    if (has_failed_in_as_much) opening += ", though the recorded run failed in as much";
    if (reference != nullptr && !fits(*reference))
      opening += ", but not under PyTorch's rules for CUDA, which need " + format_size(least_of(*reference));
    return {opening + ". " + use(*in_place_) + "works with raw pointers." + on_a_narrow_fit(*in_place_),
            recommend(*in_place_)};
  }

  [[nodiscard]] Advice by_spilling() const {
    if (spilling_ == nullptr) return {without_candidates()};
    const std::size_t room = spilling_->capacity_with_margin.value_or(spilling_->setup.limit().value_or(0));
    const std::string opening = format_size(summary_.peak_live_bytes) + " is live at once. " + subject() +
                                " fits in " + format_size(room);
    if (!spilling_->needs_handles)
      return {opening + (moving_ != nullptr ? " with " : " only with ") + spilling_->label +
                  ", which spills tensors." + on_a_narrow_fit(*spilling_),
              recommend(*spilling_)};
    const char* const pytorch = job_.device && job_.device_kind == "cuda"
                                    ? " PyTorch's tensors can spill with no such change, and a recording "
                                      "from 'python -m berth run --record' shows how far."
                                    : "";
    const char* const lump =
        job_.has_lump
            ? " The file has the earlier blocks as one block, which is taken to be many that can spill."
            : "";
    return {opening + only_with(*spilling_) + ", which spills blocks." + lump + pytorch, std::nullopt,
            recommend(*spilling_)};
  }

  [[nodiscard]] std::string without_candidates() const {
    const auto is_usable = [](const Standing& one) { return !is_baseline(one.setup.info()); };
    if (std::ranges::none_of(summary_.standings, is_usable))
      return "These are all baselines, so there is none to recommend.";
    const Standing* leanest = nullptr;
    for (const Standing& one : summary_.standings) {
      if (is_usable(one) && least_of(one) < (leanest != nullptr ? least_of(*leanest) : unlimited))
        leanest = &one;
    }
    if (leanest == nullptr) return "No policy completes this.";
    if (fits(*leanest))
      return "Only a policy with a capacity would do, and this file gives none that would hold.";
    const std::size_t room = leanest->setup.limit().value_or(0);
    if (room == 0) return "No policy completes this with a margin.";
    const auto spills = [](const Standing& one) { return one.setup.info().spills_blocks(); };
    return subject() + " does not fit in " + format_size(room) +
           (std::ranges::any_of(summary_.standings, spills)
                ? ", and no policy would help: "
                : ", and none of the policies that were compared would help: ") +
           (summary_.peak_live_bytes > room ? format_size(summary_.peak_live_bytes) + " is live at once. It"
                                            : "it") +
           " takes at least " + format_size(least_of(*leanest)) + ", with " + leanest->label +
           (leanest->needs_handles ? " and Handles." : ".") +
           (job_.has_lump
                ? " The file has the earlier blocks as one block, so a policy that spills may do better."
                : "");
  }

  /// What a run holds when its file begins is all that is left to see of an earlier peak.
  [[nodiscard]] bool may_have_needed_more_before() const {
    const Standing* const reference = model_named(reference_policy);
    const std::size_t explained = reference != nullptr ? reference->held_bytes : summary_.peak_live_bytes;
    return !job_.has_gap && job_.held_at_start_bytes > summary_.capacity.value_or(0) &&
           ratio_of(explained, job_.held_at_start_bytes) < unexplained_ratio;
  }

  [[nodiscard]] bool has_other_devices() const noexcept { return job_.hungriest_other.needed_bytes != 0; }

  /// The start of a sentence, up to its verb.
  [[nodiscard]] std::string use(const Standing& standing) const {
    return has_a_backend(summary_) ? "Use " + standing.label + ", which "
                                   : "In a replay " + standing.label + " ";
  }

  [[nodiscard]] std::string subject() const {
    return has_other_devices() ? "Device " + std::to_string(job_.device.value_or(0)) : "It";
  }

  [[nodiscard]] std::string only_with(const Standing& standing) const {
    return job_.has_handles ? " only with the program's Handles and " + standing.label
                            : " only if the program is changed to keep its blocks behind Handles, and uses " +
                                  standing.label;
  }

  // Each of these is some sentences, or nothing.

  [[nodiscard]] std::string on_the_leak() const {
    if (!job_.leak) return "";
    return "Fix the leak" + (job_.leak->empty() ? "" : " at " + *job_.leak) +
           " first: no allocator stops it, and a longer run outgrows any capacity.";
  }

  [[nodiscard]] std::string on_the_device() const {
    return has_other_devices() ? "This is for device " + std::to_string(job_.device.value_or(0)) + " alone."
                               : "";
  }

  [[nodiscard]] std::string on_other_devices() const {
    const auto [device, needed] = job_.hungriest_other;
    const bool is_too_much = needed > summary_.capacity.value_or(unlimited);
    if (needed <= summary_.peak_live_bytes && !is_too_much) return "";
    return "But device " + std::to_string(device) + " needs at least " + format_size(needed) +
           (is_too_much ? ", so the job does not fit as it is" : "") + ": see --device " +
           std::to_string(device) + ".";
  }

  [[nodiscard]] std::string on_the_time_before() const {
    if (!may_have_needed_more_before()) return "";
    return "This holds for the recorded part only. The run already held " +
           format_size(job_.held_at_start_bytes) +
           " when the file begins, so an earlier part may have needed more: record from the start to know.";
  }

  [[nodiscard]] std::string on_the_failure() const {
    if (job_.survived_a_failure && !job_.failed_in_bytes)
      return "The failed requests that the run survived do not count here.";
    if (!job_.failed_in_bytes || summary_.capacity) return "";
    const bool lacked_the_bytes = summary_.peak_live_bytes > *job_.failed_in_bytes;
    return "The recorded run had " + format_size(*job_.failed_in_bytes) +
           (lacked_the_bytes ? ", and needed at least " + format_size(summary_.peak_live_bytes) + "."
                             : ", and ran out of memory.");
  }

  [[nodiscard]] static std::string on_a_narrow_fit(const Standing& standing) {
    const std::optional<std::size_t> room = standing.setup.limit();
    if (!room || ratio_of(least_of(standing), *room) < narrow_ratio) return "";
    if (least_of(standing) > *room)
      return " That hangs on the order of the requests: it reliably needs " +
             format_size(least_of(standing)) + ".";
    return " That leaves less than 5% to spare, so a run that differs from this one may fail.";
  }

  [[nodiscard]] std::string on_a_leaner_one(const Standing& advised) const {
    const Standing* leanest = &advised;
    for (const Standing& one : summary_.standings) {
      const bool is_a_rival = fits(one) && !one.setup.info().moves_blocks && !is_baseline(one.setup.info());
      if (is_a_rival && least_of(one) < least_of(*leanest)) leanest = &one;
    }
    if (ratio_of(least_of(*leanest), least_of(advised)) >= narrow_ratio) return "";
    return " On this very trace " + leanest->label + " needs only " + format_size(least_of(*leanest)) +
           ", which hangs on the order of the requests.";
  }

  [[nodiscard]] std::string on_expandable_segments() const {
    const Standing* const expandable = model_named(expandable_policy);
    const Standing* const reference = model_named(reference_policy);
    if (expandable == nullptr || !fits(*expandable) || job_.has_expandable_segments ||
        job_.device_kind != "cuda" || job_.has_gap)
      return "";
    const bool helps = reference == nullptr || saves_much(least_of(*expandable), least_of(*reference));
    const bool does_as_well =
        in_place_ == nullptr || !saves_much(least_of(*in_place_), least_of(*expandable));
    if (summary_.capacity ? reference != nullptr && fits(*reference) : !(helps && does_as_well)) return "";
    return "PyTorch's own expandable segments do about as well: set "
           "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.";
  }

  [[nodiscard]] std::string on_what_it_takes() const {
    if (!has_a_backend(summary_))
      return "Berth has no backend for the run's kind of device, " + detail::quote(job_.device_kind) +
             ", so there is no line to paste.";
    if (job_.kind == Job::Kind::under_rmm)
      return "The program must be changed to take its memory from Berth.";
    return job_.kind == Job::Kind::static_instance
               ? "With all lifetimes known, 'berth plan' does better than any policy."
               : "";
  }

  const Summary& summary_;
  const Job& job_;
  // Each of these may be null.
  const Standing* in_place_ = best(Way::in_place);
  const Standing* moving_ = best(Way::moving);
  const Standing* spilling_ = best(Way::spilling);  ///< The last resort: it is far slower.
};

}  // namespace

Advice advise(const Summary& summary) { return Adviser(summary).advise(); }

}  // namespace berth::bench
