#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include <berth/registry.hpp>

#include "core/src/engine/fork_guard.hpp"
#include "core/src/engine/ladder.hpp"
#include "core/src/engine/store.hpp"
#include "core/src/moving/rebalancer.hpp"
#include "core/src/tiering/fetcher.hpp"
#include "core/src/tiering/prefetcher.hpp"

namespace berth::detail {

/// The one implementation of `AllocatorInterface`. It takes the lock, checks arguments and calls the parts.
///
/// Its members are defined by subject: its life in `engine.cpp`, raw blocks in `engine_blocks.cpp`,
/// Handles and Pins in `engine_handles.cpp`, spilled blocks in `engine_tiers.cpp`, what it does only when
/// watched in `engine_watch.cpp`, and what PyTorch and CuPy need of it in `engine_runtimes.cpp`.
class Engine final : public AllocatorInterface {
 public:
  struct Recipe {
    std::shared_ptr<Backend> backend;
    const PolicyInfo& policy;
    const Options& options;
    std::string spec;
    std::size_t capacity;
    bool is_trusted;
    Tiers tiers;
  };

  /// The engine ends when this pointer's last copy and the last bound block are both gone. Counting bound
  /// blocks under the lock spares each Handle a `shared_ptr`.
  [[nodiscard]] static std::shared_ptr<AllocatorInterface> create(Recipe recipe);

  [[nodiscard]] Store& store() noexcept { return store_; }
  /// Gives the cached blocks back to the policy, as a replay must where a recorded run did.
  void flush_cache();
  [[nodiscard]] Reporter& reporter() noexcept { return store_.reporter; }
  [[nodiscard]] const std::string& spec() const noexcept { return spec_; }
  [[nodiscard]] bool moves_blocks() const noexcept { return rebalancer_ != nullptr; }
  void replace_pressure_callback(std::shared_ptr<PressureCallback> callback) noexcept;

  /// Makes `allocate_for_runtime` work; see `StreamPools`. Call it first, with the allocator's own policy.
  void keep_memory_with_streams(const PolicyInfo& policy);
  /// A raw block that no other stream gets after its free, short of a wait for the device. `stream` need not
  /// outlast the call. Throws `OutOfMemory`.
  [[nodiscard]] void* allocate_for_runtime(std::size_t bytes, const ResolvedStream& stream);
  /// As `record_stream`, for a stream of `owner`, which is another device's backend and outlasts the block.
  void record_far_stream(const void* pointer, Backend& owner, Stream stream);
  /// Waits for the device, before a pin ends that was used on a stream which may be gone.
  void end_unfenced_use(Block& block) noexcept;

  /// Adds an observer, or removes it.
  void set_observing(const std::shared_ptr<Observer>& observer, bool is_observing);

  /// From here on, a raw block that another default allocator made is taken home; see `Succession`.
  void join_succession() noexcept { was_default_.store(true, std::memory_order_relaxed); }
  /// That other allocator, if `pointer` is such a block. Call it unlocked.
  [[nodiscard]] std::shared_ptr<AllocatorInterface> other_home_of(const void* pointer) const;

  /// These throw the misuse if there is no such block at `pointer`. The caller holds the lock.
  [[nodiscard]] Block& raw_block(const void* pointer);
  [[nodiscard]] Block& live_block(const void* pointer);
  void check_request(std::size_t bytes, std::size_t alignment);
  /// Copies between two blocks, after every raw use of `from`.
  void copy_block(const void* to, const void* from, std::size_t bytes, Stream stream);
  /// Zeroes a raw block from `offset` to its end.
  void zero_block(const void* pointer, std::size_t offset, Stream stream);

  /// Waits for the default stream, if the caller named no stream and may touch the block at once.
  void wait_if_for_host(const AllocateOptions& options);
  /// Lowers a raw block's size, and leaves its place as large as it is.
  void truncate(const void* pointer, std::size_t bytes);

  [[nodiscard]] ForeignUse* finish_host_pin(Block& block, Access access);
  [[nodiscard]] ForeignUse* finish_pin(Block& block, Stream stream, Access access);
  void end_foreign_use(Block& block, ForeignUse& use) noexcept;
  void free_abandoned(Block& block) noexcept;

  void prefetch(Block& block);
  void hint(Block& block, Hint hint);
  [[nodiscard]] bool spills_blocks() const noexcept { return spiller_ != nullptr; }
  /// It is asked again after each call of the pressure callback, which may have freed some of them.
  using BlockList = std::function<std::vector<Block*>()>;
  /// If it `spills_blocks`: makes them all resident at once, and returns a bare pin on each to keep it so.
  [[nodiscard]] std::vector<Pin> gather(const BlockList& list, Stream stream);

  /// Keeps the engine alive as a bound block does, until `drop_bound_block`.
  void retain() noexcept;
  /// Ends the engine if nothing else holds it.
  void drop_bound_block() noexcept;
  /// For a failure that no caller can be told of, and that may have left wrong bytes. Call it while handling
  /// the exception, unlocked.
  void give_up_on_device() noexcept;

 private:
  explicit Engine(Recipe recipe);
  ~Engine() override;

  [[nodiscard]] void* do_allocate(std::size_t bytes, const AllocateOptions& options) override;
  std::size_t do_deallocate(void* pointer) noexcept override;
  [[nodiscard]] bool do_resize(void* pointer, std::size_t bytes) override;
  [[nodiscard]] Handle do_make_handle(std::size_t bytes, const AllocateOptions& options) override;
  void do_bind(void* pointer, Handle& handle) override;
  [[nodiscard]] void* do_unbind(Handle& handle) override;
  RebalanceResult do_rebalance(const RebalanceOptions& options) override;
  std::size_t do_trim(const TrimOptions& options) override;
  [[nodiscard]] std::shared_ptr<AllocatorInterface> as_wrapper() noexcept override { return nullptr; }

  static constexpr std::size_t largest_size = PTRDIFF_MAX;

  [[nodiscard]] bool is_simple(const AllocateOptions& options) const noexcept {
    const bool is_aligned = options.alignment == 0 || (options.alignment <= store_.heap.default_alignment() &&
                                                       (options.alignment & (options.alignment - 1)) == 0);
    return is_aligned && !options.zeroed;
  }
  [[nodiscard]] bool is_plain(const AllocateOptions& options) const noexcept {
    return is_simple(options) && store_.device.is_plain();
  }

  /// The fast path: a plain request that the cache or the policy can serve at once. Otherwise null.
  /// The caller holds the lock.
  [[nodiscard]] Block* take_at_once(std::size_t bytes, const AllocateOptions& options) {
    if (bytes - 1 >= largest_size || !is_plain(options)) return nullptr;
    Block* const block =
        store_.heap.take(bytes, reinterpret_cast<std::uintptr_t>(options.stream.value_or(Stream()).native()),
                         store_.ledger.live_bytes);
    if (block != nullptr) make_live(*block, bytes);
    return block;
  }

  /// The same on an asynchronous backend, for the stream that needs no fence.
  [[nodiscard]] Block* take_at_home(std::size_t bytes, const AllocateOptions& options);

  void make_live(Block& block, std::size_t bytes) noexcept {
    block.kind = Block::Kind::raw;
    block.size = bytes;
    store_.ledger.add(block);
  }

  /// The slow path, for any request. It takes `lock`, and returns a raw block that is zeroed if asked.
  [[nodiscard]] Block* take_slowly(Lock& lock, std::size_t bytes, const AllocateOptions& options);
  /// From the cache or the policy's segments, as on the fast path: a watched run must place blocks as an
  /// unwatched one does.
  [[nodiscard]] Block* take_from_heap(std::size_t bytes, const Request& request);
  [[nodiscard]] Block* take_for_stream(Lock& lock, const Pressure& pressure, const Request& request,
                                       const KnownStream& stream);
  [[nodiscard]] void* allocate_contended(std::size_t bytes, const AllocateOptions& options);
  [[nodiscard]] void* allocate_and_unlock(std::size_t bytes, const AllocateOptions& options);
  std::size_t deallocate_contended(void* pointer) noexcept;
  /// `block` is what the index has at `pointer`.
  std::size_t deallocate_and_unlock(void* pointer, Block* block) noexcept;
  void deallocate_stranger(void* pointer);
  [[nodiscard]] void* allocate_slowly(std::size_t bytes, const AllocateOptions& options);
  [[nodiscard]] Block* take_for_runtime(std::size_t bytes, const ResolvedStream& stream);
  [[nodiscard]] void* allocate_for_runtime_slowly(std::size_t bytes, Stream native);
  [[nodiscard]] Handle make_handle_slowly(std::size_t bytes, const AllocateOptions& options);
  [[noreturn]] void throw_bad_pointer(const void* pointer);

  /// Frees a live block. If it is being moved, that move's commit disposes of it.
  void free_block(Block& block) {
    if (store_.is_watched) [[unlikely]] {
      return free_watched(block);
    }
    store_.ledger.remove(block);
    if (block.is_moving()) [[unlikely]] {
      block.kind = Block::Kind::pending;
    } else {
      store_.dispose(block);
    }
  }

  /// Call it while handling the exception, unlocked.
  void report_failed_free() noexcept;

  [[nodiscard]] std::unique_ptr<Policy> policy_for(const PolicyInfo& info, const Options& options,
                                                   bool is_trusted);
  void start_checking(const Options& options);
  void start_recording(const Recipe& recipe);

  // The caller holds the lock, which these drop to call observers and the error handler.

  void make_live_watched(Block& block, std::size_t bytes, const KnownStream& stream);
  void resize_block(Block& block, const Placement& placement, std::size_t bytes);
  void free_watched(Block& block);
  void tell_shortage(std::size_t bytes);
  void tell_what_is_left() noexcept;
  /// Takes the lock. Returns what the pin must end with: `use`, or if that is null a stand-in for one.
  [[nodiscard]] ForeignUse* record_pin(const Block& block, StreamId stream, ForeignUse* use);

  [[nodiscard]] Handle attach(Block& block) noexcept;
  [[nodiscard]] Handle attach_unused(Block& block) noexcept;
  void free_unusual(Block& block) noexcept;
  /// Returns the block's wrapper, for the caller to drop once it has unlocked.
  [[nodiscard]] static std::shared_ptr<AllocatorInterface> make_raw(Block& block) noexcept;
  void free_through_wrapper(Block& block) noexcept;
  void wait_for_move(const Block& block) const;
  /// Notes a pin on a tracked block, and brings that back if it is spilled.
  void attend(Block& block, Stream stream, Access access);

  /// Ends the engine if nothing else holds it.
  void orphan() noexcept;
  void end() noexcept;
  void release_segments() noexcept;

  Store store_;
  std::size_t bound_blocks_ = 0;
  std::uint64_t binding_flags_;  ///< What each new binding's state starts with.
  bool orphaned_ = false;

  ForkGuard fork_guard_;
  std::unique_ptr<Rebalancer> rebalancer_;
  std::unique_ptr<Spiller> spiller_;  ///< Null unless the policy spills, as the last two are.
  std::unique_ptr<Ladder> ladder_;
  std::unique_ptr<Fetcher> fetcher_;
  std::unique_ptr<Prefetcher> prefetcher_;
  std::string spec_;
  std::size_t guard_bytes_ = 0;
  ForeignUse recorded_use_;  ///< Makes the end of a pin come back here, to be recorded.
  std::atomic<bool> was_default_{false};
};

}  // namespace berth::detail
