#include <boost/algorithm/string/replace.hpp>

#include <initializer_list>
#include <string_view>
#include <utility>

#include <berth/snapshot.hpp>

#include "core/internal/text.hpp"

// Written by hand, so that a project which builds the library needs no JSON library.

namespace berth {
namespace {

std::string json_string(std::string_view text) {
  // A path in a spec may hold any bytes, and JSON only UTF-8.
  const std::string json = boost::replace_all_copy(detail::printable(text), R"(\)", R"(\\)");
  return '"' + boost::replace_all_copy(json, R"(")", R"(\")") + '"';
}

std::string json_flag(bool value) { return value ? "true" : "false"; }

std::string json_object(std::initializer_list<std::pair<std::string_view, std::string>> members) {
  std::string json;
  for (const auto& [key, value] : members)
    json.append(json.empty() ? "{\"" : ",\"").append(key).append("\":").append(value);
  return json + '}';
}

template <class Item>
std::string json_array(const std::vector<Item>& items, std::string (*json_of)(const Item&)) {
  std::string json = "[";
  for (const Item& item : items) json.append(json.size() == 1 ? "" : ",").append(json_of(item));
  return json + ']';
}

std::string block_json(const BlockSnapshot& block) {
  return json_object({{"id", std::to_string(block.id)},
                      {"address", json_string(detail::format_pointer(block.address))},
                      {"offset", std::to_string(block.offset)},
                      {"size", std::to_string(block.size)},
                      {"placed_size", std::to_string(block.placed_size)},
                      {"alignment", std::to_string(block.alignment)},
                      {"bound", json_flag(block.bound)},
                      {"pins", std::to_string(block.pins)},
                      {"pool", json_string(block.pool)}});
}

std::string segment_json(const SegmentSnapshot& segment) {
  return json_object({{"id", std::to_string(segment.id)},
                      {"base", json_string(detail::format_pointer(segment.base))},
                      {"size", std::to_string(segment.size)},
                      {"scratch", json_flag(segment.scratch)},
                      {"pool", json_string(segment.pool)},
                      {"blocks", json_array(segment.blocks, block_json)}});
}

std::string json_limit(std::size_t bytes) { return bytes == unlimited ? "null" : std::to_string(bytes); }

std::string tier_json(const TierSnapshot& tier) {
  return json_object({{"name", json_string(tier.name)},
                      {"limit", json_limit(tier.limit)},
                      {"held_bytes", std::to_string(tier.held_bytes)},
                      {"peak_bytes", std::to_string(tier.peak_bytes)}});
}

std::string pool_json(const PoolStats& pool) {
  return json_object({{"name", json_string(pool.name)},
                      {"asleep", json_flag(pool.asleep)},
                      {"keeps_pages", json_flag(pool.keeps_pages)},
                      {"live_bytes", std::to_string(pool.live_bytes)},
                      {"reserved_bytes", std::to_string(pool.reserved_bytes)},
                      {"live_blocks", std::to_string(pool.live_blocks)},
                      {"peak_live_bytes", std::to_string(pool.peak_live_bytes)},
                      {"peak_reserved_bytes", std::to_string(pool.peak_reserved_bytes)}});
}

std::string stats_json(const Stats& stats) {
  return json_object({{"live_bytes", std::to_string(stats.live_bytes)},
                      {"reserved_bytes", std::to_string(stats.reserved_bytes)},
                      {"live_blocks", std::to_string(stats.live_blocks)},
                      {"peak_live_bytes", std::to_string(stats.peak_live_bytes)},
                      {"peak_reserved_bytes", std::to_string(stats.peak_reserved_bytes)},
                      {"largest_free_bytes", std::to_string(stats.largest_free_bytes)},
                      {"moved_bytes", std::to_string(stats.moved_bytes)},
                      {"backend_calls", std::to_string(stats.backend_calls)},
                      {"driver_calls", std::to_string(stats.driver_calls)},
                      {"host_waits", std::to_string(stats.host_waits)},
                      {"misuses", std::to_string(stats.misuses)},
                      {"remapped_bytes", std::to_string(stats.remapped_bytes)},
                      {"copied_bytes", std::to_string(stats.copied_bytes)},
                      {"spilled_bytes", std::to_string(stats.spilled_bytes)},
                      {"restored_bytes", std::to_string(stats.restored_bytes)},
                      {"nonresident_bytes", std::to_string(stats.nonresident_bytes)},
                      {"planned_allocations", std::to_string(stats.planned_allocations)},
                      {"unplanned_allocations", std::to_string(stats.unplanned_allocations)}});
}

}  // namespace

std::string to_json(const Snapshot& snapshot) {
  return json_object({{"backend", json_string(snapshot.backend)},
                      {"policy", json_string(snapshot.policy)},
                      {"capacity", json_limit(snapshot.capacity)},
                      {"stats", stats_json(snapshot.stats)},
                      {"segments", json_array(snapshot.segments, segment_json)},
                      {"tiers", json_array(snapshot.tiers, tier_json)},
                      {"pools", json_array(snapshot.pools, pool_json)}});
}

}  // namespace berth
