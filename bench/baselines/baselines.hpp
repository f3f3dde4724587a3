#pragma once

#include <string_view>

#include <berth/registry.hpp>

namespace berth::bench {

/// The policy that others are measured against.
inline constexpr std::string_view reference_policy = "torch";
inline constexpr std::string_view expandable_policy = "torch-expandable";

/// `torch`: the placement rules of PyTorch's CUDA caching allocator at its default settings, to compare with.
/// It uses only the public `Policy` interface, as any user's policy does.
[[nodiscard]] PolicyInfo torch_policy();

/// `torch-expandable`: PyTorch's rules under `expandable_segments:True`. Each pool of each stream is a range
/// of addresses that grows by pages, of 2 MiB for small blocks and 20 MiB for large. Free pages are unmapped
/// only once memory has run out.
[[nodiscard]] PolicyInfo torch_expandable_policy();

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
