#include "tools/explain/breakdown.hpp"

#include <algorithm>
#include <bit>
#include <span>

#include <berth/size.hpp>

#include "api/csv/fields.hpp"
#include "tools/explain/categories.hpp"
#include "tools/explain/figures.hpp"

namespace berth::bench {
namespace {

/// `class_of` gives a block's class, a small number, and `name_of` names that.
template <class Classifier, class Namer>
std::vector<BlockGroup> group_blocks(std::span<const Lifetime> blocks, const Peak& peak, Classifier class_of,
                                     Namer name_of) {
  std::vector<BlockGroup> groups;
  for (const Lifetime& block : blocks) {
    const std::size_t index = class_of(block);
    if (groups.size() <= index) groups.resize(index + 1);
    BlockGroup& group = groups[index];
    if (group.blocks++ == 0) group.name = name_of(index);
    group.bytes += block.bytes;
    if (!peak.has(block)) continue;
    ++group.blocks_at_peak;
    group.bytes_at_peak += block.bytes;
  }
  std::erase_if(groups, [](const BlockGroup& group) { return group.blocks == 0; });
  return groups;
}

std::vector<BlockGroup> largest_first(std::vector<BlockGroup> groups) {
  std::ranges::stable_sort(groups, std::greater(),
                           [](const BlockGroup& one) { return std::pair(one.bytes_at_peak, one.bytes); });
  return groups;
}

/// Up to 1 KiB, and then by factors of 4.
std::size_t size_class(const Lifetime& block) {
  return (static_cast<std::size_t>(std::bit_width((std::max<std::size_t>(block.bytes, 1) - 1) / 1_KiB)) + 1) /
         2;
}

std::string size_class_name(std::size_t index) {
  std::string size = format_size(1_KiB << (2 * index));
  if (const std::size_t fraction = size.find(".00"); fraction != std::string::npos) size.erase(fraction, 3);
  return "up to " + size;
}

constexpr std::size_t never_freed = 20;

std::string lifetime_class_name(std::size_t digits) {
  return digits == never_freed
             ? "to the end"
             : "under " + format_count(std::stoull("1" + std::string(digits, '0'))) + " events";
}

}  // namespace

Peak Peak::of(const Trace& trace) {
  const std::size_t event = event_after_peak(trace);
  return {event, sleeping_pools_at(trace, event)};
}

Breakdown breakdown_of(const Trace& trace, std::span<const Lifetime> blocks,
                       std::span<const Category> categories) {
  const Peak peak = Peak::of(trace);
  const auto category_of = [&](const Lifetime& block) {
    return static_cast<std::size_t>(categories[static_cast<std::size_t>(&block - blocks.data())]);
  };
  const auto name_of_category = [](std::size_t category) { return name_of(static_cast<Category>(category)); };
  const auto lifetime_class = [&](const Lifetime& block) {
    return block.died == trace.events.size() ? never_freed : std::to_string(block.died - block.born).size();
  };
  const auto name_of_stream = [&](std::size_t stream) { return detail::name_field(trace.streams[stream]); };
  const auto name_of_site = [&](std::size_t site) { return trace.name_of_site(site); };
  const auto name_of_pool = [&](std::size_t pool) { return pool == 0 ? "(default)" : trace.pools[pool]; };
  return {peak,
          group_blocks(blocks, peak, size_class, size_class_name),
          group_blocks(blocks, peak, lifetime_class, lifetime_class_name),
          largest_first(group_blocks(blocks, peak, std::mem_fn(&Lifetime::stream), name_of_stream)),
          trace.sites.size() > 1
              ? largest_first(group_blocks(blocks, peak, std::mem_fn(&Lifetime::site), name_of_site))
              : std::vector<BlockGroup>(),
          largest_first(group_blocks(blocks, peak, category_of, name_of_category)),
          trace.pools.size() > 1
              ? largest_first(group_blocks(blocks, peak, std::mem_fn(&Lifetime::pool), name_of_pool))
              : std::vector<BlockGroup>()};
}

}  // namespace berth::bench
