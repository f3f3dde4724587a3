#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <berth/size.hpp>

// An allocator's figures in the form in which PyTorch reports them.

namespace berth::detail {

struct Figure {
  void add(std::int64_t amount) noexcept {
    current += amount;
    added += amount;
    peak = std::max(peak, current);
  }
  void remove(std::int64_t amount) noexcept {
    current -= amount;
    removed += amount;
  }
  void move_to(std::int64_t amount) noexcept {
    amount > current ? add(amount - current) : remove(current - amount);
  }

  std::int64_t current = 0;
  std::int64_t peak = 0;
  std::int64_t added = 0;
  std::int64_t removed = 0;
};

/// A figure in all, and apart for small and large requests.
struct SizeClasses {
  static constexpr std::size_t largest_small = 1_MiB;

  void add(bool is_small, std::size_t amount) noexcept {
    all.add(static_cast<std::int64_t>(amount));
    (is_small ? small : large).add(static_cast<std::int64_t>(amount));
  }
  void remove(bool is_small, std::size_t amount) noexcept {
    all.remove(static_cast<std::int64_t>(amount));
    (is_small ? small : large).remove(static_cast<std::int64_t>(amount));
  }

  Figure all;
  Figure small;
  Figure large;
};

struct RuntimeFigures {
  SizeClasses blocks;
  SizeClasses rounded_bytes;
  SizeClasses requested_bytes;
  SizeClasses runs;  ///< Segments, and of paged ones each run of pages that have memory.
  SizeClasses reserved_bytes;
  // The next four change only when they are read, since they take a look at every block.
  SizeClasses active_blocks;   ///< The live ones, and freed ones that wait for a stream or a capture.
  SizeClasses active_bytes;    ///< Rounded.
  SizeClasses split_segments;  ///< Those without pages that are partly in use.
  SizeClasses split_bytes;     ///< What is free in them.
  std::int64_t retries = 0;    ///< How often a request has needed idle memory released.
  std::int64_t takes = 0;      ///< Of memory from the backend.
  std::int64_t returns = 0;
  std::int64_t host_waits = 0;
};

}  // namespace berth::detail
