#pragma once

#include <string_view>

#include <berth/registry.hpp>

#include "bench/baselines/torch.hpp"

namespace berth::bench {

/// The policy that others are measured against.
inline constexpr std::string_view reference_policy = "torch";

/// Registers the models of other allocators.
inline void add_baselines(Registry& registry) { registry.add_policy(torch_policy()); }

/// Whether a policy is there to be compared with, not to be recommended. `direct` wastes nothing only
/// because it leaves every placement, and its cost, to the backend.
[[nodiscard]] inline bool is_baseline(std::string_view policy) noexcept {
  return policy == reference_policy || policy == "direct";
}

}  // namespace berth::bench
