#include "tools/explain/findings.hpp"

#include <algorithm>

#include "bench/replay/layout_recorder.hpp"
#include "core/internal/text.hpp"
#include "tools/explain/categories.hpp"
#include "tools/explain/diagnosis.hpp"
#include "tools/explain/figures.hpp"

namespace berth::bench {
namespace {

constexpr std::size_t most_rows = 3;
constexpr std::size_t most_frames = 8;
// Shares of the live peak.
constexpr double worth_telling = 0.05;
constexpr double worth_telling_first = 0.2;

std::size_t waiting_at_the_peak(const Trace& trace, std::span<const Lifetime> blocks, const Peak& peak) {
  // The program may go on freeing while streams hold all of the peak.
  std::size_t end = peak.event;
  while (end < trace.events.size() && trace.events[end].op != Event::Op::free) ++end;
  std::size_t bytes = 0;
  for (const Lifetime& block : blocks) bytes += peak.has(block) && block.deferred < end ? block.bytes : 0;
  return bytes;
}

std::vector<Splitter> splitters_in(const Trace& trace, Layout layout) {
  if (layout.segments.empty()) return {};
  std::size_t event = std::ranges::max_element(layout.reserved, {}, &Layout::Level::bytes)->event;
  // A run that had reserved everything before the file begins has only its end to show.
  if (event == 0) event = trace.events.size();
  std::erase_if(layout.segments, [&](const SegmentChange& change) { return change.event >= event; });
  return shortfall_at(trace, layout, event, std::nullopt, false, sleeping_pools_at(trace, event)).splitters;
}

std::vector<Splitter> splitters_of(const Trace& trace, const Registry& registry) {
  if (trace.sites.size() == 1) return {};
  const std::optional<Setup> own = recorded_setup(trace, registry);
  if (!own) return splitters_in(trace, trace.recorded);
  return fills_its_holes(own->info()) ? std::vector<Splitter>()
                                      : splitters_in(trace, lay_out(trace, *own, false).layout);
}

Finding tell_leak(const Trace& trace, const Leak& leak) {
  std::vector<std::string> frames = trace.stacks.lines_of(leak.stack);
  const std::string rate = format_size(leak.bytes_per_step) + " more at each step.";
  Finding finding{
      "leak",
      frames.empty() ? "A leak: the run keeps " + rate : "A leak at " + frames.front() + ": it keeps " + rate,
      {"In " + format_count(leak.steps) + " steps it has gained " + format_size(leak.bytes) + ", " +
       format_share(leak.bytes, trace.peak_live_bytes) + " of the live peak, " +
       (leak.blocks != 0 ? "in " + format_count(leak.blocks, "block") + "." : "by growing a block.")}};
  if (frames.empty()) {
    finding.lines.emplace_back(
        "The file has no stack for it. A recording from 'python -m berth run --record' would.");
    return finding;
  }
  const std::vector<const Frame*> all = trace.stacks.frames_of(leak.stack);
  const auto own = static_cast<std::size_t>(std::ranges::count(all, Frame::Owner::user, &Frame::owner));
  for (std::size_t index = 1; index < std::min(own, most_frames); ++index)
    finding.lines.push_back("called from " + frames[index]);
  finding.lines.push_back("made by " + trace.stacks.site_of(leak.stack));
  if (leak.category == Category::activation) {
    finding.lines.emplace_back(
        "These are activations. Look for a result that is kept; unless it is detached, it keeps its whole "
        "graph.");
  }
  return finding;
}

Finding tell_more_leaks(const Trace& trace, std::span<const Leak> leaks) {
  std::size_t bytes = 0;
  for (const Leak& leak : leaks) bytes += leak.bytes_per_step;
  return {"leak",
          "Leaks at " + format_count(leaks.size(), "more line") + " keep " + format_size(bytes) +
              " more at each step.",
          {"The largest is made by " + trace.stacks.site_of(leaks.front().stack) +
           ", and --json gives them all."}};
}

/// Adds a line for each of the first few groups.
void add_sites(std::span<const BlockGroup> sites, const Trace& trace, Finding& finding) {
  for (const BlockGroup& site : sites.first(std::min(sites.size(), most_rows))) {
    if (site.bytes_at_peak == 0) break;
    finding.lines.push_back(format_size(site.bytes_at_peak) + " (" +
                            format_share(site.bytes_at_peak, trace.peak_live_bytes) + ") from " + site.name);
  }
}

Finding tell_peak(const Trace& trace, const Breakdown& breakdown) {
  std::vector<std::string> shares;
  for (const BlockGroup& category : breakdown.categories) {
    const bool is_all_there_is =
        category.name == name_of(Category::other) && category.bytes_at_peak == trace.peak_live_bytes;
    if (category.bytes_at_peak != 0 && !is_all_there_is)
      shares.push_back(format_share(category.bytes_at_peak, trace.peak_live_bytes) + " " + category.name);
  }
  const char* const source = trace.block_categories.empty() ? ", as far as the stacks tell." : ".";
  Finding finding{"peak",
                  "At the peak " + format_size(trace.peak_live_bytes) + " is live" +
                      (shares.empty() ? "." : ": " + detail::join(shares) + source),
                  {}};
  add_sites(breakdown.sites, trace, finding);
  return finding;
}

Finding tell_waiting(const Trace& trace, std::size_t bytes) {
  return {"waiting",
          "At the peak " + format_size(bytes) + " (" + format_share(bytes, trace.peak_live_bytes) +
              ") has been freed, and only waits for another stream's work.",
          {"The program runs ahead of a stream that it gave those blocks to, as with record_stream. If it "
           "waited for that stream before it frees them, they could be used again at once."}};
}

Finding tell_splitters(std::span<const Splitter> splitters, std::size_t hole_bytes) {
  Finding finding{
      "split",
      "When the run held the most, " + format_size(hole_bytes) + " lay free in holes between live blocks.",
      {}};
  for (const Splitter& splitter : splitters.first(std::min(splitters.size(), most_rows)))
    finding.lines.push_back(splitter.text());
  return finding;
}

std::vector<Finding> rank(const Trace& trace, const Findings& found) {
  std::vector<Finding> ranked;
  const std::span<const Leak> leaks = found.leaks;
  const std::size_t told = leaks.size() <= most_rows ? leaks.size() : most_rows - 1;
  for (const Leak& leak : leaks.first(told)) ranked.push_back(tell_leak(trace, leak));
  if (told != leaks.size()) ranked.push_back(tell_more_leaks(trace, leaks.subspan(told)));

  std::size_t hole_bytes = 0;
  for (const Splitter& splitter : found.splitters) hole_bytes += splitter.hole_bytes;
  std::vector<std::pair<double, Finding>> others{
      {worth_telling_first, tell_peak(trace, found.breakdown)},
      {ratio_of(found.waiting_bytes, trace.peak_live_bytes), tell_waiting(trace, found.waiting_bytes)},
      {ratio_of(hole_bytes, trace.peak_live_bytes), tell_splitters(found.splitters, hole_bytes)}};
  std::ranges::stable_sort(others, std::greater(), [](const auto& one) { return one.first; });
  for (auto& [weight, finding] : others) {
    if (weight >= worth_telling) ranked.push_back(std::move(finding));
  }
  return ranked;
}

}  // namespace

Findings findings_of(const Trace& trace, const Registry& registry) {
  Findings found;
  found.blocks = lifetimes_of(trace);
  const std::vector<Phase> phases = phases_of(trace);
  found.categories = categories_of(trace, found.blocks, phases);
  found.breakdown = breakdown_of(trace, found.blocks, found.categories);
  const std::vector<Loop> loops = loops_of(trace, found.blocks, found.categories, phases);
  found.steps = loops.empty() ? 0 : loops.front().steps;
  found.leaks = leaks_of(trace, found.blocks, found.categories, phases, loops);
  found.waiting_bytes = waiting_at_the_peak(trace, found.blocks, found.breakdown.peak);
  found.splitters = splitters_of(trace, registry);
  found.ranked = rank(trace, found);
  return found;
}

}  // namespace berth::bench
