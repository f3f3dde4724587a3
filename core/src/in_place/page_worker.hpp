#pragma once

#include <cstddef>
#include <memory>

#include "core/internal/alarm.hpp"
#include "core/src/in_place/page_spiller.hpp"

namespace berth::detail {

/// Works on the timer's thread, once room has been short: it writes ahead the slices that will leave next,
/// reads ahead those that will be needed next, and sweeps.
///
/// Copying beside operators that keep every core busy only delays them. So it copies only while they leave a
/// core free, and otherwise just tells the disk what to read. A failure is left for an operator to meet.
class PageWorker {
 public:
  PageWorker(PageKeeper& keeper, Slices& slices, PageSpiller& spiller, AllocatorLock& lock, FairLock& turn,
             BlockTable& blocks)
      : keeper_(keeper), slices_(slices), spiller_(spiller), lock_(lock), turn_(turn), blocks_(blocks) {}

  // The caller owns the lock for these.

  void note_spill() noexcept { has_spilled_ = true; }
  void note_fetch() noexcept { has_fetched_ = true; }
  /// Sets it going, if there has been a spill or a fetch since it last looked.
  void wake(bool may_copy) noexcept;
  /// Whether it has this slice in hand just now, with the lock dropped.
  [[nodiscard]] bool is_working_on(const Slice& slice) const noexcept { return &slice == busy_; }
  void forget_parents_thread() noexcept { is_awake_ = false; }

 private:
  void run() noexcept;
  /// Calls `work(slice)` for each one that is still there when its turn comes, while that returns true.
  template <class Work>
  void for_each(const std::vector<Slices::Candidate>& candidates, Work work);
  /// Runs `work(copy)` unlocked. The copy is out of its slice meanwhile, and out of an operator's reach.
  template <class Work>
  auto with_copy_of(Slice& slice, Work work);
  [[nodiscard]] bool write_ahead(Slice& slice);
  [[nodiscard]] bool read_ahead(Slice& slice);

  PageKeeper& keeper_;
  Slices& slices_;
  PageSpiller& spiller_;
  AllocatorLock& lock_;
  FairLock& turn_;
  BlockTable& blocks_;
  const Slice* busy_ = nullptr;
  bool has_spilled_ = false;
  bool has_fetched_ = false;
  bool may_copy_ = false;
  bool is_awake_ = false;
  Alarm alarm_{[this] { run(); }};  ///< Last, so that it ends first.
};

}  // namespace berth::detail
