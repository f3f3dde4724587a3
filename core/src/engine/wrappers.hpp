#pragma once

#include <algorithm>
#include <cassert>
#include <memory>
#include <utility>
#include <vector>

#include <berth/allocator_interface.hpp>

namespace berth::detail {

/// Keeps each wrapper alive while blocks are bound through it, so that a block needs no `shared_ptr`. The
/// caller holds the lock.
class Wrappers {
 public:
  using Wrapper = std::shared_ptr<AllocatorInterface>;

  /// Has room for a few, since some allocators promise to make no heap call.
  Wrappers() { holds_.reserve(4); }

  /// Throws `std::bad_alloc`.
  void add_block(const Wrapper& wrapper) {
    auto hold = find(*wrapper);
    if (hold == holds_.end() || hold->wrapper != wrapper) hold = holds_.insert(hold, {wrapper, 0});
    ++hold->blocks;
  }
  /// The result may be the last that owns the wrapper, and must end unlocked.
  [[nodiscard]] Wrapper remove_block(const AllocatorInterface& wrapper) noexcept {
    const auto hold = find(wrapper);
    assert(hold != holds_.end() && hold->wrapper.get() == &wrapper);
    Wrapper kept = hold->wrapper;
    if (--hold->blocks == 0) holds_.erase(hold);
    return kept;
  }

 private:
  struct Hold {
    Wrapper wrapper;
    std::size_t blocks;
  };

  [[nodiscard]] std::vector<Hold>::iterator find(const AllocatorInterface& wrapper) noexcept {
    return std::ranges::lower_bound(holds_, &wrapper, {}, [](const Hold& hold) -> const AllocatorInterface* {
      return hold.wrapper.get();
    });
  }

  std::vector<Hold> holds_;  ///< By address.
};

}  // namespace berth::detail
