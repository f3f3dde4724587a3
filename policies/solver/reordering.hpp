#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

#include "policies/solver/first_fit.hpp"

namespace berth::detail {

/// Plans by first fit, over and over, in O(n log² n) or so for each pass. The first passes try some usual
/// orders. Each later one starts from a good order, and brings forward the items that ended too high in it.
class Reordering {
 public:
  explicit Reordering(const PlanProblem& problem);

  /// Returns each item's offset, until the next call. `goal` is the height that would do.
  [[nodiscard]] const std::vector<std::size_t>& pass(std::size_t goal);

 private:
  using Order = std::vector<std::uint32_t>;

  /// A line of orders, each made from the one before.
  struct Line {
    Order order;
    std::vector<std::size_t> offsets;
    std::size_t least_height;
    std::size_t passes_since_gain = 0;
  };

  [[nodiscard]] Order usual_order(std::size_t number) const;
  void bring_forward(Line& line, std::size_t goal);
  [[nodiscard]] std::size_t place_in(const Order& order);

  const PlanProblem& problem_;
  FirstFit first_fit_;
  std::vector<std::size_t> offsets_;
  std::vector<bool> is_fixed_;
  std::vector<Line> lines_;
  std::mt19937_64 random_;
};

}  // namespace berth::detail
