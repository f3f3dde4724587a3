#pragma once

#include <boost/intrusive/slist.hpp>

#include <algorithm>
#include <atomic>
#include <cassert>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>

#include <berth/placement.hpp>

#include "core/internal/handle_access.hpp"
#include "core/src/blocks/fenced_use.hpp"

namespace berth::detail {

using PoolId = std::uint16_t;
inline constexpr unsigned pool_id_bits = 11;
inline constexpr PoolId main_pool = 0;

using BlockHook =
    boost::intrusive::slist_member_hook<boost::intrusive::link_mode<boost::intrusive::normal_link>>;

/// All that the core knows of one block, and the only code that changes its state.
///
/// A block is in one `State`, which changes under the allocator's lock. No other code names a state: it asks
/// the questions below. So a new state needs its transitions, and a case in the two switches, which the
/// compiler asks for. It closes its place to other blocks unless `occupies_its_place` says otherwise.
///
///     spare, cached or held -> taken -> raw <-> bound -> raw_spilled
///     raw, bound or raw_spilled -> freed -> (held ->) cached or spare
///
/// A block may also have flags, which share an atomic word with its count of pins. A new flag takes a free
/// bit at the end of this class.
class alignas(64) Block : public Binding {
  enum class State : std::uint8_t {
    spare,        ///< It stands for no memory.
    taken,        ///< It has a place, and is about to be handed out.
    raw,          ///< Live and unbound.
    raw_spilled,  ///< Unbound while it was spilled, so that a wrapper can free it by its pointer.
    bound,        ///< Live, and owned by a Handle or by Pins that outlived it.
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
  [[nodiscard]] bool is_raw() const noexcept { return is(State::raw); }
  /// Whether its user holds it by a pointer, and may free it by that.
  [[nodiscard]] bool is_unbound() const noexcept {
    // clang-format off
    switch (state_.load(relaxed)) {
      case State::raw: case State::raw_spilled: return true;
      case State::spare: case State::taken: case State::bound: case State::freed: case State::held: case State::cached: break;
    }
    // clang-format on
    return false;
  }
  [[nodiscard]] bool is_live() const noexcept { return is_unbound() || is_bound(); }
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
      case State::freed: return Mobility::pinned;  // A free may come in the middle of a plan, as a pin may.
      case State::cached: return Mobility::cached;
      case State::spare: case State::taken: case State::raw: case State::raw_spilled: case State::held: break;
    }
    // clang-format on
    return Mobility::fixed;
  }

  // The transitions, in the order of a block's life. The cached paths go straight from `cached` to `raw` and
  // back.

  void take() noexcept { change({State::spare, State::cached, State::held}, State::taken); }
  void hand_out(std::size_t bytes) noexcept {
    assert(bytes != 0 && is_placed() && wrapper == nullptr);
    change({State::taken, State::cached}, State::raw);
    size = bytes;
  }
  /// `number` counts the allocator's bindings. The pins of a block that `is_supervised` ask the allocator.
  void bind(Engine& owner, std::uint64_t number, bool is_supervised) noexcept {
    assert((word.load() & (pin_mask | claimed | tracked | borrowed | asleep)) == 0);
    change({State::raw}, State::bound);
    engine = &owner;
    generation_.store(number, std::memory_order_release);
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
  void free() noexcept {
    assert(is_live() && is_abandoned(word.load()) && wrapper == nullptr);
    state_.store(State::freed, relaxed);
  }
  void hold() noexcept { change({State::freed, State::taken, State::held}, State::held); }
  void cache() noexcept {
    assert(is_placed() && !has(claimed | tracked | borrowed | asleep));
    change({State::freed, State::taken, State::held, State::raw}, State::cached);
  }
  /// A live block is dropped only as a leak, when its allocator ends.
  void drop() noexcept {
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
    return generation_.load(std::memory_order_acquire);
  }
  [[nodiscard]] bool has_handle_of(std::uint64_t binding) const noexcept {
    return is_binding(binding, word.load(std::memory_order_acquire));
  }
  void supervise() noexcept { word.fetch_or(supervised); }

  // The flags. Testing one needs no lock.

  [[nodiscard]] bool is_claimed() const noexcept { return has(claimed); }
  /// Pins keep a block from being claimed, unless it is spilled or asleep: they have no address then.
  [[nodiscard]] bool try_claim() noexcept {
    assert(is_live());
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
  void set_pool(PoolId pool) noexcept { pool_ = pool & ((1U << pool_id_bits) - 1); }

  /// Whether a free can give it straight to the main pool, as far as the block goes.
  [[nodiscard]] bool is_easy_to_free() const noexcept {
    return pool_ == main_pool && !has(claimed | tracked);
  }

  [[nodiscard]] std::size_t alignment() const noexcept { return std::size_t{1} << alignment_log2_; }
  void set_alignment(std::size_t alignment) noexcept {
    set_alignment_log2(static_cast<unsigned>(__builtin_ctzll(alignment)));
  }
  void set_alignment_log2(unsigned log2) noexcept { alignment_log2_ = log2 & 31U; }

  // What a cached allocation and its free touch is in the first cache line.
  BlockHook index_hook;
  BlockHook list_hook;       ///< For the spares, a cache or the queue of frees.
  Engine* engine = nullptr;  ///< Set while bound.
  const BlockId id;
  std::atomic<Lane> origin{default_lane};  ///< The lane in whose order the block arrived; see `BlockUses`.

 private:
  std::atomic<State> state_{State::spare};
  std::uint16_t alignment_log2_ : 5 = 0;
  PoolId pool_ : pool_id_bits = main_pool;

 public:
  Placement placement;
  std::shared_ptr<AllocatorInterface> wrapper;  ///< The outermost wrapper that the block was bound through.
  Atomic<std::uint64_t> users{0};               ///< A bit for each lane that has used it; see `BlockUses`.
  std::unique_ptr<FencedUses> fenced;           ///< Its uses on streams that have no lane.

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
  void change([[maybe_unused]] std::initializer_list<State> from, State to) noexcept {
    assert(std::find(from.begin(), from.end(), state_.load()) != from.end());
    state_.store(to, relaxed);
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
    return (now & released) == 0 && generation() == binding;
  }

  Atomic<std::uint64_t> generation_{0};
};

static_assert(sizeof(Block) == 128);

using BlockStack =
    boost::intrusive::slist<Block, boost::intrusive::member_hook<Block, BlockHook, &Block::list_hook>,
                            boost::intrusive::linear<true>, boost::intrusive::constant_time_size<false>>;

}  // namespace berth::detail
