#include "tools/berth/report/picture.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>

#include "api/csv/fields.hpp"

namespace berth::cli {
namespace {

using Level = bench::Layout::Level;

/// The highest level in each run of `width` events, so that no peak is lost. A level that is reached
/// before an event counts for that event.
std::vector<std::size_t> peaks_of(std::span<const Level> levels, std::size_t width, std::size_t end) {
  std::vector<std::size_t> peaks(end / width + 1);
  auto next = levels.begin();
  std::size_t held = 0;
  for (std::size_t index = 0; index < peaks.size(); ++index) {
    if (next == levels.end() || next->event != index * width) peaks[index] = held;
    for (; next != levels.end() && next->event / width == index; ++next)
      peaks[index] = std::max(peaks[index], held = next->bytes);
  }
  return peaks;
}

}  // namespace

Picture::Picture(const bench::Trace& trace, const bench::Findings& findings)
    : trace_(trace), blocks_(findings.blocks), by_prominence_(blocks_.size()) {
  // An event's own block counts with it, as the memory that is reserved for it does.
  const std::vector<std::size_t> live = live_bytes_of(trace);
  for (std::size_t event = 0; event < trace.events.size(); ++event) live_.push_back({event, live[event + 1]});

  const std::size_t peak = findings.breakdown.peak.event;
  const auto prominence = [&](std::size_t number) {
    const bench::Lifetime& block = blocks_[number];
    return std::pair(block.is_live_before(peak),
                     static_cast<double>(block.bytes) * static_cast<double>(block.died - block.born));
  };
  std::iota(by_prominence_.begin(), by_prominence_.end(), 0);
  std::ranges::stable_sort(by_prominence_, std::greater(), prominence);
}

Picture::Run Picture::make_run(const std::string& name, const bench::Layout& layout, std::size_t end) const {
  Run run{name, end, layout.reserved, std::nullopt};
  if (!layout.segments.empty()) run.map.emplace(blocks_, layout, end);
  return run;
}

bench::Json Picture::describe(std::size_t detail) const {
  const std::size_t events = trace_.events.size();
  const std::size_t width = events / std::clamp<std::size_t>(detail / 10, 50, 4000) + 1;
  const std::span drawn = std::span(by_prominence_).first(std::min(detail, by_prominence_.size()));
  bench::Json::Array runs;
  for (const Run& run : runs_) {
    runs.push_back({{"name", run.name},
                    {"end", run.end},
                    {"reserved", peaks_of(run.reserved, width, run.end)},
                    {"map", run.map ? run.map->describe(drawn, detail) : bench::Json()}});
  }
  return {{"events_per_point", width},
          {"live", peaks_of(live_, width, events)},
          {"all_blocks", blocks_.size()},
          {"blocks", describe_blocks(drawn)},
          {"runs", std::move(runs)}};
}

bench::Json Picture::describe_blocks(std::span<const std::size_t> drawn) const {
  const auto column = [&](auto value_of) {
    bench::Json::Array values;
    for (const std::size_t number : drawn) values.emplace_back(std::invoke(value_of, blocks_[number]));
    return values;
  };
  // Each name is listed once, and a block has its place in that list.
  bench::Json::Array sites;
  bench::Json::Array streams;
  const auto numbered = [&](auto bench::Lifetime::*id, bench::Json::Array& names, auto name_of) {
    std::map<std::size_t, std::size_t> places;
    return column([&](const bench::Lifetime& block) {
      const auto [entry, is_new] = places.try_emplace(block.*id, places.size());
      if (is_new) names.emplace_back(name_of(block.*id));
      return entry->second;
    });
  };
  return {{"born", column(&bench::Lifetime::born)},
          {"life", column([](const bench::Lifetime& block) { return block.died - block.born; })},
          {"bytes", column(&bench::Lifetime::bytes)},
          {"site", numbered(&bench::Lifetime::site, sites, [&](std::size_t id) { return trace_.sites[id]; })},
          {"stream", numbered(&bench::Lifetime::stream, streams,
                              [&](std::size_t id) { return detail::name_field(trace_.streams[id]); })},
          {"sites", sites},
          {"streams", streams}};
}

}  // namespace berth::cli
