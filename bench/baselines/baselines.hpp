#pragma once

#include <string_view>

#include <berth/registry.hpp>

#include "bench/baselines/torch.hpp"
#include "bench/baselines/torch_expandable.hpp"

namespace berth::bench {

/// The policy that others are measured against.
inline constexpr std::string_view reference_policy = "torch";
inline constexpr std::string_view expandable_policy = "torch-expandable";

/// Registers the models of other allocators.
inline void add_baselines(Registry& registry) {
  registry.add_policy(torch_policy());
  registry.add_policy(torch_expandable_policy());
}

/// Whether a policy is there to be compared with, not to be recommended. `direct`, and its like over a
/// driver's pool, waste nothing only because they leave every placement, and its cost, to the backend.
[[nodiscard]] inline bool is_baseline(const PolicyInfo& policy) noexcept {
  return policy.name == reference_policy || policy.name == expandable_policy || policy.name == "direct" ||
         policy.uses_backend_pool;
}

}  // namespace berth::bench
