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
/// Each round is followed by a shorter one with pools. It has fewer blocks, since one pin keeps a pool awake.
constexpr std::size_t share_with_pools = 4;
constexpr std::size_t slots_with_pools = 16;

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
void run_round(const check::Subject& subject, Mix mix, std::uint64_t seed, std::size_t count) {
  const std::size_t capacity = capacity_for(subject, seed);
  const std::size_t large_block = Trial(subject, capacity).largest_fresh_block();
  require(large_block != 0 || Spec::parse(subject.policy).find("capacity") == nullptr,
          "no block of an eighth of the spec's capacity fits");
  check::Verdict failure;
  const Attempt fails = [&](std::vector<Step>& steps) {
    std::vector<Step> taken;
    bool is_at_end = false;
    const check::Verdict verdict = verdict_of([&] {
      Trial trial(subject, capacity);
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
      trial.require_room_for(large_block);
      trial.finish();
    });
    if (verdict.outcome != check::Outcome::failed) return false;
    failure = verdict;
    if (is_at_end)
      failure.sequence = {"// Then each block is checked and freed, and a large one is asked for."};
    steps = std::move(taken);
    return true;
  };
  std::vector<Step> steps = generate_steps(seed, count, capacity / largest_blocks_in_capacity,
                                           mix == Mix::plain ? Step::slots : slots_with_pools, mix);
  if (!fails(steps)) return;
  steps = shrink(std::move(steps), fails);
  fail_with_steps(failure, steps, subject, seed, capacity);
}

void a_random_workload_loses_nothing(Trial& trial) {
  const check::Subject& subject = trial.subject();
  trial.drop_allocator();
  std::uint64_t seed = subject.seed;
  for (std::size_t done = 0; done < subject.steps; done += steps_in_a_round, ++seed) {
    const std::size_t count = std::min(steps_in_a_round, subject.steps - done);
    run_round(subject, Mix::plain, seed, count);
    run_round(subject, Mix::with_pools, seed, count / share_with_pools);
  }
}

}  // namespace

std::vector<Rule> workload_rules() { return {BERTH_RULE(a_random_workload_loses_nothing)}; }

}  // namespace berth::detail
