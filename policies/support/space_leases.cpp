#include "policies/support/space.hpp"

// The members of Space that let one space stand inside blocks of another.

namespace berth::detail {

void Space::add_tenant(Space& tenant) {
  assert(tenants_.size() < UINT8_MAX);
  tenants_.push_back(&tenant);
  tenant.ranges_.set_home(static_cast<std::uint8_t>(tenants_.size()));
}

std::size_t Space::range_count() const noexcept {
  std::size_t count = ranges_.in_use();
  for (const Space* const tenant : tenants_) count += tenant->ranges_.in_use();
  return count;
}

void Space::add_lease(Range& lease) {
  ranges_.reserve(3);
  Range& opening = link(last_wall_, Range::Kind::wall, lease.segment, lease.offset, 0);
  holes_.insert(link(last_wall_, Range::Kind::hole, lease.segment, lease.offset, lease.size));
  Range& closing = link(last_wall_, Range::Kind::wall, lease.segment, lease.end(), 0);
  opening.lease = closing.lease = &lease;
  opening.birth = closing.birth = 0;
  lease.kind = Range::Kind::lease;
  lease.opening = &opening;
  lease.closing = &closing;
  total_bytes_ += lease.size;
}

bool Space::end_lease_if_idle(Range& lease) noexcept {
  Range& wall = *lease.opening;
  if (wall.after().kind != Range::Kind::hole || wall.after().size != lease.size) return false;
  remove_idle(wall);
  unlink(*lease.closing);
  lease.kind = Range::Kind::block;
  return true;
}

void Space::take_over(Space& tenant) noexcept {
  holes_.take_all_of(tenant.holes_);
  used_bytes_ -= tenant.free_bytes();
  tenant.used_bytes_ = tenant.total_bytes_ = 0;
  while (&tenant.last_wall_.after() != &tenant.last_wall_) {
    Range& lease = *tenant.last_wall_.after().lease;
    Range& lowest = lease.opening->after();
    Range& highest = lease.closing->before();
    Range::join(tenant.last_wall_, lease.closing->after());
    tenant.ranges_.put_back(*lease.opening);
    tenant.ranges_.put_back(*lease.closing);
    Range::join(highest, lease.after());
    Range::join(lease, lowest);
    unlink(lease);
    join_holes_at(highest.after());
    join_holes_at(lowest);
  }
}

void Space::join_holes_at(Range& second) noexcept {
  if (second.kind != Range::Kind::hole || second.before().kind != Range::Kind::hole) return;
  Range& first = second.before();
  holes_.erase(second);
  holes_.set_size(first, first.size + second.size);
  unlink(second);
}

}  // namespace berth::detail
