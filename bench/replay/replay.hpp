#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include <berth/allocator_interface.hpp>

#include "bench/replay/setup.hpp"
#include "bench/trace/trace.hpp"

namespace berth::bench {

struct ReplayOptions {
  bool raw = false;     ///< Unbound pointers in place of Handles.
  bool verify = false;  ///< Fill each block with its own pattern, and check it when freed and at the end.
  bool stop_at_failure = false;
  ProgressCallback progress{};
  /// Sees the allocator before its first use.
  std::function<void(AllocatorInterface& allocator)> before_run{};
  /// Hears the index of each event before it runs, and `unlimited` after the last that does.
  std::function<void(std::size_t event)> before_event{};
  bool serves_fatal_request = false;  ///< See `Trace::fatal_event`.
  bool follows_a_runtime = false;     ///< See `Setup::follows_a_runtime`.
  bool ignores_pools = false;         ///< See `Setup::ignores_pools`.
  bool spills_tensors = false;        ///< See `Setup::spills_tensors`.
  /// The policy is offered for raw pointers, so its pools may not sleep by the Handles that a replay adds.
  bool stands_for_raw_pointers = false;
  bool splits_lump = false;  ///< See `Trace::begins_with_lump`, and `lump_piece_of`.
};

struct ReplayResult {
  Stats stats;  ///< After the last event.
  std::size_t failed_allocations = 0;
  std::string first_failure;  ///< Which event, and the allocator's explanation.
  std::optional<std::size_t> first_failed_event{};
  std::size_t verified_bytes = 0;
  std::size_t corrupted_blocks = 0;
  double ns_per_event = 0;
  std::vector<TierSnapshot> tiers{};   ///< Empty if nothing was spilled.
  std::size_t first_failed_bytes = 0;  ///< What the allocator lacked room for. A wake needs whole pages.
  std::vector<bool>
      asleep_at_failure{};  ///< By pool. One that could not sleep is awake, whatever the trace says.

  [[nodiscard]] bool succeeded() const noexcept { return failed_allocations == 0 && corrupted_blocks == 0; }
};

/// The blocks in a lump are taken to be as large as the largest other one, so that they can spill in turn.
[[nodiscard]] std::size_t lump_piece_of(const Trace& trace);

/// Runs a trace on one thread, and frees what it leaves live. A block that does not fit is counted and
/// skipped. Throws `Error` with `unsupported` if asked to verify a backend that has no bytes.
[[nodiscard]] ReplayResult replay(const Trace& trace, AllocatorInterface& allocator,
                                  const ReplayOptions& options);

/// The same on a fresh allocator. If that cannot even be made, every allocation counts as failed.
[[nodiscard]] ReplayResult replay(const Trace& trace, const Setup& setup, const ReplayOptions& options);

}  // namespace berth::bench
