#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

#include <berth/size.hpp>

#include "policies/solver/first_fit.hpp"

namespace berth::detail {

/// Plans by first fit, over and over, in O(n log² n) or so for each pass. The first passes try some usual
/// orders. Each later one starts from a good order, and brings forward the items that ended too high in it.
class Reordering {
 public:
  Reordering(Pace& pace, const PlanProblem& problem);

  /// `goal` is the height that would do. It is cut short if the pace is spent.
  Task pass(std::size_t goal);
  /// Of the last pass, by item. The height is `unlimited` if that was cut short.
  [[nodiscard]] const std::vector<std::size_t>& offsets() const noexcept { return offsets_; }
  [[nodiscard]] std::size_t height() const noexcept { return height_; }
  /// Gives its memory back.
  Task finish();

 private:
  using Order = std::vector<std::uint32_t>;

  /// A line of orders, each made from the one before.
  struct Line {
    Order order;
    std::vector<std::size_t> offsets;
    std::size_t least_height;
    std::size_t passes_since_gain = 0;
  };

  Task put_in_usual_order(std::size_t number, Order& order);
  Task bring_forward(Line& line, std::size_t goal);
  Task place_in(const Order& order);

  Pace& pace_;
  const PlanProblem& problem_;
  FirstFit first_fit_;
  std::vector<std::size_t> offsets_;
  std::size_t height_ = unlimited;
  std::vector<bool> is_fixed_;
  std::vector<Line> lines_;
  std::mt19937_64 random_;
};

}  // namespace berth::detail
