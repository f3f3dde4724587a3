#include "policies/solver/check_plan.hpp"

#include <algorithm>
#include <map>
#include <tuple>

namespace berth::detail {

PlanFacts check_plan(std::span<const PlanBuffer> buffers, std::span<const std::size_t> offsets) {
  std::vector<std::tuple<std::uint64_t, bool, std::size_t>> changes;
  for (std::size_t index = 0; index < buffers.size(); ++index) {
    if (buffers[index].size == 0 || buffers[index].lower == buffers[index].upper) continue;
    changes.emplace_back(buffers[index].lower, true, index);
    changes.emplace_back(buffers[index].upper, false, index);
  }
  std::sort(changes.begin(), changes.end());

  PlanFacts facts;
  std::size_t live_bytes = 0;
  std::map<std::size_t, std::size_t> starts_by_end;
  for (const auto& [time, is_birth, index] : changes) {
    const std::size_t end = offsets[index] + buffers[index].size;
    if (!is_birth) {
      starts_by_end.erase(end);
      live_bytes -= buffers[index].size;
      continue;
    }
    const auto next = starts_by_end.upper_bound(offsets[index]);
    if ((next != starts_by_end.end() && next->second < end) || offsets[index] % buffers[index].alignment != 0)
      facts.misplaced = facts.misplaced.value_or(index);
    starts_by_end.emplace_hint(next, end, offsets[index]);
    facts.peak_live_bytes = std::max(facts.peak_live_bytes, live_bytes += buffers[index].size);
    facts.height = std::max(facts.height, end);
  }
  return facts;
}

}  // namespace berth::detail
