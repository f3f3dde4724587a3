#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include <berth/placement.hpp>

BERTH_BEGIN_API
namespace berth {

/// What a policy asks of the core.
struct PolicyTraits {
  /// The core may keep freed blocks up to this size and reuse them without asking. Above 32 KiB it keeps one
  /// at most, and only if this is `unlimited`.
  std::size_t cache_up_to = 0;
  /// The core makes its bookkeeping for this many blocks up front, and refuses more.
  std::size_t max_blocks = unlimited;
  /// While a freed block waits for its stream, the core may give it to that stream again without asking.
  bool allows_reuse = true;
};

/// How the requests have fared, under a policy that follows a plan.
struct PlanCounts {
  std::uint64_t planned = 0;
  std::uint64_t unplanned = 0;
};

/// Decides where blocks go, and nothing else. Only `place` and `release` must be written.
///
/// The core calls one member at a time, even while one waits for the backend, so a policy needs no
/// synchronisation and must not call its allocator. Handles, pins, stream order, copying and statistics are
/// the core's work. A member that throws must leave the policy as it was.
class Policy {
 public:
  Policy() = default;
  Policy(const Policy&) = delete;
  Policy& operator=(const Policy&) = delete;
  virtual ~Policy() = default;

  /// Read once, after construction.
  [[nodiscard]] virtual PolicyTraits traits() const { return {}; }

  /// Places a block in the segments that the policy holds, or returns none.
  [[nodiscard]] virtual std::optional<Placement> place(const Request& request) = 0;
  /// Takes back a place that it gave.
  virtual void release(const Placement& placement) = 0;

  /// Places a block in a new segment. Called when `place` has failed and the core's caches are flushed.
  [[nodiscard]] virtual std::optional<Placement> grow(const Request& /*request*/) { return std::nullopt; }
  /// Releases idle segments: about `bytes`, and at least one if it has any.
  virtual void trim(std::size_t /*bytes*/) {}
  /// Changes a block's size where it stands, or returns none.
  [[nodiscard]] virtual std::optional<Placement> resize(const Placement& /*placement*/,
                                                        std::size_t /*size*/) {
    return std::nullopt;
  }
  /// The longest free range, with cached blocks counted as free. By default the core works it out, in
  /// O(n log n) for each call of `stats`.
  [[nodiscard]] virtual std::optional<std::size_t> largest_free(const BlockView& /*blocks*/) const {
    return std::nullopt;
  }

  /// The program has marked the end of a step.
  virtual void end_step() {}
  [[nodiscard]] virtual PlanCounts plan_counts() const noexcept { return {}; }

  /// For `berth check`, after each step: throw if the policy's own bookkeeping is wrong. `held` is every
  /// place that it has given and not got back, by segment and offset.
  virtual void verify(std::span<const Placement> /*held*/) const {}

  // The rest is for policies that are registered with `moves_blocks`.

  /// Plans a `rebalance`. The core asks again after the moves, until the plan is empty. It gives up
  /// after 8 plans of which no move could be made, or 8 plans for each block.
  [[nodiscard]] virtual MovePlan plan_compaction(const BlockView& /*blocks*/) { return {}; }
  /// Plans the moves after which `request` can be served. An empty plan lets the request fail.
  [[nodiscard]] virtual MovePlan plan_hole(const Request& /*request*/, const BlockView& /*blocks*/) {
    return {};
  }
  /// Reserves a move's destination, and returns the block's placement there. Other calls may have come
  /// since the plan: if the destination is taken, return none. The source stays reserved too.
  [[nodiscard]] virtual std::optional<Placement> begin_move(const Move& /*move*/) { return std::nullopt; }
  /// Ends all the moves begun since the last call; each `to` is what `begin_move` returned. The first
  /// `copied` were made: free their sources. The rest failed: free their destinations.
  virtual void end_moves(std::span<const Move> /*moves*/, std::size_t /*copied*/) {}
};

}  // namespace berth
BERTH_END_API
