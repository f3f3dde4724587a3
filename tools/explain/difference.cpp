#include "tools/explain/difference.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <set>

#include <berth/error.hpp>
#include <berth/size.hpp>

#include "core/internal/text.hpp"

namespace berth::bench {
namespace {

struct Site {
  std::uint64_t line;
  const BlockGroup* group;
};

using Sites = std::vector<Site>;

std::string file_of(const BlockGroup& group) {
  return std::filesystem::path(Frame::parse(group.name).file).filename();
}

void add_change(const Site* old_site, const Site* new_site, std::vector<Change>& changes) {
  const auto bytes_of = [](const Site* site) { return site != nullptr ? site->group->bytes_at_peak : 0; };
  if (bytes_of(old_site) != bytes_of(new_site))
    changes.push_back(
        {(new_site != nullptr ? new_site : old_site)->group->name, bytes_of(old_site), bytes_of(new_site)});
}

/// Pairs the lines off in their order, so that as many bytes as can be stay where they were.
void add_changes_among(const Sites& old_sites, const Sites& new_sites, std::vector<Change>& changes) {
  const auto worth = [&](std::size_t old_index, std::size_t new_index) {
    const Site& old_site = old_sites[old_index];
    const Site& new_site = new_sites[new_index];
    const std::size_t before = old_site.group->bytes_at_peak;
    const std::size_t after = new_site.group->bytes_at_peak;
    // Each term only breaks the ties of those before it.
    return 8 * std::min(before, after) + (before == after ? 4 : 0) +
           (old_site.line == new_site.line ? 2 : 0) + 1;
  };
  std::vector<std::vector<std::size_t>> best(old_sites.size() + 1,
                                             std::vector<std::size_t>(new_sites.size() + 1));
  for (std::size_t row = 0; row < old_sites.size(); ++row) {
    for (std::size_t column = 0; column < new_sites.size(); ++column)
      best[row + 1][column + 1] =
          std::max({best[row][column] + worth(row, column), best[row][column + 1], best[row + 1][column]});
  }
  for (std::size_t row = old_sites.size(), column = new_sites.size(); row + column != 0;) {
    if (row != 0 && best[row][column] == best[row - 1][column]) {
      add_change(&old_sites[--row], nullptr, changes);
    } else if (column != 0 && best[row][column] == best[row][column - 1]) {
      add_change(nullptr, &new_sites[--column], changes);
    } else {
      add_change(&old_sites[--row], &new_sites[--column], changes);
    }
  }
}

}  // namespace

std::vector<Change> changes_between(std::span<const BlockGroup> old_groups,
                                    std::span<const BlockGroup> new_groups) {
  const std::array runs{old_groups, new_groups};
  std::array<std::set<std::string>, 2> files;
  for (std::size_t run = 0; run < 2; ++run) {
    for (const BlockGroup& group : runs.at(run)) files.at(run).insert(file_of(group));
  }
  // By all of a site's name but the number of its first line, and a file that only one run has.
  std::map<std::string, std::array<Sites, 2>> alike;
  for (std::size_t run = 0; run < 2; ++run) {
    for (const BlockGroup& group : runs.at(run)) {
      const Frame frame = Frame::parse(group.name);
      const std::string file = file_of(group);
      alike[(files.at(1 - run).contains(file) ? file : "") + ":" + frame.function].at(run).push_back(
          {frame.line, &group});
    }
  }
  std::vector<Change> changes;
  for (auto& [key, sites] : alike) {
    for (Sites& own : sites) std::ranges::stable_sort(own, {}, &Site::line);
    add_changes_among(sites[0], sites[1], changes);
  }
  std::ranges::stable_sort(changes, std::greater(), &Change::growth);
  return changes;
}

GrowthLimit::GrowthLimit(std::string_view text) {
  const auto refuse = [&] {
    throw Error(ErrorCode::invalid_argument,
                "the most growth is " + detail::quote(text) +
                    "; write a share such as 5%, or a size with its unit such as 64MiB");
  };
  // A bare number could be meant as either.
  if (detail::number_in<double>(text).value_or(0) != 0) refuse();
  if (text.ends_with('%')) {
    percent_ = detail::number_in<double>(detail::strip(text.substr(0, text.size() - 1))).value_or(-1);
    if (!(percent_ >= 0)) refuse();
    return;
  }
  try {
    bytes_ = parse_size(text);
  } catch (const Error&) {
    refuse();
  }
}

std::size_t GrowthLimit::bytes_for(std::size_t old_peak) const noexcept {
  return bytes_ + static_cast<std::size_t>(std::min(percent_ * static_cast<double>(old_peak) / 100, 0x1p62));
}

Difference::Difference(const ComparedRun& old_run, const ComparedRun& new_run,
                       const std::optional<GrowthLimit>& limit)
    : peak{"", old_run.trace.peak_live_bytes, new_run.trace.peak_live_bytes},
      sites(changes_between(old_run.findings.breakdown.sites, new_run.findings.breakdown.sites)),
      categories(
          changes_between(old_run.findings.breakdown.categories, new_run.findings.breakdown.categories)) {
  if (limit) most_growth = limit->bytes_for(peak.old_bytes);
}

}  // namespace berth::bench
