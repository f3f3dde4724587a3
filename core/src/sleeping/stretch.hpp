#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "core/src/sleeping/way_to_sleep.hpp"

// The saved bytes of blocks that keep their addresses. These need no lock, since the blocks are claimed.

namespace berth::detail {

/// One block, or a row of those on one page with the gaps between them. It goes with the last of its blocks.
struct Stretch {
  Location start;
  std::size_t size = 0;
  bool is_saved = false;
  std::vector<std::unique_ptr<TierCopy>> parts{};
};
using Stretches = std::map<BlockId, std::shared_ptr<Stretch>>;

/// With a `page` of 0, each block is a stretch of its own. The copies may only be enqueued on the default
/// stream.
[[nodiscard]] Stretches save_stretches(Backend& backend, std::span<const Claim> claims, std::size_t page,
                                       const Tiers& tiers);
/// Saves what the claimed blocks leave of these runs.
[[nodiscard]] std::vector<Stretch> save_gaps(Backend& backend, std::span<const Claim> claims,
                                             std::span<const Stretch> runs, const Tiers& tiers);
/// The list may have a stretch several times.
void load_stretches(Backend& backend, std::vector<Stretch*> stretches);

}  // namespace berth::detail
