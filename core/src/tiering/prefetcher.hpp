#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <thread>

#include "core/src/tiering/fetcher.hpp"

namespace berth::detail {

/// Brings blocks back beside the caller's work, on a stream of its own. Where that takes the host's time, it
/// is done by a thread that lasts while there is some to do. A failure is left for the block's next pin to
/// meet.
class Prefetcher {
 public:
  Prefetcher(Store& store, Fetcher& fetcher) : store_(store), fetcher_(fetcher) {}
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  /// Call it unlocked.
  ~Prefetcher();

  /// The caller holds the lock, which this may drop, and the block.
  void request(Lock& lock, Block& block);

 private:
  struct Job {
    Block* block;
    std::uint64_t generation;
  };

  void run(Lock& lock, const Job& job) noexcept;
  void work() noexcept;
  void forget_parents_thread() noexcept;

  // The allocator's lock guards all of these.
  Store& store_;
  Fetcher& fetcher_;
  std::shared_ptr<void> stream_;
  std::deque<Job> jobs_;
  std::thread worker_;
  bool is_working_ = false;
  unsigned lineage_ = 0;
};

}  // namespace berth::detail
