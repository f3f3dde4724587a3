#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include <berth/allocator_interface.hpp>

#include "core/src/blocks/pools.hpp"

namespace berth::detail {

/// The open `PoolScope`s of all threads. While there is one, the fast paths are off, so those never ask which
/// thread they are on. The caller owns the lock, but a guest may `leave`.
class PoolScopes {
 public:
  PoolScopes(Device& device, Pools& pools) noexcept : device_(device), pools_(pools) {}

  /// Returns the number for `leave`.
  [[nodiscard]] std::uint64_t enter(NamedPool& pool);
  void leave(std::uint64_t number) noexcept;
  [[nodiscard]] bool is_empty() const noexcept { return scopes_.empty(); }
  [[nodiscard]] bool has_any_of(const NamedPool& pool) const noexcept {
    return std::ranges::find(scopes_, &pool, &Scope::pool) != scopes_.end();
  }
  /// The pool that a request on this thread goes to. It may be made now.
  [[nodiscard]] NamedPool& pool_for(const AllocateOptions& options);
  /// For a forked child, where the other threads do not exist.
  void forget_other_threads() noexcept;

 private:
  struct Scope {
    std::uint64_t number;
    std::uint64_t thread;
    NamedPool* pool;
  };

  void update_detour() noexcept { device_.set_detour(Device::Detour::pool_scopes, !scopes_.empty()); }

  Device& device_;
  Pools& pools_;
  std::vector<Scope> scopes_;  ///< Oldest first.
  std::uint64_t last_number_ = 0;
};

}  // namespace berth::detail
