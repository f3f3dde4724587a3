#include "tools/berth/report/report.hpp"

#include <boost/algorithm/string/replace.hpp>

#include <berth/berth.hpp>

#include "bench/replay/layout_recorder.hpp"
#include "report_sources.hpp"
#include "tools/berth/report/flame_graph.hpp"
#include "tools/berth/report/picture.hpp"
#include "tools/explain/json.hpp"

namespace berth::cli {
namespace {

/// So that the page can be mailed, and opens at once.
constexpr std::size_t most_picture_bytes = 8'000'000;
constexpr std::size_t most_sites_listed = 20;

/// Text from a trace cannot end the script element, or open a comment in it, if it has no '<'.
std::string to_embedded(const bench::Json& json) {
  return boost::replace_all_copy(to_compact_text(json), "<", "\\u003c");
}

}  // namespace

Report::Report(const std::string& path, std::size_t traces)
    : file_(path), bytes_per_trace_(most_picture_bytes / traces) {}

void Report::add(const std::string& path, const bench::Trace& trace, const bench::Comparison& comparison,
                 const bench::CompareOptions& options) {
  Picture picture(trace, comparison.findings);
  std::vector<bench::Setup> setups;
  setups.reserve(comparison.contenders.size());
  for (const bench::Contender& contender : comparison.contenders) setups.push_back(contender.ran_as);
  std::vector<std::optional<Picture::Run>> runs(setups.size());
  bench::for_each_side_by_side(setups, [&](std::size_t index, bool reports) {
    const bench::Contender& contender = comparison.contenders[index];
    // In a long trace it moves blocks so often that the map would show nothing else.
    if (!contender.run ||
        (comparison.is_estimated && contender.given.info().spills_blocks() && setups.size() > 1))
      return;
    const std::string label = contender.label(options.capacity.has_value());
    const bench::LaidOutRun run =
        lay_out(trace, contender.ran_as, options.raw,
                reports ? options.progress("drawing " + label) : bench::ProgressCallback());
    runs[index] = picture.make_run(
        label, run.layout,
        run.result.succeeded() ? trace.events.size() : run.result.first_failed_event.value_or(0));
  });
  if (!trace.recorded.reserved.empty())
    runs.emplace_back(picture.make_run("recorded run", trace.recorded, trace.events.size()));
  for (std::optional<Picture::Run>& run : runs) {
    if (run) picture.add(std::move(*run));
  }

  bench::Json json = describe_comparison(path, trace, comparison, options.capacity);
  json["flame_graph"] = describe_flame_graph(trace, comparison.findings);
  json["by_pool"] = bench::describe_groups(comparison.findings.breakdown.pools);
  std::vector<bench::BlockGroup> sites = comparison.findings.breakdown.sites;
  std::erase_if(sites, [](const bench::BlockGroup& site) { return site.bytes_at_peak == 0; });
  json["by_call_site"] =
      bench::describe_groups(std::span(sites).first(std::min(sites.size(), most_sites_listed)));
  for (std::size_t detail = Picture::most_detail;;) {
    json["picture"] = picture.describe(detail);
    const std::string text = to_embedded(json);
    if (text.size() <= bytes_per_trace_ || detail == 0) {
      traces_.append(traces_.empty() ? "" : ",").append(text);
      return;
    }
    detail = detail * 9 / 10 * bytes_per_trace_ / text.size();
  }
}

void Report::write(const bench::Summary& summary) {
  constexpr std::string_view data_mark = "{{data}}";
  const std::size_t at = report_page.find(data_mark);
  file_.write(report_page.substr(0, at));
  file_.write("{\"version\":" + to_embedded(version()) +
              ",\"summary\":" + to_embedded(describe_summary(summary)) + ",\"traces\":[" + traces_ + "]}");
  file_.write(report_page.substr(at + data_mark.size()));
  file_.commit();
}

}  // namespace berth::cli
