#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "bench/trace/lifetimes.hpp"
#include "tools/explain/json_value.hpp"

namespace berth::cli {

/// One run as rectangles of address and time. Addresses that it never held are left out of the axis.
class AddressMap {
 public:
  AddressMap(std::span<const bench::Lifetime> blocks, const bench::Layout& layout, std::size_t end);

  /// The blocks of these numbers are given one by one, and the rest as a grid of shades.
  [[nodiscard]] bench::Json describe(std::span<const std::size_t> drawn, std::size_t detail) const;

 private:
  /// A block between two moves, or reserved memory.
  struct Stay {
    std::size_t from;
    std::size_t to;
    std::uint64_t address;
    std::size_t bytes;
    std::size_t block = 0;
  };

  void add_blocks(std::span<const bench::Lifetime> blocks, const bench::Layout& layout);
  void add_segments(const bench::Layout& layout);
  void close_gaps();
  [[nodiscard]] bench::Json describe_shades(const std::vector<std::int64_t>& places,
                                            std::size_t columns) const;

  std::size_t end_;
  std::size_t block_count_;
  std::vector<Stay> stays_;     ///< A block's come in the order of time.
  std::vector<Stay> segments_;  ///< The largest first, as far as they are drawn.
  std::uint64_t height_ = 0;
  std::uint64_t unit_ = 0;  ///< Divides every address.
};

}  // namespace berth::cli
