#pragma once

#include <chrono>
#include <memory>
#include <span>

#include "core/internal/tensor_access.hpp"
#include "core/src/in_place/page_worker.hpp"

namespace berth::detail {

/// Spilling in place: a runtime's tensors leave the host's memory page by page, and keep their addresses.
///
/// The runtime tells of each operator's arguments, which come back before it runs. A use that it does not
/// tell of reaches the file through a mapping, so a slice may leave at any time. It may come back only while
/// nothing is writing that mapping.
///
/// The caller owns the lock, which these may drop.
class InPlace {
 public:
  InPlace(std::unique_ptr<PageKeeper> keeper, const RuntimeThreads& threads, AllocatorLock& lock,
          FairLock& turn, SegmentTable& segments, BlockTable& blocks, Pool& pool, Reclaimer& reclaimer)
      : keeper_(std::move(keeper)),
        is_alone_(threads.is_alone),
        largest_small_(PagedPlacer::of(pool.policy())->largest_small()),
        has_bytes_(segments.traits().holds_bytes),
        lock_(lock),
        turn_(turn),
        blocks_(blocks),
        slices_(segments, blocks, PagedPlacer::of(pool.policy())->page()),
        spiller_(*keeper_, threads, slices_, lock, segments, blocks.ledger(), pool, reclaimer),
        worker_(*keeper_, slices_, spiller_, lock, turn, blocks) {
    segments.set_passer(&spiller_);
  }

  /// The policy keeps smaller blocks on pages apart, which they would share with too many others.
  [[nodiscard]] bool takes(std::size_t bytes) const noexcept {
    return bytes >= least_spillable_bytes && bytes > largest_small_;
  }
  [[nodiscard]] std::size_t page() const noexcept { return slices_.page(); }

  /// For a new raw block of the main pool, on whole pages of the system.
  void add(const Block& block, Operation* running);
  /// The same for one on whole pages of its own, which are away.
  void add_file(const Block& block, const std::string& path);
  /// Before any raw block is freed.
  void forget(const Block& block, Operation* running) noexcept;

  /// See `use_tensors` and `end_operation`.
  void use(Operation& operation, std::span<const TensorUse> uses);
  void end(const Operation& operation);
  /// For an operation that has found no room for `more_bytes`. If it is itself the cause, this lets its
  /// arguments leave and returns true, or throws if it cannot run on.
  [[nodiscard]] bool run_on_too_large(Operation& operation, std::size_t more_bytes);
  /// The block that has this byte, or null.
  [[nodiscard]] const Block* block_at(const void* byte) noexcept;

  /// See `PageSpiller::make_room`. The caller has the turn.
  [[nodiscard]] bool make_room(std::size_t bytes);
  /// After each `make_room`, once the room has been used.
  void drop_spares() noexcept { spiller_.drop_spares(); }
  /// What to tell the user of a request that has failed.
  [[nodiscard]] std::string advice(std::size_t bytes) const;
  void after_fork_in_child() noexcept;

 private:
  void hold(Operation& operation, Slices::Range slices, bool is_a_use);
  [[nodiscard]] std::vector<Slice*> wanted_by(std::span<const TensorUse> uses);
  [[nodiscard]] bool fetch(const Operation& operation, std::span<const TensorUse> uses);
  [[nodiscard]] std::size_t capacity_for(std::size_t bytes, std::size_t runs) const;
  [[noreturn]] void throw_too_large(const Operation& operation, std::size_t more_bytes) const;

  std::unique_ptr<PageKeeper> keeper_;
  bool (*is_alone_)();
  std::size_t largest_small_;
  bool has_bytes_;  ///< A simulation has none, and no worker, so that it can be repeated.
  AllocatorLock& lock_;
  FairLock& turn_;
  BlockTable& blocks_;
  Slices slices_;
  Operations& operations_ = slices_.operations();
  PageSpiller spiller_;
  PageWorker worker_;
  std::chrono::steady_clock::time_point next_sweep_;
};

}  // namespace berth::detail
