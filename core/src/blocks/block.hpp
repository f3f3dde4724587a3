#pragma once

#include <boost/intrusive/slist_hook.hpp>

#include <atomic>
#include <bit>
#include <cstdint>
#include <list>
#include <memory>
#include <utility>

#include <berth/allocator_interface.hpp>
#include <berth/detail/binding.hpp>
#include <berth/placement.hpp>

namespace berth::detail {

/// The number of the default stream (0) or of an attached one.
using Lane = std::uint8_t;
inline constexpr Lane default_lane = 0;
inline constexpr Lane no_lane = 0xff;
/// The numbers from here up to `no_lane` are those of `StreamPools`.
inline constexpr Lane first_pool_lane = 64;

/// A block's use on a stream that is not attached, and so may be destroyed once the use has ended.
struct ForeignUse {
  StreamId id = 0;
  Stream stream;                 ///< Valid only while the use is open.
  std::shared_ptr<Fence> fence;  ///< Where the last use ended; null if the host has waited for it.
  std::size_t pins = 0;
  bool raw = false;              ///< Open until the block is freed or bound.
  Backend* far_owner = nullptr;  ///< Set if the stream is another device's.

  [[nodiscard]] bool is_open() const noexcept { return raw || pins != 0; }
};

struct ForeignUses {
  std::list<ForeignUse> uses;      ///< A list, because Pins point into it.
  StreamId origin = 0;             ///< The unattached stream that the block was allocated on, if it was.
  std::shared_ptr<Fence> arrival;  ///< The point in that stream from which others may use the block.
};

using BlockHook =
    boost::intrusive::slist_member_hook<boost::intrusive::link_mode<boost::intrusive::normal_link>>;

/// The core's record of one block. All but `Binding` and the atomics is guarded by the allocator's lock.
/// What a cached allocation and its free touch is in the first cache line.
struct alignas(64) Block : Binding {
  enum class Kind : std::uint8_t {
    spare,    ///< The record is not in use.
    raw,      ///< Live and unbound.
    bound,    ///< Live, and owned by a Handle or by Pins that outlived it.
    vacant,   ///< Spilled, and on its way through a wrapper to be freed.
    cached,   ///< Freed, and in the `BlockCache`.
    pending,  ///< Freed, but a stream or a move is still using it.
  };

  explicit Block(BlockId index) noexcept : id(index) {}

  [[nodiscard]] bool is_live() const noexcept { return kind >= Kind::raw && kind <= Kind::vacant; }
  /// False for a spilled block. Its `address` is then that of this record, by which a wrapper can free it.
  [[nodiscard]] bool is_placed() const noexcept { return placement.size != 0; }
  [[nodiscard]] bool has(std::uint64_t flag) const noexcept {
    return (state.load(std::memory_order_acquire) & flag) != 0;
  }
  [[nodiscard]] std::size_t alignment() const noexcept { return std::size_t{1} << alignment_log2; }
  void set_alignment(std::size_t alignment) noexcept {
    alignment_log2 = static_cast<std::uint8_t>(__builtin_ctzll(alignment));
  }
  [[nodiscard]] std::size_t pins() const noexcept { return state.load(std::memory_order_relaxed) & pin_mask; }
  [[nodiscard]] bool is_moving() const noexcept { return has(moving); }
  [[nodiscard]] bool is_in_stream_pool() const noexcept {
    const Lane lane = origin.load(std::memory_order_relaxed);
    return lane >= first_pool_lane && lane != no_lane;
  }

  BlockHook index_hook;
  BlockHook cache_hook;
  Engine* engine = nullptr;  ///< Set while bound.
  const BlockId id;
  Kind kind = Kind::spare;
  std::uint8_t alignment_log2 = 0;
  std::atomic<Lane> origin{default_lane};  ///< The lane in whose order the block arrived; see `BlockUses`.
  /// It has a wrapper, has migrated, or is borrowed by a stream's pool. Spares the common free a look at
  /// each.
  bool is_unusual = false;
  Placement placement;

  /// Which of the allocator's bindings this is, so that a `HandleReference` knows its own from a later one.
  Atomic<std::uint64_t> generation{0};
  std::shared_ptr<AllocatorInterface> wrapper;  ///< The outermost wrapper that the block was bound through.
  Atomic<std::uint64_t> users{0};               ///< A bit for each lane that has used it; see `BlockUses`.
  std::unique_ptr<ForeignUses> foreign;
};

static_assert(sizeof(Block) == 128);

/// The core's way into a Handle, a Pin or an allocator.
struct HandleAccess {
  [[nodiscard]] static Block* block(const Handle& handle) noexcept {
    return static_cast<Block*>(handle.binding_);
  }

  [[nodiscard]] static Block* block(const Pin& pin) noexcept { return static_cast<Block*>(pin.binding_); }
  [[nodiscard]] static Engine& engine(const AllocatorInterface& allocator) noexcept {
    return allocator.engine_;
  }

  /// As `deallocate`, but it says how large the block was: 0 if there was none to free here.
  static std::size_t deallocate(AllocatorInterface& allocator, void* pointer) noexcept {
    return allocator.do_deallocate(pointer);
  }

  /// Another pin on a block that a Handle or a Pin holds.
  [[nodiscard]] static Pin pin(Block& block, Stream stream, Access access) {
    return {block, block.state.fetch_add(1, std::memory_order_acquire), stream, access};
  }

  // These take a Handle or a Pin apart, and put it together again.

  static Binding* release(Handle& handle) noexcept { return std::exchange(handle.binding_, nullptr); }
  [[nodiscard]] static Handle adopt(Binding* binding) noexcept {
    Handle handle;
    handle.binding_ = binding;
    return handle;
  }

  static std::pair<Binding*, ForeignUse*> release(Pin& pin) noexcept {
    return {std::exchange(pin.binding_, nullptr), std::exchange(pin.use_, nullptr)};
  }
  [[nodiscard]] static Pin adopt(Binding& binding, ForeignUse* use) noexcept {
    Pin pin(binding);
    pin.use_ = use;
    return pin;
  }
};

}  // namespace berth::detail
