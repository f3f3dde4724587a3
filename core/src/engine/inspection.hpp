#pragma once

#include <string>

#include <berth/error.hpp>
#include <berth/snapshot.hpp>

#include "core/src/engine/store.hpp"

// Describes an allocator without changing it. The caller holds the lock.

namespace berth::detail {

[[nodiscard]] Stats stats_of(const Store& store, std::uint64_t misuses);
[[nodiscard]] std::vector<SegmentSnapshot> segments_of(const Store& store);

/// Says why a request failed and what would help.
[[nodiscard]] OutOfMemory explain_shortage(const Store& store, std::size_t bytes, bool policy_moves_blocks);

struct Misuse {
  ErrorCode code;
  std::string message;
};

/// Says why `pointer` is not the start of a raw block. O(blocks).
[[nodiscard]] Misuse explain_bad_pointer(const Store& store, const void* pointer);

/// Throws if the core's records or the policy's contradict themselves. No other call may be running.
void verify_records(const Store& store);

}  // namespace berth::detail
