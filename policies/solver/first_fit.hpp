#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <vector>

#include "policies/solver/problem.hpp"

namespace berth::detail {

/// Puts each item at the lowest offset that is free for its whole life.
///
/// It keeps a tree over time, whose nodes have the taken ranges with neighbours joined. So an item meets
/// O(log n) short lists in place of the thousands of items that may be live with it.
class FirstFit {
 public:
  explicit FirstFit(const PlanProblem& problem);

  /// Call it first, too.
  Task clear(Pace& pace);
  /// Gives its memory back.
  Task finish(Pace& pace);
  /// What it has done since the last call.
  [[nodiscard]] std::uint64_t take_work() noexcept { return std::exchange(work_, 0); }
  void begin_placing(const PlanItem& item);
  /// Returns that item's offset, or none if it has looked for long and must be called again.
  [[nodiscard]] std::optional<std::size_t> go_on_placing(const PlanItem& item);
  void put_at(const PlanItem& item, std::size_t offset);

 private:
  struct Taken {
    std::size_t begin;
    std::size_t end;
  };
  using Ranges = std::vector<Taken>;  ///< In order, and apart.

  struct Node {
    Ranges throughout;  ///< By items that last for all of the node's time, and not all of its parent's.
    Ranges ever;        ///< By those, and by the items of all nodes below.
  };

  struct Cursor {
    const Taken* next;
    const Taken* end;
  };

  template <class Inner, class Outer>
  void for_each_node(const PlanItem& item, Inner inside, Outer above);
  void add(Ranges& ranges, Taken taken);

  std::size_t base_;
  std::size_t leaves_;
  std::deque<Node> nodes_;
  std::vector<Cursor> cursors_;
  std::size_t least_offset_ = 0;  ///< For the item that is being placed.
  std::uint64_t work_ = 0;
};

}  // namespace berth::detail
