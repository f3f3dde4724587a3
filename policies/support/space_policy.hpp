#pragma once

#include <berth/policy.hpp>

#include "policies/support/space_tenant.hpp"

namespace berth::detail {

/// The members that every policy over one `Space` has in common.
class SpacePolicy : public Policy, public Lessor {
 public:
  [[nodiscard]] PolicyTraits traits() const override { return {.cache_up_to = unlimited}; }
  [[nodiscard]] std::optional<Placement> place(const Request& request) override {
    return space_.place(request);
  }
  void release(const Placement& placement) override { space_.release(Range::of(placement)); }
  [[nodiscard]] std::optional<Placement> resize(const Placement& placement, std::size_t size) override {
    return space_.resize(Range::of(placement), size);
  }
  [[nodiscard]] std::optional<std::size_t> largest_free(const BlockView& blocks) const final {
    return space_.largest_free(blocks);
  }
  void verify(std::span<const Placement> held) const final { space_.verify(held); }
  [[nodiscard]] Tenant& add_tenant() final { return tenants_.add(space_); }

 protected:
  explicit SpacePolicy(const SegmentSource& source) : space_(source) {}

  [[nodiscard]] Space& space() noexcept { return space_; }

 private:
  Space space_;
  SpaceTenants tenants_;
};

}  // namespace berth::detail
