#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "core/internal/paged_placer.hpp"
#include "core/src/freeing/reclaimer.hpp"
#include "core/src/in_place/slices.hpp"

namespace berth::detail {

/// Sends slices away and brings them back, and keeps the pages and the figures in step. To the policy, a page
/// that is away is one that it has not mapped, so the capacity and the reuse of idle pages work as ever.
///
/// The caller owns the lock. For all but `forget` and `map_file` it also has the `Mover`'s turn.
class PageSpiller final : public PagePasser {
 public:
  PageSpiller(PageKeeper& keeper, const RuntimeThreads& threads, Slices& slices, AllocatorLock& lock,
              SegmentTable& segments, Ledger& ledger, Pool& pool, Reclaimer& reclaimer) noexcept
      : keeper_(keeper),
        threads_(threads),
        slices_(slices),
        lock_(lock),
        segments_(segments),
        ledger_(ledger),
        pool_(pool),
        placer_(*PagedPlacer::of(pool.policy())),
        reclaimer_(reclaimer) {}

  /// Sends as many pages away as a request of `bytes` lacks, and at least one. Returns whether any has gone.
  [[nodiscard]] bool make_room(std::size_t bytes);
  /// Returns whether any has gone.
  bool send_away(std::span<const Slices::Candidate> pages);
  /// Why the latest try could not send a page away.
  [[nodiscard]] const std::optional<OutOfMemory>& refusal() const noexcept { return refusal_; }

  /// Returns false if there is no room for all of them. An operation must hold them.
  [[nodiscard]] bool bring_back(std::span<Slice* const> slices);
  /// Counts a slice's page as having memory, if there is room with no spill.
  [[nodiscard]] bool open_page_of(const Slice& slice);

  void take_memory_of(const Pages& idle) noexcept override;
  void give_memory_to(const Pages& pages) noexcept override;
  /// Call it before the lock is dropped, after any of the above.
  void drop_spares() noexcept;

  /// Looks for the uses that no operator has told of, and takes back the memory that they have cost. What was
  /// written can go again only while no other thread `may_be_writing`.
  void sweep(bool may_be_writing) noexcept;

  /// For a new block, whose pages need not have memory.
  void map_file(const std::string& path, Slices::Range slices);
  /// Before their block is freed.
  void forget(Slices::Range slices) noexcept;

 private:
  using Touch = PageKeeper::Touch;

  /// Calls `work(slice)` for each as slow work, and then `note(slice, result)` for each that has succeeded.
  /// After that it throws the first failure.
  template <class Work, class Note>
  void transfer(std::span<Slice* const> slices, Work work, Note note, bool may_share_work = true);
  [[nodiscard]] bool try_send_away(std::span<const Slices::Candidate> pages);
  [[nodiscard]] bool drop_copies_of_present_slices() noexcept;
  [[nodiscard]] PageKeeper::Bytes bytes_of(const Pages& pages) const noexcept {
    return {segments_.address_of({0, pages.offset, pages.segment}), pages.size};
  }
  void put_page_away(const Pages& page);
  void note_gone(Slice& slice) noexcept;
  void note_here(Slice& slice) noexcept;
  void count_touch(Slice& slice, Touch touch) noexcept;

  PageKeeper& keeper_;
  RuntimeThreads threads_;
  Slices& slices_;
  AllocatorLock& lock_;
  SegmentTable& segments_;
  Ledger& ledger_;
  Pool& pool_;
  PagedPlacer& placer_;
  Reclaimer& reclaimer_;
  std::optional<OutOfMemory> refusal_;
};

}  // namespace berth::detail
