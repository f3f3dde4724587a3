#include "tests/conformance/conformance.hpp"

#include <cstdlib>

#include "bench/baselines/baselines.hpp"
#include "tests/support/fake_device.hpp"

namespace berth::testing {
namespace {

std::unique_ptr<Registry> make_registry() {
  auto registry = std::make_unique<Registry>();
  add_builtins(*registry);
  bench::add_baselines(*registry);
  return registry;
}

std::shared_ptr<Backend> make_region() {
  // Off by a few bytes, as a caller's buffer may be.
  constexpr std::size_t bytes = 80_MiB;
  auto* const buffer = static_cast<std::byte*>(std::malloc(bytes));
  return make_backend(Region{buffer + 3, bytes - 3, [buffer](void*) { std::free(buffer); }});
}

std::vector<Subject> subjects() {
  const std::vector<std::pair<std::string, std::function<std::shared_ptr<Backend>()>>> backends{
      {"host", [] { return make_backend("host"); }},
      {"sim", [] { return make_backend("sim"); }},
      {"region", make_region},
      {"functions", [] { return make_backend(std::malloc, std::free); }},
      {"device", [] { return std::make_shared<FakeDevice>(); }},
      {"device_in_pieces", [] { return std::make_shared<FakeDevice>(24_MiB); }},
  };
  const std::vector<std::pair<std::string, std::string>> variants{
      {"caching_stepped", "caching:step=3KiB,max_cached=4MiB"},
      {"arena_bump", "arena:mode=bump"},
      {"arena_max_blocks", "arena:max_blocks=2000"},
      {"compacting_manual", "compacting:auto_rebalance=off"},
  };
  std::vector<Subject> all;
  for (const auto& [backend, make] : backends) {
    const std::string suffix = "_on_" + backend;
    for (const PolicyInfo& policy : make_registry()->policies(*make())) {
      all.push_back({policy.name + suffix, make, policy.name});
      if (backend != "host" && backend != "device") continue;
      all.push_back({policy.name + "_checked" + suffix, make, policy.name, true, true});
      if (!policy.needs_capacity)
        all.push_back({policy.name + "_unbounded" + suffix, make, policy.name, false});
    }
    for (const auto& [name, spec] : variants) all.push_back({name + suffix, make, spec});
  }
  return all;
}

}  // namespace

std::shared_ptr<AllocatorInterface> Conformance::make() {
  const Subject& subject = GetParam();
  const std::shared_ptr<Backend> backend = subject.make_backend();
  const std::unique_ptr<Registry> registry = make_registry();
  Spec spec = Spec::parse(subject.policy);
  if (subject.has_capacity) spec.set("capacity", std::to_string(capacity));
  if (subject.is_checked) {
    PolicyInfo checked = registry->policy(*backend, spec.name);
    std::erase_if(checked.options, [](const OptionInfo& option) { return option.name == "capacity"; });
    checked.name = spec.name += "-checked";
    checked.trusted = false;
    registry->add_policy(checked);
  }
  return registry->make_allocator(backend, to_string(spec));
}

void Conformance::TearDown() {
  if (memory != nullptr) {
    EXPECT_EQ(memory->stats().live_blocks, 0U);
    EXPECT_EQ(memory->stats().live_bytes, 0U);
  }
  memory.reset();
  EXPECT_THAT(errors.take(), IsEmpty());
}

std::vector<void*> Conformance::exhaust(std::size_t bytes) const {
  std::vector<void*> blocks;
  while (void* const block = memory->try_allocate(bytes)) blocks.push_back(block);
  return blocks;
}

void Conformance::deallocate_all(const std::vector<void*>& blocks) const {
  for (void* block : blocks) memory->deallocate(block);
}

INSTANTIATE_TEST_SUITE_P(All, Conformance, ::testing::ValuesIn(subjects()),
                         [](const auto& subject) { return subject.param.name; });

}  // namespace berth::testing
