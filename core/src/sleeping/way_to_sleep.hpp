#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include <berth/registry.hpp>

#include "core/internal/tier.hpp"
#include "core/src/blocks/pools.hpp"
#include "core/src/moving/claim.hpp"

namespace berth::detail {

/// The pools of one sleep or wake. They, and no others, are `is_changing`.
using ChangingPools = std::span<NamedPool* const>;

/// How a pool's bytes leave and return. Each call changes all its pools or, if it fails or throws, none.
///
/// The caller has the `Mover`'s turn and owns the lock, which copies drop. No freed block of the pools is
/// cached or waits for a stream.
class WayToSleep {
 public:
  /// `claims` are on all the live blocks, whose work has ended. With no `tiers`, they are to wake as zeros.
  /// Returns the memory that has gone back.
  virtual std::size_t put_away(ChangingPools pools, std::span<const Claim> claims, const Tiers& tiers) = 0;
  /// The memory that `bring_back` would take.
  [[nodiscard]] virtual std::size_t needed_bytes(ChangingPools pools) = 0;
  /// `needed` is what that has just said. Returns false if there is none to be had.
  [[nodiscard]] virtual bool bring_back(ChangingPools pools, std::size_t needed) = 0;

 protected:
  ~WayToSleep() = default;
};

/// The blocks of the changing pools that are live or being freed. It is slow work, so the live ones may be
/// fewer.
[[nodiscard]] std::vector<Block*> changing_blocks(AllocatorLock& lock, const BlockTable& blocks,
                                                  const Pools& pools);
/// With no `tiers`, the copy is of zeros. Throws `OutOfMemory` if none has room.
[[nodiscard]] std::unique_ptr<TierCopy> store_for_sleep(const Tiers& tiers, const DeviceBytes& bytes);

}  // namespace berth::detail
