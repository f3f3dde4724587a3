#include <berth/check_gtest.hpp>

#include "bench/baselines/baselines.hpp"
#include "tests/conformance/grounds.hpp"
#include "tests/support/helpers.hpp"
#include "tests/support/test_device.hpp"

// The rules in api/check, for every registered policy on every kind of memory.

namespace berth::testing {
namespace {

std::size_t fault_rounds_for(const std::string& name, const PolicyInfo& policy, const Ground& ground) {
  // Other options of a policy share most of its code, so they meet faults only in a long run.
  if (name != policy.name) return effort() > 1 && ground.name == "host" ? 1 : 0;
  if (!ground.is_main) return effort();
  return meets_faults(policy, ground) ? with_effort(check::Subject().fault_rounds) : 0;
}

void add_tests_of(const PolicyInfo& policy, const Ground& ground) {
  const auto add = [&](const std::string& name, check::Subject subject) {
    subject.make_backend = ground.make;
    subject.registry = registry_of_all();
    const bool is_variant = name != policy.name || !ground.is_main;
    if (is_variant && effort() == 0) return;
    subject.fault_rounds = fault_rounds_for(name, policy, ground);
    subject.steps /= is_variant ? 3 : 1;
    check::add_tests(identifier(name) + "_on_" + ground.name, subject);
  };
  add(policy.name, {.policy = policy.name, .guarded = false});
  if (!ground.is_main && policy.moves_blocks) return;  // Those take longest.
  for (const std::string spec :
       {"caching:step=3KiB,max_cached=4MiB", "arena:mode=bump", "arena:max_blocks=2000",
        "compacting:auto_rebalance=off", "paged:page=64KiB", "tiered:tiers=lz4@1MiB+host@3MiB+file",
        "tiered:tiers=pinned@2MiB", "tiered:pages=on"}) {
    const bool needs_small_pages = spec.starts_with("paged") && ground.name.starts_with("cuda");
    if (spec.starts_with(policy.name) && !needs_small_pages) add(spec, {.policy = spec, .guarded = false});
  }
  if (!ground.is_main) return;
  add(policy.name + "_guarded", {.policy = policy.name, .seed = 3});
  if (!bench::is_baseline(policy))
    add(policy.name + "_checked", {.policy = policy.name + ":check=on", .seed = 5});
  if (!policy.needs_capacity)
    add(policy.name + "_unbounded", {.policy = policy.name, .guarded = false, .bounded = false});
}

const bool are_added = [] {
  for (const Ground& ground : grounds()) {
    for (const PolicyInfo& policy : policies_on(ground)) add_tests_of(policy, ground);
  }
  return true;
}();

TEST(Drivers, ThoseThatAreHereGiveEveryKindOfMemory) {
  for (const Ground& ground : grounds()) {
    const Failure failure = failure_of(ground.make);
    EXPECT_TRUE(!failure.code || failure.code == ErrorCode::unavailable)
        << ground.name << ": " << failure.message;
  }
}

TEST(Drivers, OpenClIsHere) { BERTH_SKIP_WITHOUT("opencl"); }
TEST(Drivers, CudaIsHere) { BERTH_SKIP_WITHOUT("cuda"); }

}  // namespace

}  // namespace berth::testing
