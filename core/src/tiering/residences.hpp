#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include <berth/registry.hpp>

#include "core/internal/tier.hpp"
#include "core/src/blocks/heap.hpp"
#include "core/src/tiering/use_history.hpp"

namespace berth::detail {

/// What is known of one tracked block. All but the atomics is guarded by the allocator's lock.
struct Residence {
  enum class Outlook : std::uint8_t { usual, cold, expected };

  explicit Residence(BlockId /*index*/) noexcept {}

  UseHistory history;
  std::atomic<std::thread::id> pinner{};         ///< None if it is not known, or there are several.
  std::atomic<Outlook> outlook{Outlook::usual};  ///< Until its next pin.
  std::atomic<bool> has_copy{false};
  bool is_kept = false;      ///< By a hint.
  bool is_gathered = false;  ///< It must stay while others come back beside it.
  /// The block's bytes while it is spilled, and afterwards until it is pinned for writing.
  std::unique_ptr<TierCopy> copy;
};

/// The tiers, and the records of the blocks that may go there.
///
/// A block is tracked from the first time that the allocator looks for one to spill. Until then its pins take
/// the fast path, and its binding stands for its last use. The caller holds the lock, except where it says
/// otherwise.
class Residences {
 public:
  Residences(Tiers tiers, const Heap& heap, const std::atomic<std::uint64_t>& bindings) noexcept
      : tiers_(std::move(tiers)), heap_(heap), bindings_(bindings) {}

  [[nodiscard]] const Tiers& tiers() const noexcept { return tiers_; }
  [[nodiscard]] std::vector<TierSnapshot> describe_tiers() const;

  /// Tracks a bound block, if it is not yet. Throws `std::bad_alloc`.
  Residence& track(Block& block);
  /// The block must be tracked. It needs no lock.
  [[nodiscard]] Residence& of(const Block& block) const noexcept { return records_.at(block.id); }
  /// Stops tracking a block, and drops its copy.
  void forget(Block& block) noexcept;
  static void drop_copy(Residence& residence) noexcept;
  /// Makes room in the tiers, at the cost of writing those blocks again. Returns whether there were any.
  bool drop_copies_of_resident_blocks() const noexcept;

  /// Time passes with each binding, and each pin on a tracked block. These five need no lock.
  [[nodiscard]] std::uint64_t now() const noexcept {
    return bindings_.load(std::memory_order_relaxed) + uses_.load(std::memory_order_relaxed);
  }
  void note_pin(const Block& block) noexcept;
  void note_pinner(const Block& block) noexcept;
  /// Whether more than one thread has been seen to pin.
  [[nodiscard]] bool is_shared() const noexcept { return is_shared_.load(std::memory_order_relaxed); }
  /// Whether it is so long since room was short that tracking is no longer worth its time.
  [[nodiscard]] bool is_calm() const noexcept;
  void note_shortage() noexcept { last_shortage_.store(now(), std::memory_order_relaxed); }

  void after_fork(bool is_child) noexcept;
  /// Differs in a forked child.
  [[nodiscard]] unsigned lineage() const noexcept { return lineage_; }

  std::size_t nonresident_bytes = 0;
  std::optional<OutOfMemory> refusal;  ///< Why the latest search for room could not spill a block.

 private:
  Tiers tiers_;
  Slab<Residence> records_;  ///< By block id.
  const Heap& heap_;
  const std::atomic<std::uint64_t>& bindings_;
  std::atomic<std::uint64_t> uses_{0};
  std::atomic<std::uint64_t> last_shortage_{0};
  std::atomic<std::thread::id> first_pinner_{};
  std::atomic<bool> is_shared_{false};
  unsigned lineage_ = 0;
};

}  // namespace berth::detail
