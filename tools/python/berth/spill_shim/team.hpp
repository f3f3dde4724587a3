#pragma once

#include <ATen/Parallel.h>
#include <pthread.h>

#include <shared_mutex>

// OpenMP's entry for a parallel region, in whichever library PyTorch has loaded. Compiling with OpenMP could
// load a second one.
extern "C" [[gnu::weak, gnu::visibility("default")]] void
GOMP_parallel(  // NOLINT(readability-identifier-naming)
    void (*task)(void*), void* context, unsigned threads, unsigned flags);

namespace berth::spill_shim {

/// Lends PyTorch's own threads to Berth, for copying.
class Team {
 public:
  /// A fork takes OpenMP's locks, and then waits for a thread that is spilling. So that thread must leave the
  /// team before those locks are taken, and the handler that is registered last runs first.
  static void prepare_for_forks() {
    static_cast<void>(at::get_num_threads());  // OpenMP starts, and registers its own.
    // A child keeps it locked, since OpenMP's threads do not survive a fork.
    const auto before = [] { is_child ? void() : in_use().lock(); };
    const auto in_parent = [] { is_child ? void() : in_use().unlock(); };
    pthread_atfork(before, in_parent, [] { is_child = true; });
  }

  /// As `RuntimeThreads::team`.
  static bool run(void (*task)(void*), void* context) {
    const std::shared_lock lock(in_use(), std::try_to_lock);
    if (!lock || GOMP_parallel == nullptr || at::get_num_threads() == 1) return false;
    GOMP_parallel(task, context, 0, 0);
    return true;
  }

 private:
  [[nodiscard]] static std::shared_mutex& in_use() {
    static std::shared_mutex mutex;
    return mutex;
  }

  static inline bool is_child = false;
};

}  // namespace berth::spill_shim
