#pragma once

#include <memory>
#include <vector>

#include "core/internal/lessor.hpp"
#include "policies/support/space.hpp"

namespace berth::detail {

/// A space of its own, inside blocks of another. It has its cache lines to itself.
class alignas(128) SpaceTenant final : public Tenant {
 public:
  explicit SpaceTenant(Space& whole) : whole_(whole), space_(whole.alignment(), unlimited) {
    whole.add_tenant(space_);
  }

  [[nodiscard]] std::optional<Placement> place(const Request& request) override {
    return space_.place(request);
  }
  void release(const Placement& placement) override { space_.release(Range::of(placement)); }

  [[nodiscard]] bool add_lease(const Placement& lease) override {
    if (!whole_.has_segment(lease.segment)) return false;
    space_.add_lease(Range::of(lease));
    return true;
  }
  [[nodiscard]] bool end_lease_if_idle(const Placement& lease) noexcept override {
    return space_.end_lease_if_idle(Range::of(lease));
  }
  void hand_over() noexcept override { whole_.take_over(space_); }

 private:
  Space& whole_;
  Space space_;
};

class SpaceTenants {
 public:
  [[nodiscard]] Tenant& add(Space& whole) {
    tenants_.reserve(tenants_.size() + 1);  // The whole space keeps a pointer to it.
    return *tenants_.emplace_back(std::make_unique<SpaceTenant>(whole));
  }

 private:
  std::vector<std::unique_ptr<SpaceTenant>> tenants_;
};

}  // namespace berth::detail
