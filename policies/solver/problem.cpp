#include "policies/solver/problem.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace berth::detail {
namespace {

/// Each level of splitting takes a pass, and nested lifetimes have as many levels as buffers.
constexpr std::size_t most_passes = 16;

/// Numbers the sections of buffers that are in the order of `lower`.
PlanProblem in_sections(std::span<const PlanBuffer> buffers, std::span<const std::size_t> members,
                        std::size_t base) {
  PlanProblem problem{base, std::vector<PlanItem>(members.size()), {}, base};
  std::vector<std::size_t> by_end(members.size());
  std::iota(by_end.begin(), by_end.end(), 0);
  std::ranges::sort(by_end, {}, [&](std::size_t item) { return buffers[members[item]].upper; });
  std::size_t born = 0;
  std::size_t load = 0;
  for (const std::size_t dying : by_end) {
    const std::size_t born_before = born;
    for (; born < members.size() && buffers[members[born]].lower < buffers[members[dying]].upper; ++born) {
      const PlanBuffer& buffer = buffers[members[born]];
      problem.items[born] = {static_cast<std::uint32_t>(problem.loads.size()), 0, buffer.size,
                             buffer.alignment, members[born]};
      load += buffer.size;
    }
    if (born != born_before) problem.loads.push_back(load);
    problem.lower_bound = std::max(problem.lower_bound, base + load);
    problem.items[dying].end = static_cast<std::uint32_t>(problem.loads.size());
    load -= problem.items[dying].size;
  }
  return problem;
}

/// What a size must be a multiple of, to go below the others and leave each of their offsets aligned. 0 if
/// none is.
std::size_t common_alignment(const PlanProblem& problem) noexcept {
  std::size_t largest = 1;
  for (const PlanItem& item : problem.items) largest = std::max(largest, item.alignment);
  const bool divides = std::all_of(problem.items.begin(), problem.items.end(),
                                   [&](const PlanItem& item) { return largest % item.alignment == 0; });
  return divides ? largest : 0;
}

void note_fixed_items(FixedOffsets fixed, PlanProblem& problem) {
  for (std::uint32_t index = 0; index < problem.items.size() && !fixed.empty(); ++index) {
    const PlanItem& item = problem.items[index];
    const std::optional<std::size_t> offset = fixed[item.buffer];
    if (!offset) continue;
    problem.fixed.emplace_back(index, *offset);
    problem.lower_bound = std::max(problem.lower_bound, *offset + item.size);
  }
}

struct Part {
  std::vector<std::size_t> members;  ///< In the order of `lower`.
  std::size_t base = 0;
};

void add_parts(std::span<const PlanBuffer> buffers, const Part& whole, std::vector<Part>& parts) {
  std::uint64_t end = 0;
  for (const std::size_t member : whole.members) {
    if (buffers[member].lower >= end) parts.push_back({{}, whole.base});
    parts.back().members.push_back(member);
    end = std::max(end, buffers[member].upper);
  }
}

}  // namespace

std::vector<PlanProblem> split_into_problems(std::span<const PlanBuffer> buffers, FixedOffsets fixed,
                                             std::span<std::size_t> offsets) {
  std::ranges::transform(fixed, offsets.begin(), [](const auto& offset) { return offset.value_or(0); });
  Part all;
  for (std::size_t index = 0; index < buffers.size(); ++index) {
    if (buffers[index].size != 0 && buffers[index].lower != buffers[index].upper)
      all.members.push_back(index);
  }
  std::ranges::stable_sort(all.members, {}, [&](std::size_t member) { return buffers[member].lower; });
  std::vector<Part> parts;
  add_parts(buffers, all, parts);

  std::vector<PlanProblem> problems;
  for (std::size_t pass = 1; !parts.empty(); ++pass) {
    for (const Part& part : std::exchange(parts, {})) {
      PlanProblem problem = in_sections(buffers, part.members, part.base);
      note_fixed_items(fixed, problem);
      const std::size_t alignment =
          pass < most_passes && problem.fixed.empty() ? common_alignment(problem) : 0;
      Part rest{{}, part.base};
      for (const PlanItem& item : problem.items) {
        if (alignment != 0 && item.size % alignment == 0 && item.end - item.begin == problem.loads.size()) {
          offsets[item.buffer] = std::exchange(rest.base, rest.base + item.size);
        } else {
          rest.members.push_back(item.buffer);
        }
      }
      rest.base == part.base ? problems.push_back(std::move(problem)) : add_parts(buffers, rest, parts);
    }
  }
  return problems;
}

}  // namespace berth::detail
