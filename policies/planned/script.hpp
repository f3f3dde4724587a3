#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <berth/size.hpp>

#include "policies/solver/pace.hpp"

namespace berth::detail {

/// The requests that a plan expects, in order and in a circle, and how far the program has come in them.
class Script {
 public:
  struct Line {
    std::size_t size = 0;
    std::size_t offset = 0;  ///< `unlimited` for a request that is expected, but has no place.
    /// Among the plan's distinct offsets: the number of its own, and of the last that it covers.
    std::uint32_t first_rank = 0;
    std::uint32_t last_rank = 0;
  };

  /// Sizes are multiples of `grain`, and requests are rounded up to it. There must be a line.
  Script(std::vector<Line> lines, std::size_t grain);
  /// The same in slices: one that is made from a grain alone is of use once `build` is done. `spare_ranks`
  /// more offsets, evenly spaced, let requests outside the plan fill its gaps closely.
  explicit Script(std::size_t grain) noexcept : grain_(grain) {}
  Task build(Pace& pace, std::vector<Line> lines, std::size_t spare_ranks);
  Script(Script&&) noexcept = default;
  Script& operator=(Script&&) noexcept = default;

  /// The line for a request, or null. After a departure it finds its place again by the last few sizes.
  [[nodiscard]] const Line* match(std::size_t size) const noexcept {
    return expects(size) ? next_ : search(align_up(size, grain_));
  }
  [[nodiscard]] const Line& expected() const noexcept { return *next_; }
  [[nodiscard]] bool expects(std::size_t size) const noexcept {
    return next_->size == align_up(size, grain_);
  }
  /// The request has been served, by the plan or not. `line` is what `match` gave.
  void advance(const Line* line, std::size_t size) noexcept {
    recent_ = with_size(recent_, align_up(size, grain_));
    if (line != nullptr) next_ = line != &lines_.back() ? line + 1 : lines_.data();
  }

  [[nodiscard]] std::size_t length() const noexcept { return lines_.size(); }
  [[nodiscard]] std::size_t ranks() const noexcept { return offsets_.size(); }
  [[nodiscard]] std::size_t offset_of(std::size_t rank) const noexcept { return offsets_[rank]; }
  /// The first rank at or above an offset, or `ranks()`.
  [[nodiscard]] std::size_t rank_from(std::size_t offset) const noexcept;
  /// A place that is in no plan, at the offset of this rank.
  [[nodiscard]] Line line_at(std::size_t rank, std::size_t size) const noexcept;
  /// Where the highest place ends.
  [[nodiscard]] std::size_t height() const noexcept { return height_; }

 private:
  /// The last four sizes, hashed to 16 bits each.
  [[nodiscard]] static std::uint64_t with_size(std::uint64_t recent, std::size_t size) noexcept {
    return recent << 16U | (size * 0x9e37'79b9'7f4a'7c15) >> 48U;
  }
  [[nodiscard]] const Line* search(std::size_t size) const noexcept;

  std::vector<Line> lines_;
  const Line* next_ = nullptr;
  std::size_t grain_;
  std::uint64_t recent_ = 0;
  std::vector<std::pair<std::uint64_t, std::size_t>> by_recent_;  ///< Each line's number, sorted.
  std::vector<std::size_t> offsets_;                              ///< By rank.
  std::size_t height_ = 0;
};

}  // namespace berth::detail
