#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include <berth/backend.hpp>
#include <berth/error.hpp>
#include <berth/handle.hpp>
#include <berth/observer.hpp>
#include <berth/pool.hpp>
#include <berth/snapshot.hpp>
#include <berth/stats.hpp>

namespace berth::detail {
class Engine;
class Reallocation;
}  // namespace berth::detail

BERTH_BEGIN_API
namespace berth {

struct AllocateOptions {
  /// A power of two up to 1 GiB. The backend's own is the least, and the default.
  std::size_t alignment = 0;
  /// Where the block is first used. It must last until the block is freed or bound. With none, the block is
  /// for the default stream, and for the host too if the host can reach it: the call then waits until it is.
  std::optional<Stream> stream{};
  bool zeroed = false;
  /// The block's pool, which is made if it is new. "" is the default pool. With none, the thread's scope
  /// decides.
  std::optional<std::string_view> pool{};
  /// The most that `try_resize` may make of the block. It gets addresses for that much, and memory only for
  /// its size, which is at least one byte. Throws `Error` with `unsupported` where there are no pages.
  std::size_t reserve = 0;
  std::uintptr_t user_word = 0;  ///< See `AllocatorInterface::user_word`. A resized block keeps its own.
};

namespace detail {
/// The allocator knows these by their address, and so need not read them.
inline constexpr AllocateOptions default_options{};

[[nodiscard]] inline const AllocateOptions* by_address(const AllocateOptions& options) noexcept {
  const bool are_default = options.alignment == 0 && !options.stream && !options.zeroed && !options.pool &&
                           options.reserve == 0 && options.user_word == 0;
  return are_default ? &default_options : &options;
}
}  // namespace detail

struct RebalanceOptions {
  /// The most to move in this call. So that steps always end, a call whose first block is larger moves that
  /// one block. Among thousands of blocks, a call may also end before it has found a move. With 0 nothing
  /// moves.
  std::size_t max_bytes = unlimited;
  Stream stream{};  ///< Where the copies run.
  /// Under a policy that spills: first spill this many bytes, coldest first, or all that can go. Segments
  /// that are left empty go back to the backend, so `unlimited` puts an idle allocator to sleep.
  std::size_t free_bytes = 0;
};

struct TrimOptions {
  std::size_t keep_bytes = 0;  ///< Stop once no more than this is reserved.
};

/// A request that is about to fail.
struct Pressure {
  std::size_t requested_bytes = 0;
  Stream stream{};
  std::size_t earlier_calls = 0;  ///< Of the callback, for this request.
};

/// The last resort before a request fails. Return true after freeing or unpinning something, to have the
/// request tried again. It runs unlocked and may call the allocator, though it is not called from within
/// itself.
using PressureCallback = std::function<bool(const Pressure&)>;

/// An allocator: one policy on one backend. Make one with `make_allocator`.
///
/// Every member is thread-safe. A `void*` is the backend's own currency. Misuse changes nothing: it throws
/// `Error`, or in `noexcept` members goes to the error handler. Zero bytes gives null or an empty Handle,
/// and those are accepted everywhere.
class AllocatorInterface {
 public:
  AllocatorInterface(const AllocatorInterface&) = delete;
  AllocatorInterface& operator=(const AllocatorInterface&) = delete;
  virtual ~AllocatorInterface() = default;

  /// A raw block, which never moves. Throws `OutOfMemory`.
  [[nodiscard]] void* allocate(std::size_t bytes, const AllocateOptions& options = {}) {
    void* const pointer = do_allocate(bytes, *detail::by_address(options));
    if (pointer == nullptr && (bytes != 0 || options.reserve != 0)) throw_out_of_memory(bytes);
    return pointer;
  }
  /// Null on any failure. One that is not for want of memory also goes to the error handler.
  [[nodiscard]] void* try_allocate(std::size_t bytes, const AllocateOptions& options = {}) noexcept;
  /// Resizes a raw block, in place if it can. The block keeps its contents, its user word, at least its
  /// alignment and, unless `options` names another, its pool. `zeroed` applies to the added bytes. If it
  /// throws, the old block is intact.
  [[nodiscard]] void* reallocate(void* pointer, std::size_t bytes, const AllocateOptions& options = {});
  /// Resizes a raw block with no move and no copy, or returns false and changes nothing. Within the block's
  /// `reserve` it fails only for want of memory. Added bytes are not initialised.
  [[nodiscard]] bool try_resize(void* pointer, std::size_t bytes);
  void deallocate(void* pointer) noexcept { do_deallocate(pointer); }

  /// Whether a live block, raw or bound, starts at `pointer`.
  [[nodiscard]] bool owns(const void* pointer) const noexcept;
  /// The block's size as requested.
  [[nodiscard]] std::size_t size_of(const void* pointer) const;
  /// A word of the caller's, which a live block carries wherever it moves, and which observers see. It is 0
  /// unless it has been set. From its first such word on, an allocator is as slow as one with an observer.
  [[nodiscard]] std::uintptr_t user_word(const void* pointer) const;
  void set_user_word(const void* pointer, std::uintptr_t word);

  /// Allocates and binds in one step. Throws `OutOfMemory`.
  [[nodiscard]] Handle make_handle(std::size_t bytes, const AllocateOptions& options = {}) {
    return do_make_handle(bytes, *detail::by_address(options));
  }
  /// Gives a raw block to an empty Handle. From here on the block may move, and `pointer` is stale.
  void bind(void* pointer, Handle& handle);
  /// Empties the Handle and returns its block, raw again, where it is now. It must have no pin.
  [[nodiscard]] void* unbind(Handle& handle);
  void unbind_and_deallocate(Handle& handle);
  /// Whether the Handle holds one of this allocator's blocks. A wrapper's are those bound through it.
  [[nodiscard]] bool is_bound(const Handle& handle) const noexcept;
  /// Whether it does, and that block is now at `pointer`.
  [[nodiscard]] bool is_bound(const void* pointer, const Handle& handle) const noexcept;

  /// The free bytes under the capacity (or, with none, in the backend); `unlimited` if neither is known.
  /// It is no promise that a request fits.
  [[nodiscard]] std::size_t available() const noexcept;
  /// Compacts the bound blocks that have no pin. Other threads go on allocating, freeing and pinning.
  RebalanceResult rebalance(const RebalanceOptions& options = {}) { return do_rebalance(options); }
  /// Gives idle memory back to the backend, and returns by how much `reserved_bytes` fell. On `host` the free
  /// pages between blocks go back to the system too, and stay reserved.
  std::size_t trim(const TrimOptions& options = {}) { return do_trim(options); }

  /// Sends this thread's allocations to a pool until the result ends. The pool is made if it is new, and ""
  /// is the default pool. All pools share the capacity, and a free needs none.
  PoolScope pool(std::string_view name, const PoolOptions& options = {});
  /// Waits for the work on these pools, saves their live bytes in a tier, and gives all their memory back.
  /// Returns how much. Pools that are asleep already are left so. Until the wake their blocks may be freed,
  /// but not touched, and allocating or pinning there throws `Error` with `pool_asleep`.
  ///
  /// Throws `OutOfMemory` if the tiers are full, or `Error` with `block_pinned`, or with `unsupported` for a
  /// raw block in a pool that has no pages. All the pools are then as they were.
  std::size_t sleep(const PoolNames& pools = {}, const SleepOptions& options = {});
  /// Brings these pools back, at the same addresses if they have pages, and returns the memory that this
  /// took. Any stream may use their blocks at once. Pools that are awake are left so.
  ///
  /// Throws `OutOfMemory`, or `Error` with `file_failure`. All the pools are then still asleep, and whole.
  std::size_t wake(const PoolNames& pools = {}, const WakeOptions& options = {});

  /// Says that a step of a repeating workload has ended, for `planned` to learn from and for a recording.
  void mark_step();

  /// Says that a raw block is also used on `stream`, which must last until the block is freed or bound.
  void record_stream(const void* pointer, Stream stream);
  /// Promises that `stream` lasts until it is detached or the allocator ends, so that frees on it need no
  /// event. Past 62 streams, more are treated as if unattached. With no driver call, the default pool
  /// cannot see that a stream is being captured into a graph: detach it first, or use a named pool.
  void attach_stream(Stream stream);
  /// Waits for `stream`, which may then be destroyed. No pin on it may be held. Raw blocks that were
  /// allocated on it belong to the default stream from here on.
  void detach_stream(Stream stream);

  [[nodiscard]] Stats stats() const;
  /// Two of those, at almost no cost. While threads have heaps of their own, the first stops them for a
  /// moment.
  [[nodiscard]] std::size_t live_bytes() const noexcept;
  [[nodiscard]] std::size_t reserved_bytes() const noexcept;
  /// One named pool's share of those. Throws `Error` with `invalid_argument` if there is no such pool.
  [[nodiscard]] PoolStats pool_stats(std::string_view name) const;
  /// Sets all peaks to the present values.
  void reset_peaks() noexcept;
  [[nodiscard]] Snapshot snapshot() const;
  [[nodiscard]] const std::shared_ptr<Backend>& backend() const noexcept;

  /// An empty callback removes it.
  void set_pressure_callback(PressureCallback callback);
  /// An empty handler restores the default, which writes one line to stderr.
  void set_error_handler(ErrorHandler handler);
  /// The allocator keeps the observer until it is removed or the allocator ends, so it must not own the
  /// allocator or its Handles. An allocator with none pays nothing for them.
  void add_observer(const std::shared_ptr<Observer>& observer);
  /// Calls that other threads have begun may still reach it.
  void remove_observer(const std::shared_ptr<Observer>& observer);

 protected:
  /// Returns null for zero bytes and for want of memory; other failures throw.
  [[nodiscard]] virtual void* do_allocate(std::size_t bytes, const AllocateOptions& options) = 0;
  /// Returns the block's size, or 0 if there was no raw block to free.
  virtual std::size_t do_deallocate(void* pointer) noexcept = 0;
  /// Resizes a raw block in place, or returns false, and `reallocate` then allocates, copies and frees.
  [[nodiscard]] virtual bool do_resize(void* pointer, std::size_t bytes) = 0;
  virtual void do_bind(void* pointer, Handle& handle) = 0;
  [[nodiscard]] virtual void* do_unbind(Handle& handle) = 0;
  virtual RebalanceResult do_rebalance(const RebalanceOptions& options) = 0;
  virtual std::size_t do_trim(const TrimOptions& options) = 0;

 private:
  friend class detail::Engine;
  friend class detail::Reallocation;
  friend struct detail::HandleAccess;
  friend class ForwardingAllocator;

  explicit AllocatorInterface(detail::Engine& engine) noexcept : engine_(engine) {}

  [[nodiscard]] virtual Handle do_make_handle(std::size_t bytes, const AllocateOptions& options) = 0;
  /// For a wrapper, a pointer to itself, through which its Handles are freed.
  [[nodiscard]] virtual std::shared_ptr<AllocatorInterface> as_wrapper() noexcept = 0;
  [[noreturn]] void throw_out_of_memory(std::size_t bytes) const;

  detail::Engine& engine_;
};

namespace detail {
/// Tells the allocator's error handler of the exception that is being handled.
void report_current_exception(const AllocatorInterface& allocator) noexcept;
}  // namespace detail

}  // namespace berth
BERTH_END_API
