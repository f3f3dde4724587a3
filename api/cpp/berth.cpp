#include <atomic>
#include <sstream>

#include <berth/berth.hpp>

#include "api/abi/plugin_loader.hpp"
#include "api/cpp/environment.hpp"
#include "api/cpp/plan_file.hpp"
#include "api/cpp/tiers.hpp"
#include "backends/cuda/cuda.hpp"
#include "backends/host/host.hpp"
#include "backends/opencl/opencl.hpp"
#include "backends/sim/sim.hpp"
#include "core/internal/pool_parts.hpp"
#include "core/internal/reentry_guard.hpp"
#include "policies/arena/arena.hpp"
#include "policies/caching/caching.hpp"
#include "policies/compacting/compacting.hpp"
#include "policies/direct/direct.hpp"
#include "policies/micro/micro_policy.hpp"
#include "policies/paged/paged.hpp"
#include "policies/planned/planned.hpp"
#include "policies/tiered/tiered.hpp"

namespace berth {

namespace {

/// It is put together here, since a policy names no backend.
PolicyInfo cuda_async_policy() {
  PolicyInfo policy = detail::direct_policy();
  policy.name = "cuda-async";
  policy.summary = "direct over the driver's own stream-ordered pool, as cudaMallocAsync is";
  policy.backend_kind = "cuda";
  policy.uses_backend_pool = true;
  return policy;
}

std::unique_ptr<Policy> make_named_pools_policy(const Spec& main, const BackendTraits& backend,
                                                SegmentSource& source) {
  const PolicyInfo policy = backend.has(Feature::remap) ? detail::paged_policy() : detail::caching_policy();
  Spec spec{policy.name, {}};
  if (const std::string* const page = main.name == policy.name ? main.find("page") : nullptr)
    spec.set("page", *page);
  return policy.make(Options(spec, policy.options), source);
}

constexpr detail::PoolParts pool_parts{make_named_pools_policy, detail::tiers_for_sleep};

/// Threads may do this at once, since loading a file twice does no harm. A plugin whose own start-up asks for
/// the registry gets it as it is.
void load_listed_plugins_once(Registry& registry) {
  static std::atomic<bool> is_done{false};
  if (is_done) return;
  const detail::ReentryGuard guard(&registry);
  if (guard.is_nested()) return;
  detail::load_listed_plugins(registry);
  is_done = true;
}

}  // namespace

void detail::load_listed_plugins(Registry& registry) {
  std::istringstream paths(environment("BERTH_PLUGINS"));
  for (std::string path; std::getline(paths, path, ':');) {
    if (!path.empty()) blame_variable("BERTH_PLUGINS", [&] { load_plugin(path, registry); });
  }
}

std::string_view version() noexcept { return BERTH_VERSION; }

void add_builtins(Registry& registry) {
  registry.add_backend(detail::host_backend());
  registry.add_backend(detail::cuda_backend());
  registry.add_backend(detail::opencl_backend());
  registry.add_backend(detail::sim_backend());
  registry.add_policy(detail::direct_policy());
  registry.add_policy(detail::caching_policy());
  registry.add_policy(detail::arena_policy());
  registry.add_policy(detail::compacting_policy());
  registry.add_policy(detail::paged_policy());
  registry.add_policy(detail::tiered_policy(detail::tiers_from_options));
  registry.add_policy(detail::planned_policy(detail::read_plan_file));
  registry.add_policy(cuda_async_policy());
  registry.add_policy(detail::micro_policy("host"));
  registry.add_policy(detail::micro_policy("sim"));
  detail::RegistryAccess::set_pool_parts(registry, pool_parts);
}

Registry& default_registry() {
  // Never destroyed, so that it can be used from any static destructor.
  static Registry* const registry = [] {
    auto fresh = std::make_unique<Registry>();
    add_builtins(*fresh);
    return fresh.release();
  }();
  load_listed_plugins_once(*registry);
  return *registry;
}

void load_plugin(const std::string& path, Registry& registry) { detail::load_plugin_file(registry, path); }

std::shared_ptr<Backend> make_backend(std::string_view spec) { return default_registry().make_backend(spec); }

std::shared_ptr<AllocatorInterface> make_allocator(std::shared_ptr<Backend> backend,
                                                   std::string_view policy_spec) {
  return default_registry().make_allocator(std::move(backend), policy_spec);
}

std::shared_ptr<AllocatorInterface> make_allocator(std::string_view backend_spec,
                                                   std::string_view policy_spec) {
  return make_allocator(make_backend(backend_spec), policy_spec);
}

}  // namespace berth
