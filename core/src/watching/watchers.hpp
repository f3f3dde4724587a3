#pragma once

#include <memory>
#include <optional>

#include "core/src/watching/checker.hpp"
#include "core/src/watching/observers.hpp"
#include "core/src/watching/recorder.hpp"

namespace berth::detail {

/// The three that watch an allocator, and the user's words, which must see each free. Each does nothing until
/// it is started, and while any is on, the fast paths are off. The caller holds the lock.
class Watchers {
 public:
  Watchers(AllocatorLock& lock, Device& device, SegmentTable& segments, const BlockTable& blocks,
           const Pools& pools, BlockUses& uses, ErrorReporter& reporter) noexcept
      : lock_(lock),
        device_(device),
        reporter_(reporter),
        observers_(lock, blocks.ledger(), segments, words_, reporter),
        recorder_(lock, blocks, pools, reporter),
        checker_(device, segments, uses, reporter) {}

  [[nodiscard]] bool has_any() const noexcept { return has_any_; }
  [[nodiscard]] Observers& observers() noexcept { return observers_; }
  [[nodiscard]] Recorder& recorder() noexcept { return recorder_; }
  [[nodiscard]] Checker& checker() noexcept { return checker_; }
  [[nodiscard]] const UserWords& words() const noexcept { return words_; }

  /// A guest may set any word but the allocator's first. Throws `std::bad_alloc`, unless the word is 0.
  void set_word(const Block& block, std::uintptr_t word) {
    if (word == 0) return words_.clear(block);
    const bool is_first = !words_.is_in_use();
    words_.set(block, word);
    if (is_first) update();
  }
  /// Tells the observers of a free, and forgets the block's word.
  void tell_free(const Block& block) noexcept {
    const BlockEvent event = observers_.describe(block);
    words_.clear(block);
    observers_.tell(&Observer::on_free, event);
  }

  /// Call it whenever one of them has been started or stopped.
  void update() noexcept {
    has_any_ = checker_.is_on() || recorder_.is_started() || !observers_.is_empty() || words_.is_in_use();
    device_.set_detour(Device::Detour::watchers, has_any_);
  }

  /// Adds an observer, or removes it. Call it unlocked.
  void set_observing(const std::shared_ptr<Observer>& observer, bool is_observing) {
    std::shared_ptr<const Observers::List> old;  // Declared first, so that it ends unlocked.
    const Lock lock(lock_);
    Observers::List list = observers_.list();
    std::erase(list, observer);
    if (is_observing) list.push_back(observer);
    old = observers_.replace(std::move(list));
    update();
  }

  /// Ends a call: does the chores, and tells of the moves and the errors that had to wait. That may drop the
  /// lock, and the caller may then be a guest.
  void tell_what_is_left() noexcept {
    if (lock_.has_chores()) lock_.catch_up();
    if (has_any_) observers_.tell_moves();
    if (reporter_.has_deferred()) reporter_.report_deferred();
  }

 private:
  bool has_any_ = false;
  AllocatorLock& lock_;
  Device& device_;
  ErrorReporter& reporter_;
  UserWords words_;
  Observers observers_;
  Recorder recorder_;
  Checker checker_;
};

}  // namespace berth::detail
