#pragma once

#include "core/internal/spin_lock.hpp"

// What keeps the few process-wide tables whole across a `fork`.

namespace berth::detail {

/// For short sections that take no other lock and run no one else's code.
[[nodiscard]] SpinLock& process_lock();

/// Makes a `fork` on another thread wait, for work that is too long to do under the lock.
class ForkDelay {
 public:
  ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
  ~ForkDelay();
};

}  // namespace berth::detail
