#pragma once

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "core/internal/tier.hpp"
#include "core/src/blocks/block_table.hpp"
#include "core/src/tiering/use_history.hpp"

namespace berth::detail {

/// What is known of one tracked block. All but the atomics is guarded by the allocator's lock.
struct Tracking {
  enum class Outlook : std::uint8_t { usual, cold, expected };

  explicit Tracking(BlockId /*index*/) noexcept {}

  UseHistory history;
  std::atomic<std::thread::id> pinner{};         ///< None if it is not known, or there are several.
  std::atomic<Outlook> outlook{Outlook::usual};  ///< Until its next pin.
  std::atomic<bool> has_copy{false};
  bool is_kept = false;      ///< By a hint.
  bool is_gathered = false;  ///< It must stay while others come back beside it.
  bool is_listed_cold = false;
  bool returns_at_wake = false;  ///< It was spilled by its pool's sleep.
  /// The block's bytes while it is spilled, and afterwards until it is pinned for writing.
  std::unique_ptr<TierCopy> copy;
};

/// What is known of the blocks that may go to a tier.
///
/// A block is tracked while it sleeps as a spilled one, and from the first time that the allocator looks for
/// one to spill. Until then its pins take the fast path, and its binding stands for its last use. The caller
/// owns the lock, except where it says otherwise.
class TrackedBlocks {
 public:
  explicit TrackedBlocks(BlockTable& blocks) noexcept : blocks_(blocks) {}

  /// Tracks a bound block, if it is not yet. Throws `std::bad_alloc`.
  Tracking& track(Block& block);
  /// The block must be tracked. It needs no lock.
  [[nodiscard]] Tracking& of(const Block& block) const noexcept { return trackings_.at(block.id); }
  /// Stops tracking a block, and drops its copy.
  void forget(Block& block) noexcept;
  static void drop_copy(Tracking& tracking) noexcept;
  /// Makes room in the tiers, at the cost of writing those blocks again. Returns whether there were any.
  bool drop_copies_of_resident_blocks() const noexcept;

  /// For a block that has just been hinted to be cold, which a sample must not miss. Throws `std::bad_alloc`.
  void note_cold(const Block& block);
  /// Some of those that still are and have memory, in order, with up to `bytes` and one more.
  [[nodiscard]] std::vector<BlockId> take_cold(std::size_t bytes);
  /// Comes to each of `chunks` once before any comes again.
  [[nodiscard]] std::size_t next_chunk_to_sample(std::size_t chunks) noexcept {
    constexpr std::size_t prime_above_any_count = 2'654'435'761;
    return sampled_chunk_ = (sampled_chunk_ + prime_above_any_count) % chunks;
  }

  /// Time passes with each binding, and each pin on a tracked block. These five need no lock.
  [[nodiscard]] std::uint64_t now() const noexcept {
    return blocks_.bindings() + uses_.load(std::memory_order_relaxed);
  }
  void note_pin(const Block& block) noexcept;
  void note_pinner(const Block& block) noexcept;
  /// Whether more than one thread has been seen to pin.
  [[nodiscard]] bool is_shared() const noexcept { return is_shared_.load(std::memory_order_relaxed); }
  /// Whether it is so long since room was short that tracking is no longer worth its time.
  [[nodiscard]] bool is_calm() const noexcept;
  void note_shortage() noexcept { last_shortage_.store(now(), std::memory_order_relaxed); }

 private:
  Slab<Tracking> trackings_;  ///< By block id.
  BlockTable& blocks_;
  std::vector<BlockId> cold_;
  std::size_t sampled_chunk_ = 0;
  std::atomic<std::uint64_t> uses_{0};
  std::atomic<std::uint64_t> last_shortage_{0};
  std::atomic<std::thread::id> first_pinner_{};
  std::atomic<bool> is_shared_{false};
};

}  // namespace berth::detail
