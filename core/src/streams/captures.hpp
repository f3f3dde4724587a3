#pragma once

#include <set>
#include <vector>

#include "core/src/blocks/pools.hpp"

namespace berth::detail {

/// Knows whether a graph is being captured on the allocator's device.
///
/// A capture survives neither a wait for the whole device, nor a question about an event that was recorded in
/// it. So while there is one, all pages stay put, no segment goes back, and some frees wait for its end.
///
/// A runtime announces its captures. Any other shows when a request names its stream, and is taken to last as
/// long as a scope of that request's pool. The caller owns the lock, but a guest may ask the questions.
class Captures {
 public:
  Captures(AllocatorLock& lock, SegmentTable& segments, Pools& pools) noexcept
      : lock_(lock), segments_(segments), pools_(pools) {}

  [[nodiscard]] bool any() const noexcept { return !segments_.may_wait_for_device(); }

  void announce(bool begins) noexcept {
    assert(begins || announced_ != 0);
    announced_ += begins ? 1 : -1;
    update();
  }
  void begin_in(const NamedPool& pool) {
    seen_in_.insert(&pool);
    update();
  }
  /// Ends those that were seen in a pool which no longer `has_scope`.
  template <class Predicate>
  void end_unless(Predicate has_scope) noexcept {
    std::erase_if(seen_in_, [&](const NamedPool* pool) { return !has_scope(*pool); });
    update();
  }

  /// For a block that a second stream of the graph uses. No event can order its reuse within the graph.
  void note_use(const Block& block) {
    assert(any());
    used_.insert(block.id);
  }
  [[nodiscard]] bool has_used(const Block& block) const noexcept { return used_.contains(block.id); }

 private:
  void update() noexcept {
    const bool has_any = announced_ != 0 || !seen_in_.empty();
    if (has_any == any()) return;
    pools_.keep_all_pages(has_any);
    has_any ? segments_.returns().pause() : segments_.returns().resume();
    used_.clear();
    lock_.add_chore();  // For the frees that have waited.
  }

  AllocatorLock& lock_;
  SegmentTable& segments_;
  Pools& pools_;
  int announced_ = 0;
  std::set<const NamedPool*> seen_in_;
  std::set<BlockId> used_;
};

}  // namespace berth::detail
