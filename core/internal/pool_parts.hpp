#pragma once

#include <functional>
#include <memory>

#include <berth/registry.hpp>

namespace berth::detail {

/// What named pools need of the built-in policies and tiers, which the core may not name.
struct PoolParts {
  /// A named pool's policy, beside a default pool with this spec. With pages it is a `PagedPlacer`.
  std::unique_ptr<Policy> (*make_policy)(const Spec& main, const BackendTraits&, SegmentSource&);
  Tiers (*make_tiers)(const SleepOptions&, Backend& device, const Registry&);
};

struct RegistryAccess {
  /// The allocators that it makes from here on can have named pools. `parts` lasts for good.
  static void set_pool_parts(Registry& registry, const PoolParts& parts) noexcept;
  [[nodiscard]] static const PoolParts* pool_parts(const Registry& registry) noexcept;

  /// Gives a registry with the same entries, or an empty one once that one has ended.
  using Link = std::function<std::unique_ptr<const Registry>()>;
  [[nodiscard]] static Link link_to(const Registry& registry);
};

}  // namespace berth::detail
