#include "tools/berth/report/address_map.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

namespace berth::cli {
namespace {

constexpr std::int64_t not_drawn = -1;
constexpr std::size_t most_segments_drawn = 20'100;

bool is_away(std::uint64_t address) noexcept { return address == bench::Layout::nowhere; }

/// Calls `visit(cell, share of it)` for the cells that [begin, end) meets, all measured in cells.
template <class Visitor>
void for_each_cell(double begin, double end, std::size_t cells, Visitor visit) {
  for (auto cell = static_cast<std::size_t>(begin); cell < cells && static_cast<double>(cell) < end; ++cell)
    visit(cell, std::min(end, static_cast<double>(cell + 1)) - std::max(begin, static_cast<double>(cell)));
}

}  // namespace

AddressMap::AddressMap(std::span<const bench::Lifetime> blocks, const bench::Layout& layout, std::size_t end)
    : end_(end), block_count_(blocks.size()) {
  add_blocks(blocks, layout);
  add_segments(layout);
  close_gaps();
}

void AddressMap::add_blocks(std::span<const bench::Lifetime> blocks, const bench::Layout& layout) {
  std::vector<Stay> latest;
  latest.reserve(blocks.size());
  for (std::size_t number = 0; number < blocks.size(); ++number)
    latest.push_back({blocks[number].born, std::min(blocks[number].died, end_), layout.addresses[number],
                      blocks[number].bytes, number});
  for (const bench::Layout::Move& move : layout.moves) {
    Stay& stay = latest[move.block];
    stays_.emplace_back(stay).to = move.event;
    stay.from = move.event;
    stay.address = move.address;
  }
  stays_.insert(stays_.end(), latest.begin(), latest.end());
  std::erase_if(stays_, [&](const Stay& stay) {
    if (is_away(stay.address)) return stay.from == blocks[stay.block].born;
    return stay.address > bench::Layout::nowhere - stay.bytes || stay.bytes == 0 || stay.from >= stay.to;
  });
}

void AddressMap::add_segments(const bench::Layout& layout) {
  bench::SegmentMap held;
  const auto apply = [&](const bench::SegmentChange& change) {
    held.apply(change, [&](const bench::SegmentChange& part) {
      segments_.push_back({part.event, change.event, part.address, part.bytes});
    });
  };
  for (const bench::SegmentChange& change : layout.segments) apply(change);
  apply({.bytes = bench::Layout::nowhere, .is_taken = false, .event = end_});
  const auto area = [](const Stay& stay) {
    return static_cast<double>(stay.bytes) * static_cast<double>(stay.to - std::min(stay.to, stay.from));
  };
  const auto most = static_cast<std::ptrdiff_t>(std::min(segments_.size(), most_segments_drawn));
  std::ranges::partial_sort(segments_, segments_.begin() + most, std::greater(), area);
}

void AddressMap::close_gaps() {
  const auto for_each_placed = [&](auto visit) {
    for (std::vector<Stay>* const list : {&segments_, &stays_}) {
      for (Stay& stay : *list) {
        if (!is_away(stay.address)) visit(stay);
      }
    }
  };
  // Most stays lie in a range that is there already.
  struct Range {
    std::uint64_t end;
    std::uint64_t left_out = 0;  ///< Below it.
  };
  std::map<std::uint64_t, Range> held;
  for_each_placed([&](const Stay& stay) {
    auto next = held.upper_bound(stay.address);
    const bool joins = next != held.begin() && std::prev(next)->second.end >= stay.address;
    Range& range =
        (joins ? std::prev(next) : held.emplace_hint(next, stay.address, Range{stay.address}))->second;
    range.end = std::max(range.end, stay.address + stay.bytes);
    for (; next != held.end() && next->first <= range.end; next = held.erase(next))
      range.end = std::max(range.end, next->second.end);
  });
  for (auto& [begin, range] : held) {
    range.left_out = begin - height_;
    height_ += range.end - begin;
  }
  for_each_placed([&](Stay& stay) {
    stay.address -= std::prev(held.upper_bound(stay.address))->second.left_out;
    if (unit_ == 0 || stay.address % unit_ != 0) unit_ = std::gcd(unit_, stay.address);
  });
  unit_ = std::max<std::uint64_t>(unit_, 1);
}

bench::Json AddressMap::describe(std::span<const std::size_t> drawn, std::size_t detail) const {
  std::vector<std::int64_t> places(block_count_, not_drawn);
  for (std::size_t place = 0; place < drawn.size(); ++place)
    places[drawn[place]] = static_cast<std::int64_t>(place);

  // Three numbers for each move: the block's place among those drawn, the event, and the new address, which
  // for a spill is -1.
  std::vector<std::int64_t> first_addresses(drawn.size(), not_drawn);
  std::vector<std::int64_t> moves;
  for (const Stay& stay : stays_) {
    const std::int64_t place = places[stay.block];
    if (place == not_drawn) continue;
    const std::int64_t address =
        is_away(stay.address) ? not_drawn : static_cast<std::int64_t>(stay.address / unit_);
    std::int64_t& first = first_addresses[static_cast<std::size_t>(place)];
    if (first == not_drawn) {
      first = address;
    } else {
      moves.insert(moves.end(), {place, static_cast<std::int64_t>(stay.from), address});
    }
  }
  std::vector<std::uint64_t> reserved;
  for (const Stay& stay :
       std::span(segments_).first(std::min({segments_.size(), detail / 5 + 100, most_segments_drawn})))
    reserved.insert(reserved.end(), {stay.from, stay.to, stay.address / unit_, stay.bytes});
  return {{"height", height_},
          {"unit", unit_},
          {"addresses", first_addresses},
          {"moves", moves},
          {"reserved", reserved},
          {"shades", drawn.size() == block_count_
                         ? bench::Json()
                         : describe_shades(places, std::clamp<std::size_t>(detail / 50, 30, 480))}};
}

bench::Json AddressMap::describe_shades(const std::vector<std::int64_t>& places, std::size_t columns) const {
  const std::size_t rows = columns / 3;
  const double across = static_cast<double>(columns) / static_cast<double>(std::max<std::size_t>(end_, 1));
  const double up = static_cast<double>(rows) / static_cast<double>(std::max<std::uint64_t>(height_, 1));
  std::vector<double> covered(rows * columns);
  for (const Stay& stay : stays_) {
    if (places[stay.block] != not_drawn || is_away(stay.address)) continue;
    for_each_cell(
        static_cast<double>(stay.address) * up, static_cast<double>(stay.address + stay.bytes) * up, rows,
        [&](std::size_t row, double height) {
          for_each_cell(
              static_cast<double>(stay.from) * across, static_cast<double>(stay.to) * across, columns,
              [&](std::size_t column, double width) { covered[row * columns + column] += width * height; });
        });
  }
  std::string digits;
  for (const double share : covered)
    digits += static_cast<char>('0' + static_cast<int>(std::ceil(9 * std::min(share, 1.0))));
  return {{"columns", columns}, {"rows", rows}, {"ninths", digits}};
}

}  // namespace berth::cli
