#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <thread>

#include "core/src/tiering/fetcher.hpp"
#include "core/src/tiering/spiller.hpp"

namespace berth::detail {

/// Brings blocks back, or writes them ahead, beside the caller's work, on a stream of its own. Where that
/// takes the host's time, it is done by a thread that lasts while there is some to do. A failure is left for
/// the block's next pin to meet.
class Prefetcher {
 public:
  Prefetcher(AllocatorLock& lock, Device& device, const StreamOrder& order, TrackedBlocks& tracked,
             Mover& mover, Fetcher& fetcher, Spiller& spiller)
      : lock_(lock),
        device_(device),
        order_(order),
        tracked_(tracked),
        mover_(mover),
        fetcher_(fetcher),
        spiller_(spiller) {}
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  ~Prefetcher() { assert(!worker_.joinable()); }

  /// The caller holds the block and owns the lock, which this may drop.
  void request(Block& block);
  /// The same, to have the block written to a tier while it stays.
  void request_copy(Block& block);
  /// Call it unlocked, before the allocator ends.
  void stop() noexcept;
  void forget_parents_thread() noexcept;

 private:
  struct Job {
    Block* block;
    std::uint64_t generation;
    bool writes = false;
  };

  void start(const Job& job, bool takes_no_time);
  void run(const Job& job) noexcept;
  void work() noexcept;

  AllocatorLock& lock_;
  Device& device_;
  const StreamOrder& order_;
  TrackedBlocks& tracked_;
  Mover& mover_;
  Fetcher& fetcher_;
  Spiller& spiller_;
  // The lock guards the rest.
  std::shared_ptr<void> stream_;
  std::deque<Job> jobs_;
  std::thread worker_;
  bool is_working_ = false;
};

}  // namespace berth::detail
