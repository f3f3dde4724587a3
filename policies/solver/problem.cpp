#include "policies/solver/problem.hpp"

#include <algorithm>
#include <functional>
#include <utility>

namespace berth::detail {
namespace {

/// Each level of splitting takes a pass, and nested lifetimes have as many levels as buffers.
constexpr std::size_t most_passes = 16;
constexpr std::uint64_t work_of_a_part = 1000;

/// Numbers the sections of buffers that are in the order of `lower`.
Task cut_into_sections(Pace& pace, std::span<const PlanBuffer> buffers, std::span<const std::size_t> members,
                       PlanProblem& problem) {
  std::vector<std::size_t> by_end;
  co_await pace.fill(by_end, members.size(), 0, std::identity());
  co_await pace.sort(by_end, [&](std::size_t item) { return buffers[members[item]].upper; });
  problem.items.reserve(members.size());
  problem.loads.reserve(members.size());
  std::size_t dead = 0;
  std::size_t load = 0;
  bool has_risen = false;
  co_await pace.repeat(2 * members.size(), 40, [&](std::size_t /*change*/) {
    const std::size_t born = problem.items.size();
    if (born < members.size() && buffers[members[born]].lower < buffers[members[by_end[dead]]].upper) {
      const PlanBuffer& buffer = buffers[members[born]];
      problem.items.push_back({static_cast<std::uint32_t>(problem.loads.size()), 0, buffer.size,
                               buffer.alignment, members[born]});
      load += buffer.size;
      has_risen = true;
      return;
    }
    if (std::exchange(has_risen, false)) problem.loads.push_back(load);
    problem.lower_bound = std::max(problem.lower_bound, problem.base + load);
    PlanItem& dying = problem.items[by_end[dead++]];
    dying.end = static_cast<std::uint32_t>(problem.loads.size());
    load -= dying.size;
  });
}

/// What a size must be a multiple of, to go below the others and leave each of their offsets aligned. 0 if
/// none is.
Task find_common_alignment(Pace& pace, const std::vector<PlanItem>& items, std::size_t& common) {
  std::size_t largest = 1;
  co_await pace.repeat(items.size(), 4,
                       [&](std::size_t item) { largest = std::max(largest, items[item].alignment); });
  common = largest;
  co_await pace.repeat(items.size(), 6,
                       [&](std::size_t item) { common = largest % items[item].alignment == 0 ? common : 0; });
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

/// Some buffers in a row, of a list that is in the order of `lower`.
struct Part {
  std::size_t first = 0;
  std::size_t count = 0;
  std::size_t base = 0;
};

Task add_parts(Pace& pace, std::span<const PlanBuffer> buffers, std::span<const std::size_t> members,
               Part whole, std::deque<Part>& parts) {
  std::uint64_t end = 0;
  co_await pace.repeat(whole.count, 10, [&](std::size_t number) {
    const PlanBuffer& buffer = buffers[members[whole.first + number]];
    if (buffer.lower >= end) parts.push_back({whole.first + number, 0, whole.base});
    ++parts.back().count;
    end = std::max(end, buffer.upper);
  });
}

}  // namespace

Task split_into_problems(Pace& pace, std::span<const PlanBuffer> buffers, FixedOffsets fixed, Split& split) {
  std::vector<std::size_t> members;
  members.reserve(buffers.size());
  co_await pace.fill(split.offsets, buffers.size(), 16, [&](std::size_t index) {
    if (buffers[index].size != 0 && buffers[index].lower != buffers[index].upper) members.push_back(index);
    return fixed.empty() ? 0 : fixed[index].value_or(0);
  });
  co_await pace.sort(members, [&](std::size_t member) { return buffers[member].lower; });
  std::deque<Part> parts;
  co_await add_parts(pace, buffers, members, {0, members.size(), 0}, parts);

  for (std::size_t pass = 1; !parts.empty(); ++pass) {
    for (std::size_t left = parts.size(); left != 0; --left, parts.pop_front()) {
      const Part part = parts.front();
      PlanProblem problem{part.base, {}, {}, part.base};
      co_await cut_into_sections(pace, buffers, std::span(members).subspan(part.first, part.count), problem);
      split.peak_live_bytes = std::max(split.peak_live_bytes, problem.lower_bound);
      note_fixed_items(fixed, problem);
      std::size_t alignment = 0;
      if (pass < most_passes && problem.fixed.empty())
        co_await find_common_alignment(pace, problem.items, alignment);
      Part rest{part.first, 0, part.base};
      co_await pace.repeat(part.count, 10, [&](std::size_t number) {
        const PlanItem& item = problem.items[number];
        if (alignment != 0 && item.size % alignment == 0 && item.end - item.begin == problem.loads.size()) {
          split.offsets[item.buffer] = std::exchange(rest.base, rest.base + item.size);
        } else {
          members[rest.first + rest.count++] = item.buffer;
        }
      });
      split.bottom_height = std::max(split.bottom_height, rest.base);
      if (rest.base == part.base) {
        split.problems.push_back(std::move(problem));
      } else {
        co_await add_parts(pace, buffers, members, rest, parts);
      }
      co_await pace.spend(work_of_a_part);
    }
  }
}

}  // namespace berth::detail
