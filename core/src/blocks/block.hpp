#pragma once

#include <algorithm>
#include <atomic>
#include <cassert>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>

#include <berth/placement.hpp>

#include "core/internal/handle_access.hpp"
#include "core/internal/slab.hpp"
#include "core/src/blocks/fenced_use.hpp"

namespace berth::detail {

using PoolId = std::uint16_t;
inline constexpr unsigned pool_id_bits = 11;
inline constexpr PoolId main_pool = 0;

using ShardId = std::uint8_t;
inline constexpr std::size_t most_shards = 128;
inline constexpr ShardId main_shard = 0;

/// A `Placement` with its padding at the end, where a block has other things.
struct PackedPlacement {
  PackedPlacement() noexcept = default;
  /// Field by field, as a policy writes them: a wider load would have to wait for its stores.
  PackedPlacement& operator=(const Placement& placement) noexcept {
    size = placement.size;
    offset = placement.offset;
    cookie = placement.cookie;
    segment = placement.segment;
    return *this;
  }
  // NOLINTNEXTLINE(google-explicit-constructor): it is the same value.
  operator Placement() const noexcept { return {size, offset, segment, cookie}; }

  std::size_t size = 0;
  std::size_t offset = 0;
  std::uintptr_t cookie = 0;
  SegmentId segment = 0;
};

/// All that the core knows of one block, and the only code that changes its state.
///
/// A block is in one `State`, which changes under the allocator's lock. No other code names a state: it asks
/// the questions below. So a new state needs its transitions, and a case in the two switches, which the
/// compiler asks for. It closes its place to other blocks unless `occupies_its_place` says otherwise.
///
///     spare, cached or held -> taken -> (plain ->) raw <-> bound -> raw_spilled
///     raw, bound or raw_spilled -> (sent ->) freed -> (held ->) cached or spare
///
/// A block may also have flags, which share an atomic word with its count of pins. A new flag takes a free
/// bit at the end of this class.
class Block : public Binding {
  enum class State : std::uint8_t {
    spare,        ///< It stands for no memory.
    taken,        ///< It has a place, and is about to be handed out.
    raw,          ///< Live and unbound.
    plain,        ///< The same, and known to be of the main pool, with the default alignment and no flag.
    raw_spilled,  ///< Unbound while it was spilled, so that a wrapper can free it by its pointer.
    bound,        ///< Live, and owned by a Handle or by Pins that outlived it.
    sent,         ///< Freed by another thread than its heap's; see `Inbox`.
    freed,        ///< Its free has begun, and may be queued; see `Reclaimer`.
    held,         ///< Free, but kept from the policy while a stream may be using it.
    cached,       ///< Free, and kept by its pool for reuse.
  };

 public:
  explicit Block(BlockId index) noexcept : id(index) {}
  [[nodiscard]] static Block* of(const Handle& handle) noexcept {
    return static_cast<Block*>(HandleAccess::binding(handle));
  }
  [[nodiscard]] static Block* of(const Pin& pin) noexcept {
    return static_cast<Block*>(HandleAccess::binding(pin));
  }

  [[nodiscard]] bool is_spare() const noexcept { return is(State::spare); }
  [[nodiscard]] bool is_bound() const noexcept { return is(State::bound); }
  /// Whether it may be resized, bound, or given work through its pointer.
  [[nodiscard]] bool is_raw() const noexcept { return is(State::raw) || is_plain(); }
  /// Whether the shortest paths may free it, with no other question.
  [[nodiscard]] bool is_plain() const noexcept { return is(State::plain); }
  /// For a thread that has no lock. The state is read first, since a record keeps its last address.
  [[nodiscard]] bool is_plain_at(const void* pointer) noexcept {
    return state_.load(std::memory_order_acquire) == State::plain &&
           std::atomic_ref(address).load(relaxed) == pointer;
  }
  /// Whether its user holds it by a pointer, and may free it by that.
  [[nodiscard]] bool is_unbound() const noexcept {
    // clang-format off
    switch (state_.load(relaxed)) {
      case State::raw: case State::plain: case State::raw_spilled: return true;
      case State::spare: case State::taken: case State::bound: case State::sent: case State::freed: case State::held: case State::cached: break;
    }
    // clang-format on
    return false;
  }
  [[nodiscard]] bool is_live() const noexcept { return is_unbound() || is_bound(); }
  [[nodiscard]] bool is_sent() const noexcept { return is(State::sent); }
  /// Whether its free has begun, and has not reached its pool yet.
  [[nodiscard]] bool is_being_freed() const noexcept { return is(State::freed); }
  /// Whether its place is closed to other blocks, even after the caches are flushed.
  [[nodiscard]] bool occupies_its_place() const noexcept { return !is(State::spare) && !is(State::cached); }
  /// False for a spilled block. Its `address` is then that of this object, by which a wrapper can free it.
  [[nodiscard]] bool is_placed() const noexcept { return placement.size != 0; }

  /// What a policy is told.
  [[nodiscard]] Mobility mobility() const noexcept {
    // clang-format off
    switch (state_.load(relaxed)) {
      case State::bound: return pins() == 0 ? Mobility::movable : Mobility::pinned;
      case State::sent: case State::freed: return Mobility::pinned;  // A free may come in the middle of a plan, as a pin may.
      case State::cached: return Mobility::cached;
      case State::spare: case State::taken: case State::raw: case State::plain: case State::raw_spilled: case State::held: break;
    }
    // clang-format on
    return Mobility::fixed;
  }

  // The transitions, in the order of a block's life. The cached paths go straight from `cached` to `raw` and
  // back.

  void take() noexcept { change({State::spare, State::cached, State::held}, State::taken); }
  void hand_out(std::size_t bytes, bool is_plain = false) noexcept {
    assert(bytes != 0 && is_placed() && (!is_plain || (pool_ == main_pool && !has(claimed | tracked))));
    std::atomic_ref(size).store(bytes, relaxed);
    change({State::taken, State::cached}, is_plain ? State::plain : State::raw, std::memory_order_release);
  }
  /// `number` counts the allocator's bindings. The pins of a block that `is_supervised` ask the allocator.
  void bind(AllocatorInterface& engine, std::uint64_t number, bool is_supervised) noexcept {
    assert((word.load() & (pin_mask | claimed | tracked | borrowed | asleep)) == 0);
    change({State::raw, State::plain}, State::bound);
    link_ = &engine;
    high_generation_.store(static_cast<std::uint8_t>(number >> 40U), relaxed);
    middle_generation_.store(static_cast<std::uint16_t>(number >> 24U), relaxed);
    word.store(number << generation_shift | (is_supervised ? supervised : 0), std::memory_order_release);
  }
  /// Takes the Handle's ownership and the caller's pin out of the word, unless there is another pin.
  [[nodiscard]] bool try_disown() noexcept {
    return update_if([](std::uint64_t now) { return (now & pin_mask) == 1; }, released - 1).has_value();
  }
  void unbind() noexcept {
    assert(is_abandoned(word.load()) && !is_claimed());
    change({State::bound}, is_placed() ? State::raw : State::raw_spilled);
  }
  /// It needs no lock, and fails unless the block is live.
  [[nodiscard]] bool try_send() noexcept {
    State live = is_bound() && is_abandoned(word.load(relaxed)) ? State::bound : State::plain;
    return state_.compare_exchange_strong(live, State::sent, std::memory_order_acq_rel);
  }
  void free() noexcept {
    assert((is_live() || is_sent()) && is_abandoned(word.load()));
    state_.store(State::freed, relaxed);
  }
  void hold() noexcept { change({State::freed, State::taken, State::held}, State::held); }
  void cache() noexcept {
    assert(is_placed() && !has(claimed | tracked | borrowed | asleep));
    change({State::freed, State::taken, State::held, State::plain, State::sent}, State::cached);
  }
  /// A live block is dropped only as a leak, when its allocator ends.
  [[gnu::always_inline]] void drop() noexcept {
    assert(!is_spare() && !is_bound() && !is_claimed());
    state_.store(State::spare, relaxed);
  }

  // Pins. These need no lock.

  [[nodiscard]] std::size_t pins() const noexcept { return word.load(relaxed) & pin_mask; }
  void add_pin() noexcept { word.fetch_add(1, std::memory_order_acquire); }
  /// Adds a pin unless the block is claimed, and returns the word that it was added to.
  [[nodiscard]] std::optional<std::uint64_t> try_add_pin() noexcept {
    return update_if([](std::uint64_t now) { return (now & claimed) == 0; }, 1);
  }
  /// The same for a `HandleReference`, unless that binding is over or the block is leaving.
  [[nodiscard]] std::optional<std::uint64_t> try_add_pin_to(std::uint64_t binding) noexcept {
    return update_if([&](std::uint64_t now) { return is_binding(binding, now) && (now & leaving) == 0; }, 1);
  }
  /// Which of the allocator's bindings this is or was, so that a reference knows its own from a later one.
  [[nodiscard]] std::uint64_t generation() const noexcept {
    return generation_with(word.load(std::memory_order_acquire));
  }
  [[nodiscard]] bool has_handle_of(std::uint64_t binding) const noexcept {
    return is_binding(binding, word.load(std::memory_order_acquire));
  }
  void supervise() noexcept { word.fetch_or(supervised); }

  // The flags. Testing one needs no lock.

  [[nodiscard]] bool is_claimed() const noexcept { return has(claimed); }
  /// Pins keep a block from being claimed, unless it is spilled or asleep: they have no address then.
  [[nodiscard]] bool try_claim() noexcept {
    assert(is_live() && !is_plain());
    const std::uint64_t obstacles = is_placed() && !is_asleep() ? claimed | pin_mask : claimed;
    return update_if([&](std::uint64_t now) { return (now & obstacles) == 0; }, claimed).has_value();
  }
  void end_claim() noexcept { clear(claimed); }

  [[nodiscard]] bool is_tracked() const noexcept { return has(tracked); }
  void track() noexcept { set(tracked); }
  /// Only a block that is about to be dropped may be spilled here.
  void untrack() noexcept { word.fetch_and(~(tracked | spilled), relaxed); }

  [[nodiscard]] bool is_spilled() const noexcept { return has(spilled); }
  void mark_spilled() noexcept {
    assert(is_claimed() && is_tracked());
    set(spilled);
  }
  void mark_returned() noexcept {
    assert(is_claimed() && is_placed());
    clear(spilled);
  }

  /// A sleeping block is paged out or, in a pool that has no pages, spilled.
  [[nodiscard]] bool is_asleep() const noexcept { return has(asleep); }
  [[nodiscard]] bool is_paged_out() const noexcept { return has(paged_out); }
  [[nodiscard]] bool has_memory() const noexcept { return is_placed() && !is_paged_out(); }
  void fall_asleep(bool keeps_its_place) noexcept { set(asleep | (keeps_its_place ? paged_out : 0)); }
  void wake_up() noexcept { word.fetch_and(~(asleep | paged_out), std::memory_order_release); }

  /// From here on no reference can pin the block. It fails if there are pins beside the caller's own.
  [[nodiscard]] bool try_leave(std::size_t own_pins) noexcept {
    return update_if([&](std::uint64_t now) { return (now & pin_mask) == own_pins; }, leaving).has_value();
  }
  void stay() noexcept { clear(leaving); }
  [[nodiscard]] bool has_migrated() const noexcept { return has(migrated); }
  void mark_migrated() noexcept { set(migrated); }

  [[nodiscard]] bool is_borrowed() const noexcept { return has(borrowed); }
  void lend_to(PoolId borrower) noexcept {
    set(borrowed);
    set_pool(borrower);
  }
  void end_loan(PoolId lender) noexcept {
    clear(borrowed);
    set_pool(lender);
  }

  [[nodiscard]] PoolId pool() const noexcept { return pool_; }
  void set_pool(PoolId pool) noexcept {
    assert(!is_plain());
    pool_ = pool & ((1U << pool_id_bits) - 1);
  }
  /// For a live block that is to change its pool.
  void cease_to_be_plain() noexcept {
    if (is_plain()) state_.store(State::raw, relaxed);
  }

  [[nodiscard]] ShardId shard() const noexcept { return shard_; }
  /// Whether a `ThreadHeap` has placed it. This outlasts the lease; see `ThreadHeaps::is_on_lease`.
  [[nodiscard]] bool is_on_lease() const noexcept { return is_on_lease_; }
  void set_on_lease(bool is_on_lease) noexcept { is_on_lease_ = is_on_lease; }
  void set_shard(ShardId shard) noexcept { shard_ = shard & (most_shards - 1); }

  /// Whether a free can give it straight to the main pool, as far as the block goes.
  [[nodiscard]] bool is_easy_to_free() const noexcept {
    return pool_ == main_pool && shard_ == main_shard && !has(claimed | tracked);
  }

  [[nodiscard]] std::size_t alignment() const noexcept { return std::size_t{1} << alignment_log2_; }
  void set_alignment(std::size_t alignment) noexcept {
    set_alignment_log2(static_cast<unsigned>(__builtin_ctzll(alignment)));
  }
  void set_pool_and_alignment(PoolId pool, unsigned log2) noexcept {
    set_pool(pool);
    set_alignment_log2(log2);
  }
  void set_alignment_log2(unsigned log2) noexcept { alignment_log2_ = log2 & 31U; }

  /// While it is bound: the outermost wrapper that it was bound through, or else its engine.
  [[nodiscard]] AllocatorInterface& allocator() const noexcept {
    return *static_cast<AllocatorInterface*>(link_);
  }
  [[nodiscard]] Engine& engine() const noexcept { return HandleAccess::engine(allocator()); }
  void set_wrapper(AllocatorInterface& wrapper) noexcept {
    assert(is_bound());
    link_ = &wrapper;
  }
  /// Another thread may be reading these two, in a double free even while they change.
  [[nodiscard]] std::size_t racing_size() noexcept { return std::atomic_ref(size).load(relaxed); }
  void set_address(void* pointer) noexcept { std::atomic_ref(address).store(pointer, relaxed); }
  /// While it is not live: the next block in a `BlockStack` or a `BlockQueue`.
  [[nodiscard]] Block* next() const noexcept { return static_cast<Block*>(link_); }
  void set_next(Block* block) noexcept {
    assert(!is_live());
    link_ = block;
  }

  /// Whether it is a `StreamBlock`.
  [[nodiscard]] bool has_streams() const noexcept { return origin.load(relaxed) != no_streams; }
  /// Only if it is.
  [[nodiscard]] StreamUses& streams() const noexcept;
  /// Null if it has none.
  [[nodiscard]] FencedUses* fenced() const noexcept {
    return has_streams() ? streams().fenced.get() : nullptr;
  }
  void drop_fenced() const noexcept {
    if (has_streams()) streams().fenced.reset();
  }

  // There may be millions of these, so the members are packed. Those of a cached block come first.
  std::atomic<Block*> next_in_index{nullptr};

 private:
  void* link_ = nullptr;

 public:
  [[no_unique_address]] PackedPlacement placement;
  std::atomic<Lane> origin{no_streams};  ///< The lane in whose order the block arrived; see `BlockUses`.

 private:
  std::atomic<State> state_{State::spare};
  std::uint16_t alignment_log2_ : 5 = 0;
  PoolId pool_ : pool_id_bits = main_pool;
  std::uint8_t shard_ : 7 = main_shard;
  bool is_on_lease_ : 1 = false;
  std::atomic<std::uint8_t> high_generation_{0};
  Atomic<std::uint16_t> middle_generation_{0};

 public:
  const BlockId id;

 private:
  using Binding::word;
  static constexpr std::memory_order relaxed = std::memory_order_relaxed;

  // A flag among bits 28 to 31 sends pins through the allocator. Bits 38 and 39 are free.
  static constexpr std::uint64_t claimed = 1ULL << 28U;     ///< Its bytes are being copied; see `Claim`.
  static constexpr std::uint64_t supervised = 1ULL << 29U;  ///< For streams, a recording or a lost device.
  static constexpr std::uint64_t tracked = 1ULL << 30U;     ///< Its pins are noted; see `TrackedBlocks`.
  static constexpr std::uint64_t asleep = 1ULL << 31U;      ///< Its pins are refused; see `Sleeper`.
  static constexpr std::uint64_t leaving = 1ULL << 34U;     ///< For another allocator; references wait.
  static constexpr std::uint64_t migrated = 1ULL << 35U;    ///< It came from another; see `Migrations`.
  static constexpr std::uint64_t borrowed = 1ULL << 36U;    ///< Its place is lent to a stream's pool.
  /// Above this are the generation's low bits, so that a rebinding makes a stale exchange fail.
  static constexpr unsigned generation_shift = 40;
  static_assert(((claimed | supervised | tracked | asleep) & ~slow_pins) == 0);

  [[nodiscard]] bool is(State state) const noexcept { return state_.load(relaxed) == state; }
  void change([[maybe_unused]] std::initializer_list<State> from, State to,
              std::memory_order order = relaxed) noexcept {
    assert(std::find(from.begin(), from.end(), state_.load()) != from.end());
    state_.store(to, order);
  }

  [[nodiscard]] bool has(std::uint64_t flags) const noexcept {
    return (word.load(std::memory_order_acquire) & flags) != 0;
  }
  void set(std::uint64_t flag) noexcept {
    assert(!has(flag));
    word.fetch_add(flag, std::memory_order_release);
  }
  void clear(std::uint64_t flag) noexcept {
    assert(has(flag));
    word.fetch_sub(flag, std::memory_order_release);
  }
  /// Adds to the word if `condition` holds for it, and returns what it was.
  template <class Condition>
  [[nodiscard]] std::optional<std::uint64_t> update_if(Condition condition, std::uint64_t addend) noexcept {
    std::uint64_t now = word.load(std::memory_order_acquire);
    do {
      if (!condition(now)) return std::nullopt;
    } while (!word.compare_exchange_weak(now, now + addend, std::memory_order_acq_rel));
    return now;
  }
  [[nodiscard]] bool is_binding(std::uint64_t binding, std::uint64_t now) const noexcept {
    return (now & released) == 0 && generation_with(now) == binding;
  }
  [[nodiscard]] std::uint64_t generation_with(std::uint64_t now) const noexcept {
    return std::uint64_t{high_generation_.load(relaxed)} << 40U |
           std::uint64_t{middle_generation_.load(relaxed)} << 24U | now >> generation_shift;
  }
};

/// What all blocks of an asynchronous backend are.
struct StreamBlock : Block {
  explicit StreamBlock(BlockId index) noexcept : Block(index) {
    origin.store(default_lane, std::memory_order_relaxed);
  }

  mutable StreamUses uses;
};

inline StreamUses& Block::streams() const noexcept {
  assert(has_streams());
  return static_cast<const StreamBlock*>(this)->uses;
}

static_assert(sizeof(Block) == 80 && sizeof(StreamBlock) == 96);

using BlockSlab = Slab<Block, StreamBlock>;

}  // namespace berth::detail
