#include <algorithm>
#include <random>

#include "api/check/model.hpp"
#include "api/check/rules.hpp"

namespace berth::detail {
namespace {

/// A long run is many rounds, each with the next seed, so that a failure is short enough to shrink.
constexpr std::size_t steps_in_a_round = 1500;
/// With this many of the largest blocks in the capacity, a round lives near it, and now and then past it.
constexpr std::size_t largest_blocks_in_capacity = 8;

/// The spec's own; or else by turns the usual one, and a small and odd one if the policy takes that.
std::size_t capacity_for(const check::Subject& subject, std::uint64_t seed) {
  const Spec spec = Spec::parse(subject.policy);
  if (const std::string* const given = spec.find("capacity")) return parse_size(*given);
  if (seed % 2 == 1) return Trial::usual_capacity;
  std::mt19937_64 random(seed);
  const std::size_t least = 16_KiB << (random() % 10);
  const std::size_t tight = least + random() % least;
  return takes_capacity(subject, tight) ? tight : Trial::usual_capacity;
}

/// One sequence, on as many fresh allocators as it takes to shrink it.
class Round {
 public:
  Round(const check::Subject& subject, std::uint64_t seed)
      : subject_(subject),
        seed_(seed),
        capacity_(capacity_for(subject, seed)),
        large_block_(Trial(subject, capacity_).largest_fresh_block()) {}

  void run(std::size_t count) {
    require(large_block_ != 0 || Spec::parse(subject_.policy).find("capacity") == nullptr,
            "no block of an eighth of the spec's capacity fits");
    std::vector<Step> steps = generate_steps(seed_, count, capacity_ / largest_blocks_in_capacity);
    if (!fails(steps)) return;
    steps = shrink(std::move(steps), [this](std::vector<Step>& shorter) { return fails(shorter); });
    failure_.message += " (seed " + std::to_string(seed_) +
                        (subject_.bounded ? ", capacity " + std::to_string(capacity_) : "") + ")";
    failure_.sequence = describe_steps(steps, subject_, capacity_);
    if (has_failed_at_end_)
      failure_.sequence.emplace_back(
          "// Then each block is checked and freed, and a large one is asked for.");
    throw RuleEnded(failure_);
  }

 private:
  bool fails(std::vector<Step>& steps) {
    std::vector<Step> taken;
    bool is_at_end = false;
    const check::Verdict verdict = verdict_of([&] {
      Trial trial(subject_, capacity_);
      {
        Model model(trial.memory());
        for (const Step& step : steps) {
          if (!model.take(step, &taken)) continue;
          trial.require_no_report();
          model.audit();
        }
        is_at_end = true;
        model.finish();
      }
      trial.require_no_report();
      trial.require_room_for(large_block_);
      trial.finish();
    });
    if (verdict.outcome != check::Outcome::failed) return false;
    failure_ = verdict;
    has_failed_at_end_ = is_at_end;
    steps = std::move(taken);
    return true;
  }

  const check::Subject& subject_;
  std::uint64_t seed_;
  std::size_t capacity_;
  std::size_t large_block_;
  check::Verdict failure_;
  bool has_failed_at_end_ = false;
};

void a_random_workload_loses_nothing(Trial& trial) {
  const check::Subject& subject = trial.subject();
  trial.drop_allocator();
  std::uint64_t seed = subject.seed;
  for (std::size_t done = 0; done < subject.steps; done += steps_in_a_round)
    Round(subject, seed++).run(std::min(steps_in_a_round, subject.steps - done));
}

}  // namespace

std::vector<Rule> workload_rules() { return {BERTH_RULE(a_random_workload_loses_nothing)}; }

}  // namespace berth::detail
