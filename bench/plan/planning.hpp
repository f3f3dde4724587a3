#pragma once

#include <optional>
#include <string>
#include <vector>

#include <berth/plan.hpp>

#include "bench/trace/output_file.hpp"
#include "bench/trace/read_trace.hpp"
#include "policies/solver/plan_around.hpp"

// The way from a user's file to a plan's, which the command and Python share.

namespace berth::bench {

struct PlanInput {
  StaticInstance instance;
  std::vector<std::string> warnings;
};

/// `alignment` is the least of any buffer. By default that is 1 for a static instance, and for a trace that
/// of its recording, or else 256. Throws `TraceError`, or `Error` with `bad_alignment`.
[[nodiscard]] PlanInput read_plan_input(const std::string& path, const ReadOptions& options,
                                        std::optional<std::size_t> alignment);

/// A capacity is a question that deserves an answer, so it gets longer.
[[nodiscard]] constexpr double default_time_limit(bool has_capacity) noexcept {
  return has_capacity ? 60 : 10;
}

[[nodiscard]] constexpr bool is_within_capacity(const Plan& plan) noexcept {
  return plan.outcome != PlanOutcome::not_found && plan.outcome != PlanOutcome::cannot_fit;
}

/// The instance's own table, with a column `offset` last.
void write_plan(const StaticInstance& instance, const Plan& plan, Output& output);
/// Macros for C, whose names begin as that of the file at `path` does.
void write_plan_header(const StaticInstance& instance, const Plan& plan, const std::string& path,
                       Output& output);

}  // namespace berth::bench
