#include "core/internal/text.hpp"
#include "tests/support/helpers.hpp"
#include "tests/support/scripted_policy.hpp"

namespace berth::testing {
namespace {

class RegistryTest : public ::testing::Test {
 protected:
  RegistryTest() { add_builtins(registry); }

  [[nodiscard]] auto make(std::string_view backend, std::string_view policy) const {
    return registry.make_allocator(registry.make_backend(backend), policy);
  }

  Registry registry;
  Script script;
};

TEST_F(RegistryTest, OneNameResolvesToAFactoryForEachBackend) {
  Script on_sim;
  PolicyInfo special = ScriptedPolicy::info("mine", on_sim);
  special.backend_kind = "sim";
  registry.add_policy(ScriptedPolicy::info("mine", script));
  registry.add_policy(special);

  const Handle first = make("host", "mine")->make_handle(100);
  EXPECT_EQ(script.blocks.size(), 1U);
  EXPECT_EQ(on_sim.blocks.size(), 0U);
  const Handle second = make("sim", "mine")->make_handle(100);
  EXPECT_EQ(script.blocks.size(), 1U);
  EXPECT_EQ(on_sim.blocks.size(), 1U);
  EXPECT_THAT(
      detail::names_of(registry.policies(*make_backend("sim"))),
      ElementsAre("direct", "caching", "arena", "compacting", "paged", "tiered", "planned", "micro", "mine"));
}

TEST_F(RegistryTest, ARegisteredPolicyCanBeAddedAgainUnderAnotherName) {
  const PolicyInfo& original = registry.policy(*make_backend("sim"), "caching");
  PolicyInfo copy = original;
  copy.name = "twin";
  registry.add_policy(copy);
  EXPECT_EQ(registry.policy(*make_backend("sim"), "twin").options, original.options);
  EXPECT_EQ(make("sim", "twin:capacity=1MiB")->available(), 1_MiB);
}

TEST_F(RegistryTest, APolicyThatCannotWorkListsThoseThatCan) {
  PolicyInfo mapping = ScriptedPolicy::info("mapping", script);
  mapping.needs = {Feature::map};
  registry.add_policy(mapping);
  PolicyInfo for_sim = ScriptedPolicy::info("simulated", script);
  for_sim.backend_kind = "sim";
  registry.add_policy(for_sim);

  for (const auto& unusable :
       {std::pair("mapping", "needs a backend that can"), std::pair("simulated", "is for backend 'sim'")}) {
    const Failure failure = failure_of([&] { return make("host", unusable.first); });
    EXPECT_EQ(failure.code, ErrorCode::unsupported);
    EXPECT_THAT(failure.message,
                AllOf(HasSubstr(unusable.second),
                      HasSubstr("direct, caching, arena, compacting, paged, tiered, planned, micro.")));
  }
}

TEST_F(RegistryTest, MisspeltNamesGetASuggestion) {
  const Failure policy = failure_of([&] { return make("host", "compating"); });
  EXPECT_EQ(policy.code, ErrorCode::unknown_policy);
  EXPECT_THAT(policy.message, HasSubstr("Did you mean 'compacting'?"));
  const Failure backend = failure_of([&] { return make("hots", "direct"); });
  EXPECT_EQ(backend.code, ErrorCode::unknown_backend);
  EXPECT_THAT(backend.message, HasSubstr("Did you mean 'host'?"));
}

TEST_F(RegistryTest, BadEntriesAreRefused) {
  EXPECT_EQ(code_of([&] { registry.add_policy(ScriptedPolicy::info("arena", script)); }),
            ErrorCode::name_taken);
  EXPECT_EQ(code_of([&] { registry.add_backend(registry.backends().front()); }), ErrorCode::name_taken);
  EXPECT_EQ(code_of([&] { registry.add_policy(ScriptedPolicy::info("a:b", script)); }),
            ErrorCode::invalid_argument);
  EXPECT_EQ(code_of([&] { registry.add_policy({.name = "no-factory"}); }), ErrorCode::invalid_argument);

  PolicyInfo policy = ScriptedPolicy::info("mine", script);
  policy.options = {{.name = "capacity"}};
  EXPECT_EQ(code_of([&] { registry.add_policy(policy); }), ErrorCode::name_taken);
  policy.options = {{.name = "page", .type = OptionType::size, .default_value = "large"}};
  EXPECT_EQ(code_of([&] { registry.add_policy(policy); }), ErrorCode::invalid_spec);
  EXPECT_EQ(registry.policies(*make_backend("host")).size(), 8U);
}

TEST_F(RegistryTest, ACapacityIsCheckedAndAskedFor) {
  EXPECT_THAT(failure_of([&] { return make("host", "arena:mode=bump"); }).message,
              HasSubstr("'arena:mode=bump,capacity=1GiB'"));
  EXPECT_EQ(code_of([&] { return make("host", "caching:capacity=0"); }), ErrorCode::invalid_spec);
  EXPECT_EQ(code_of([&] { return make("sim:memory=1GiB", "arena:capacity=2GiB"); }),
            ErrorCode::out_of_memory);
  EXPECT_EQ(code_of([&] { return make("host", "compacting:capacity=15EiB"); }), ErrorCode::out_of_memory);
  EXPECT_EQ(code_of([&] { return registry.make_allocator(nullptr, "direct"); }), ErrorCode::invalid_argument);
}

}  // namespace
}  // namespace berth::testing
