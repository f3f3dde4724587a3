#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <berth/observer.hpp>

#include "core/src/blocks/block.hpp"
#include "core/src/blocks/ledger.hpp"
#include "core/src/segments/segment_table.hpp"
#include "core/src/support/error_reporter.hpp"
#include "core/src/watching/user_words.hpp"

namespace berth::detail {

/// An allocator's observers. The caller holds the lock, which the `tell` members drop while they call them.
/// The caller may be a guest, before or after.
class Observers {
 public:
  using List = std::vector<std::shared_ptr<Observer>>;

  Observers(AllocatorLock& lock, const Ledger& ledger, const SegmentTable& segments, const UserWords& words,
            ErrorReporter& reporter) noexcept
      : lock_(lock), ledger_(ledger), segments_(segments), words_(words), reporter_(reporter) {}

  [[nodiscard]] bool is_empty() const noexcept { return list_ == nullptr; }
  [[nodiscard]] List list() const { return is_empty() ? List() : *list_; }
  /// Returns the old list, for the caller to drop once it has unlocked.
  [[nodiscard]] std::shared_ptr<const List> replace(List list);

  [[nodiscard]] BlockEvent describe(const Block& block, Stream stream = {}) noexcept;
  void tell(void (Observer::*member)(const BlockEvent&), const BlockEvent& event) noexcept;
  void tell_shortage(const OutOfMemory& failure) noexcept;

  // Moves are told once the rebalance is over: an observer that pinned or allocated in it would hang.

  void note_move(const Block& block, void* old_address, Stream stream) noexcept;
  void tell_moves() noexcept;

 private:
  template <class Call>
  void call_each(Call call) noexcept;

  AllocatorLock& lock_;
  const Ledger& ledger_;
  const SegmentTable& segments_;
  const UserWords& words_;
  ErrorReporter& reporter_;
  std::shared_ptr<const List> list_;  ///< Null if there are none.
  std::vector<BlockEvent> moves_;
  std::uint64_t sequence_ = 0;
};

}  // namespace berth::detail
