#pragma once

#include <berth/placement.hpp>

namespace berth::detail {

/// Where tensors spill in place, it passes memory from the pages that lose it to those that need it. The
/// caller owns the lock, and these do slow work.
class PagePasser {
 public:
  /// For idle pages that are about to be unmapped.
  virtual void take_memory_of(const Pages& idle) noexcept = 0;
  /// For pages that have just been mapped, and still have the state from before.
  virtual void give_memory_to(const Pages& pages) noexcept = 0;

 protected:
  ~PagePasser() = default;
};

}  // namespace berth::detail
