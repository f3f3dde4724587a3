#pragma once

#include <boost/intrusive/list_hook.hpp>

#include "core/src/engine/store.hpp"

namespace berth::detail {

/// While it lives, a `fork` waits until `store` is at rest, so the child gets it whole and unlocked.
/// If the backend does not survive a fork, the child's copy is marked as forked.
class ForkGuard : public boost::intrusive::list_base_hook<> {
 public:
  explicit ForkGuard(Store& store);
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();

  /// Does nothing after the first call. Throws `std::bad_alloc`.
  static void install_handlers();

 private:
  static void before_fork() noexcept;
  static void in_parent() noexcept;
  static void in_child() noexcept;

  Store& store_;
};

}  // namespace berth::detail
