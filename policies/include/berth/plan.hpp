#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <berth/detail/api.hpp>

// Solves offsets ahead of time, for buffers whose lifetimes are known.

BERTH_BEGIN_API
namespace berth {

/// A buffer that lives from `lower` up to, but not including, `upper`. Times are in any unit.
struct PlanBuffer {
  std::uint64_t lower = 0;
  std::uint64_t upper = 0;
  std::size_t size = 0;
  std::size_t alignment = 1;  ///< Its offset is a multiple of this, which need be no power of two.
};

/// The numbers never change.
enum class PlanOutcome : int {
  optimal = 0,     ///< No plan is smaller. It is within the capacity, if one was given.
  fits = 1,        ///< It is within the capacity, so the search ended.
  best_found = 2,  ///< No capacity was given, and the search was ended. A smaller plan may exist.
  not_found = 3,   ///< The search was ended above the capacity. A plan within it may exist.
  cannot_fit = 4,  ///< No plan is within the capacity.
};

/// The enumerator's name.
[[nodiscard]] std::string_view to_string(PlanOutcome outcome) noexcept;

struct PlanProgress {
  std::size_t capacity_bytes = 0;  ///< Of the best plan so far.
  std::size_t lower_bound_bytes = 0;
  std::chrono::duration<double> elapsed{};
};

struct PlanOptions {
  /// Stop at the first plan within this. With none, the search goes on towards the least.
  std::optional<std::size_t> capacity{};
  /// For the search. A first plan is made whatever this is, in some microseconds for each buffer.
  std::chrono::duration<double> time_limit = std::chrono::seconds(10);
  /// Called on the caller's thread, many times a second. Return false to end the search.
  std::function<bool(const PlanProgress&)> progress{};
};

/// Whatever the outcome, no two buffers that are live at once overlap.
struct Plan {
  std::vector<std::size_t> offsets;   ///< One for each buffer.
  std::size_t capacity_bytes = 0;     ///< Where the highest ends.
  std::size_t lower_bound_bytes = 0;  ///< The most that is live at once. The least capacity may be above it.
  PlanOutcome outcome = PlanOutcome::optimal;
};

/// It checks its own answer. The same input gives the same plan, unless time ends the search. Thread-safe.
/// Throws `Error` with `invalid_argument` for a reversed lifetime, `bad_alignment` for one of 0, or
/// `size_overflow` if the sizes add up to more than 2^62.
[[nodiscard]] Plan make_plan(std::span<const PlanBuffer> buffers, const PlanOptions& options = {});

}  // namespace berth
BERTH_END_API
