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

  void note_spill(std::size_t bytes) noexcept { spilled_bytes_ += bytes; }
  void note_fetch(std::size_t bytes) noexcept { fetched_bytes_ += bytes; }
  /// Sets it going, if a good part of what it has last prepared is used up.
  void wake(bool may_copy) noexcept;
  /// Whether it has this slice in hand just now, with the lock dropped.
  [[nodiscard]] bool is_working_on(const Slice& slice) const noexcept { return &slice == busy_; }
  void forget_parents_thread() noexcept { is_awake_ = is_sweeping_ = false; }

 private:
  [[nodiscard]] std::size_t bytes_ahead() const noexcept;
  [[nodiscard]] bool is_due(std::size_t bytes_since) const noexcept {
    return bytes_since >= bytes_ahead() / 4;
  }
  void run() noexcept;
  /// Calls `work(slice)` for each one that is still there when its turn comes.
  template <class Work>
  void for_each(const std::vector<Slices::Candidate>& candidates, Work work);
  /// Runs `work(copy)` unlocked. The copy is out of its slice meanwhile, and out of an operator's reach.
  template <class Work>
  auto with_copy_of(Slice& slice, Work work);
  void write_ahead(Slice& slice);
  void read_ahead(Slice& slice);

  PageKeeper& keeper_;
  Slices& slices_;
  PageSpiller& spiller_;
  AllocatorLock& lock_;
  FairLock& turn_;
  BlockTable& blocks_;
  const Slice* busy_ = nullptr;
  std::size_t spilled_bytes_ = 0;  ///< Since it last looked.
  std::size_t fetched_bytes_ = 0;
  bool may_copy_ = false;
  bool is_awake_ = false;
  bool is_sweeping_ = false;
  Alarm alarm_{[this] { run(); }};  ///< Last, so that it ends first.
};

}  // namespace berth::detail
