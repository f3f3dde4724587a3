#pragma once

#include <cstdint>

#include <berth/registry.hpp>

namespace berth::detail {

/// Places one thread's blocks inside *leases*, which are places that the whole policy has given. Its `place`
/// and `release` may run beside those of other tenants, but not beside any call of the whole policy.
class Tenant : public Policy {
 public:
  /// Returns false for a place that cannot be leased. Throws `std::bad_alloc`.
  [[nodiscard]] virtual bool add_lease(const Placement& lease) = 0;
  /// Forgets a lease if it holds no block, and returns whether it did. The core then releases it.
  [[nodiscard]] virtual bool end_lease_if_idle(const Placement& lease) noexcept = 0;
  /// Ends all leases. Their blocks and holes are the whole policy's from here on. O(leases).
  virtual void hand_over() noexcept = 0;
};

/// A policy of Berth's own that can have tenants.
class Lessor {
 public:
  /// Null for any other policy, and for one behind a guard.
  [[nodiscard]] static Lessor* of(Policy& policy) noexcept { return dynamic_cast<Lessor*>(&policy); }

  /// The core reads these options of such a policy.
  [[nodiscard]] static OptionInfo thread_heaps_option() {
    return {
        .name = "thread_heaps",
        .type = OptionType::flag,
        .default_value = "on",
        .help = "give threads that crowd the lock heaps of their own, which are faster and take more memory"};
  }
  [[nodiscard]] static OptionInfo peak_slack_option() {
    return {.name = "peak_slack",
            .type = OptionType::size,
            .default_value = "0",
            .help = "how far the peak of live bytes may be missed while threads crowd, for their speed"};
  }

  /// It lasts as long as the policy. There may be 255.
  [[nodiscard]] virtual Tenant& add_tenant() = 0;
  [[nodiscard]] virtual std::size_t least_lease() const noexcept { return 0; }

 protected:
  ~Lessor() = default;
};

}  // namespace berth::detail
