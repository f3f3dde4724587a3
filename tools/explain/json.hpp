#pragma once

#include <optional>
#include <span>

#include <berth/plan.hpp>

#include "bench/trace/trace.hpp"
#include "tools/explain/comparison.hpp"
#include "tools/explain/difference.hpp"
#include "tools/explain/json_value.hpp"
#include "tools/explain/summary.hpp"

// Output for programs. A key, once released, keeps its name and meaning.

namespace berth::bench {

/// Each of these is the whole answer of one command for one trace.
[[nodiscard]] Json describe_inspection(const std::string& path, const Trace& trace, const Findings& findings,
                                       std::span<const Diagnosis> diagnoses);
[[nodiscard]] Json describe_replay(const std::string& path, const Trace& trace, const Setup& setup, bool raw,
                                   const ReplayResult& result, const std::optional<Diagnosis>& diagnosis);
[[nodiscard]] Json describe_fit(const std::string& path, const Trace& trace, const Setup& setup, bool raw,
                                std::optional<std::size_t> least);
[[nodiscard]] Json describe_comparison(const std::string& path, const Trace& trace,
                                       const Comparison& comparison, std::optional<std::size_t> capacity);
[[nodiscard]] Json describe_difference(const ComparedRun& old_run, const ComparedRun& new_run,
                                       const Difference& difference);

[[nodiscard]] Json describe_plan(const Plan& plan);
[[nodiscard]] Json describe_groups(std::span<const BlockGroup> groups);
[[nodiscard]] Json describe_summary(const Summary& summary);

/// A row for each answer, or for each policy in one. A list or an object goes in its cell as JSON.
[[nodiscard]] std::string to_csv(Json::Array answers);

}  // namespace berth::bench
