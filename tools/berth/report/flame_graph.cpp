#include "tools/berth/report/flame_graph.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "tools/explain/categories.hpp"

namespace berth::cli {
namespace {

using bench::StackId;
using ByCategory = std::array<std::size_t, detail::category_words.size()>;

/// Smaller ones are counted with their callers.
constexpr std::size_t most_nodes = 4000;

}  // namespace

bench::Json describe_flame_graph(const bench::Trace& trace, const bench::Findings& findings) {
  const bench::CallStacks& stacks = trace.stacks;
  if (stacks.size() == 1) return {};
  std::vector<ByCategory> own(stacks.size());
  std::vector<std::size_t> totals(stacks.size());
  for (std::size_t number = 0; number < findings.blocks.size(); ++number) {
    const bench::Lifetime& block = findings.blocks[number];
    if (!findings.breakdown.peak.has(block)) continue;
    own[block.stack].at(static_cast<std::size_t>(findings.categories[number])) += block.bytes;
    totals[block.stack] += block.bytes;
  }
  for (auto stack = static_cast<StackId>(stacks.size()); --stack != 0;)
    totals[stacks.caller_of(stack)] += totals[stack];
  std::vector<std::size_t> sorted = totals;
  std::ranges::sort(sorted, std::greater());
  const std::size_t too_small = sorted.size() > most_nodes ? sorted[most_nodes] : 0;
  for (auto stack = static_cast<StackId>(stacks.size()); --stack != 0;) {
    ByCategory& callers = own[stacks.caller_of(stack)];
    if (totals[stack] <= too_small) std::ranges::transform(callers, own[stack], callers.begin(), std::plus());
  }

  std::vector<std::size_t> nodes(stacks.size());
  bench::Json::Array callers, names, owners, bytes;  // NOLINT(readability-isolate-declaration)
  for (StackId stack = 0; stack < stacks.size(); ++stack) {
    if (stack != 0 && totals[stack] <= too_small) continue;
    const bench::Frame& frame = stacks.frame_of(stack);
    constexpr std::array owner_names{"runtime", "library", "user"};
    nodes[stack] = callers.size();
    callers.emplace_back(nodes[stacks.caller_of(stack)]);
    names.emplace_back(frame.name());
    owners.emplace_back(frame.is_operator() ? "operator"
                                            : owner_names.at(static_cast<std::size_t>(frame.owner)));
    bytes.emplace_back(std::vector(own[stack].begin(), own[stack].end()));
  }
  bench::Json::Array categories;
  for (std::size_t category = 0; category < own[0].size(); ++category)
    categories.emplace_back(bench::name_of(static_cast<bench::Category>(category)));
  return {
      {"categories", categories}, {"caller", callers}, {"name", names}, {"owner", owners}, {"bytes", bytes}};
}

}  // namespace berth::cli
