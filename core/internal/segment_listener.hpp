#pragma once

#include <berth/placement.hpp>

namespace berth::detail {

/// Hears of each of the policy's segments while the allocator holds it, and of each part while that has
/// memory.
class SegmentListener {
 public:
  virtual void on_acquire(const Segment& segment) noexcept = 0;
  virtual void on_map(const Pages& part) noexcept = 0;
  virtual void on_unmap(const Pages& part) noexcept = 0;
  virtual void on_release(const Segment& segment) noexcept = 0;

 protected:
  ~SegmentListener() = default;
};

}  // namespace berth::detail
