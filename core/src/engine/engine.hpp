#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include <berth/registry.hpp>

#include "core/src/engine/bound_blocks.hpp"
#include "core/src/engine/pins.hpp"
#include "core/src/engine/raw_blocks.hpp"
#include "core/src/engine/resizer.hpp"
#include "core/src/engine/sleeper.hpp"
#include "core/src/freeing/free_pages.hpp"
#include "core/src/streams/running_copies.hpp"
#include "core/src/support/fork_guard.hpp"

namespace berth::detail {

/// The one implementation of `AllocatorInterface`. It makes the parts, gives each those that it needs, and
/// ends them. Beyond that it has only the short paths of the commonest calls, and the calls that span several
/// parts.
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): each part comes after those that it uses.
class Engine final : public AllocatorInterface, private ForkListener {
 public:
  struct Recipe {
    std::shared_ptr<Backend> backend;
    const PolicyInfo& policy;
    const Options& options;
    std::string spec;
    std::size_t capacity;
    bool is_trusted;
    Tiers tiers;
    const Registry& registry;
  };

  /// The engine ends when this pointer's last copy and the last bound block are both gone.
  [[nodiscard]] static std::shared_ptr<AllocatorInterface> create(Recipe recipe);
  /// Ends the engine if `BoundBlocks` says that nothing holds it.
  void end_if(bool was_last_holder) noexcept {
    // In a forked child even destroying a fence or the backend would call a driver that belongs to the
    // parent.
    if (was_last_holder && !device_.is_forked()) delete this;
  }
  /// For a block whose Handle and pins are all gone.
  void free_abandoned(Block& block) noexcept;

  // The parts that the public classes call. No part has these.
  [[nodiscard]] AllocatorLock& lock() noexcept { return lock_; }
  [[nodiscard]] ErrorReporter& reporter() noexcept { return reporter_; }
  [[nodiscard]] Device& device() noexcept { return device_; }
  [[nodiscard]] SegmentTable& segments() noexcept { return segments_; }
  [[nodiscard]] BlockTable& blocks() noexcept { return blocks_; }
  [[nodiscard]] Pools& pools() noexcept { return pools_; }
  [[nodiscard]] ThreadHeaps& heaps() noexcept { return heaps_; }
  [[nodiscard]] const PoolScopes& scopes() const noexcept { return scopes_; }
  [[nodiscard]] StreamOrder& order() noexcept { return order_; }
  [[nodiscard]] StreamPools& stream_pools() noexcept { return stream_pools_; }
  [[nodiscard]] Captures& captures() noexcept { return captures_; }
  [[nodiscard]] Reclaimer& reclaimer() noexcept { return reclaimer_; }
  [[nodiscard]] RunningCopies& running_copies() noexcept { return running_copies_; }
  [[nodiscard]] Watchers& watchers() noexcept { return watchers_; }
  [[nodiscard]] FreePages& free_pages() noexcept { return free_pages_; }
  [[nodiscard]] BriefHolds& brief_holds() noexcept { return brief_holds_; }
  [[nodiscard]] OomRecovery& recovery() noexcept { return recovery_; }
  [[nodiscard]] Inspector& inspector() noexcept { return inspector_; }
  [[nodiscard]] BlockSupply& supply() noexcept { return supply_; }
  [[nodiscard]] RawBlocks& raw_blocks() noexcept { return raw_blocks_; }
  [[nodiscard]] Resizer& resizer() noexcept { return resizer_; }
  [[nodiscard]] Sleeper& sleeper() noexcept { return sleeper_; }
  [[nodiscard]] BoundBlocks& bound_blocks() noexcept { return bound_blocks_; }
  [[nodiscard]] Pins& pins() noexcept { return pins_; }
  /// Null until it is started. It needs no lock.
  [[nodiscard]] InPlace* in_place() const noexcept {
    return started_in_place_.load(std::memory_order_acquire);
  }

  [[nodiscard]] const std::string& spec() const noexcept { return spec_; }
  [[nodiscard]] bool moves_blocks() const noexcept { return rebalancer_ != nullptr; }
  void keep_memory_with_streams(const PolicyInfo& policy);
  /// Returns why it cannot, or nothing.
  [[nodiscard]] std::string start_spilling_in_place(const RuntimeThreads& threads);
  /// Returns the number for `leave_pool`, which may end the engine.
  [[nodiscard]] std::uint64_t enter_pool(std::string_view name, const PoolOptions& options);
  void leave_pool(std::uint64_t scope) noexcept;
  void end_step();
  void flush_cache();
  void trim_pool(std::string_view name);
  void restart_peaks() noexcept;
  /// The caller owns the lock.
  void start_recording(const std::string& pattern, std::string_view warning);

 private:
  explicit Engine(Recipe recipe);
  ~Engine() override;

  [[nodiscard]] void* do_allocate(std::size_t bytes, const AllocateOptions& options) override;
  std::size_t do_deallocate(void* pointer) noexcept override;
  [[nodiscard]] bool do_resize(void* pointer, std::size_t bytes) override {
    return resizer_.resize_in_place(pointer, bytes);
  }
  [[nodiscard]] Handle do_make_handle(std::size_t bytes, const AllocateOptions& options) override;
  void do_bind(void* pointer, Handle& handle) override { bound_blocks_.bind(pointer, handle); }
  [[nodiscard]] void* do_unbind(Handle& handle) override { return bound_blocks_.unbind(handle); }
  RebalanceResult do_rebalance(const RebalanceOptions& options) override;
  std::size_t do_trim(const TrimOptions& options) override;
  [[nodiscard]] std::shared_ptr<AllocatorInterface> as_wrapper() noexcept override { return nullptr; }

  // In engine_short_paths.cpp, with the four calls that use them.
  [[nodiscard]] Block* take_cached(std::size_t bytes) noexcept;
  [[nodiscard]] Block* take_at_once(std::size_t bytes, const AllocateOptions& options);
  void free_live(Block& block) noexcept;
  [[nodiscard]] bool suits_a_heap(const AllocateOptions& options) const noexcept;
  [[nodiscard]] Block* take_from_heaps(std::size_t bytes, const AllocateOptions& options,
                                       ThreadHeaps::Use use);
  void lock_and_note_wait() noexcept;
  void visit_and_note_wait() noexcept;
  // These end the pass that they are given, or the hold on the lock.
  void tell_and_unlock() noexcept;
  [[nodiscard]] void* allocate_as_favourite(std::size_t bytes, Pass& pass);
  [[nodiscard]] void* allocate_in_heap(std::size_t bytes, ThreadHeap& heap);
  [[nodiscard]] void* allocate_and_unlock(std::size_t bytes, const AllocateOptions& options);
  [[nodiscard]] Handle make_handle_and_unlock(std::size_t bytes, const AllocateOptions& options);
  std::size_t deallocate_as_favourite(void* pointer, Pass& pass) noexcept;
  std::size_t give_back_as_favourite(BlockIndex::Entry entry, Pass& pass) noexcept;
  static std::size_t deallocate_in_heap(Block& block, ThreadHeap& heap) noexcept;
  std::size_t deallocate_and_unlock(void* pointer) noexcept;
  [[nodiscard]] void* allocate_with_options(std::size_t bytes, const AllocateOptions& options);
  [[nodiscard]] void* allocate_with_no_pass(std::size_t bytes, const AllocateOptions& options);
  [[nodiscard]] Handle make_handle_with_no_pass(std::size_t bytes, const AllocateOptions& options);
  std::size_t deallocate_with_no_pass(void* pointer) noexcept;

  void start_moving(Recipe& recipe);
  void start_main_pool(const Recipe& recipe);
  void start_named_pools(const Recipe& recipe);
  void start_thread_heaps(const Options& options);
  /// Whether the policy wants all memory in one piece, to move blocks in.
  [[nodiscard]] bool compacts() const noexcept {
    return moves_blocks() && PagedPlacer::of(pools_.main().policy()) == nullptr;
  }
  /// For a call that promises that what it released is back, and that throws the backend's failure to take
  /// it.
  void finish_call();
  void do_chores() noexcept;
  void wind_down() noexcept override;
  void before_fork() noexcept override;
  void after_fork(bool is_child) noexcept override;
  void release_segments() noexcept;

  AllocatorLock lock_;
  ErrorReporter reporter_{lock_};
  Device device_;
  SegmentTable segments_;
  BlockTable blocks_{segments_, reporter_};
  Pools pools_{segments_, blocks_, reporter_};
  ThreadHeaps heaps_{lock_, device_, segments_, blocks_, pools_.main(), reporter_};
  PoolScopes scopes_{device_, pools_};
  StreamOrder order_{lock_, device_, segments_, blocks_, pools_};
  StreamPools stream_pools_{segments_, blocks_.ledger(), pools_, order_};
  Captures captures_{lock_, segments_, pools_};
  RunningCopies running_copies_;
  Watchers watchers_{lock_, device_, segments_, blocks_, pools_, order_.uses(), reporter_};
  Reclaimer reclaimer_{lock_,  device_,       segments_, blocks_,   pools_,   heaps_,
                       order_, stream_pools_, captures_, watchers_, reporter_};
  FreePages free_pages_{lock_, device_, segments_, blocks_, heaps_};
  BriefHolds brief_holds_;
  Mover mover_{lock_, device_, blocks_, pools_, order_, watchers_};
  TrackedBlocks tracked_{blocks_};
  std::unique_ptr<Rebalancer> rebalancer_;  ///< Null unless the policy moves blocks.
  std::unique_ptr<Tiering> tiering_;        ///< Null unless it spills them.
  std::unique_ptr<InPlace> in_place_;
  std::atomic<InPlace*> started_in_place_{nullptr};
  OomRecovery recovery_{lock_,         device_,     segments_,
                        blocks_,       pools_,      order_,
                        stream_pools_, reclaimer_,  watchers_.recorder(),
                        mover_.turn(), brief_holds_};
  Sleeper sleeper_{lock_,     device_,    segments_, blocks_, pools_,    order_,   running_copies_,
                   watchers_, reclaimer_, tracked_,  mover_,  recovery_, reporter_};
  Inspector inspector_;
  BlockSupply supply_{lock_,         device_,   segments_, blocks_,    pools_,    scopes_,    order_,
                      stream_pools_, captures_, watchers_, reclaimer_, recovery_, inspector_, reporter_};
  RawBlocks raw_blocks_{lock_,  device_,       segments_, blocks_,  pools_,
                        order_, stream_pools_, captures_, reporter_};
  Resizer resizer_{lock_,  device_, segments_,     blocks_,   pools_,
                   heaps_, order_,  stream_pools_, watchers_, recovery_};
  BoundBlocks bound_blocks_{*this,         lock_,     device_,    blocks_, pools_,       stream_pools_,
                            order_.uses(), watchers_, reclaimer_, supply_, brief_holds_, reporter_};
  Pins pins_{lock_,     device_,   blocks_.ledger(), pools_,       order_,
             watchers_, recovery_, supply_,          brief_holds_, reporter_};
  std::string spec_;
  std::optional<SlowWork> wait_for_fork_;
  ForkGuard fork_guard_{*this};
};

/// For a bound block. It takes the lock.
[[nodiscard]] inline std::uintptr_t user_word_of(const Block& block) {
  const Lock lock(block.engine().lock());
  return block.engine().watchers().words().of(block);
}

}  // namespace berth::detail
