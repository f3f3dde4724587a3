#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "core/internal/page_keeper.hpp"
#include "core/internal/tensor_access.hpp"
#include "core/src/blocks/block_table.hpp"
#include "core/src/in_place/operations.hpp"
#include "core/src/tiering/use_history.hpp"

namespace berth::detail {

/// The part of a tensor's block that lies on one page. It goes away and comes back as a whole.
///
/// A page has memory unless all its slices are away. They come back one by one, because that is safe only for
/// a tensor that an operator is about to use: its neighbour may be being written just now.
struct Slice {
  enum class State : std::uint8_t {
    here,
    away,
    announced,  ///< Away, and the disk has been asked for it.
    staged,     ///< Away, and its contents are waiting in memory that its page accounts for.
  };

  [[nodiscard]] bool is_away() const noexcept { return state != State::here; }
  [[nodiscard]] bool has_memory() const noexcept { return state == State::here || state == State::staged; }

  PageKeeper::Bytes span;
  Pages page;
  const Block* block = nullptr;
  std::size_t live_bytes = 0;  ///< The span without its rounding.
  State state = State::here;
  bool is_unread_file = false;    ///< It has never been here, so its coming is no return.
  bool is_known_written = false;  ///< While away, and that has been counted.
  /// One of its users may be writing its mapping, so it cannot come back while any of them is running.
  bool is_used_while_away = false;
  Operations::Users users;
  UseHistory history;
  std::unique_ptr<PageKeeper::Copy> copy;  ///< Always while it is away. One that is kept may be out of date.
};

/// All slices by address, and which of them to move next. The caller owns the lock.
class Slices {
 public:
  using Map = std::map<const std::byte*, Slice>;

  /// Some neighbours. Clang 14 cannot compile `std::ranges::subrange`.
  struct Range {
    [[nodiscard]] Map::iterator begin() const noexcept { return first; }
    [[nodiscard]] Map::iterator end() const noexcept { return past_last; }
    [[nodiscard]] bool empty() const noexcept { return first == past_last; }
    [[nodiscard]] Slice& front() const noexcept { return first->second; }
    template <class Predicate>
    [[nodiscard]] bool has_any(Predicate is_one) const {
      return std::any_of(first, past_last,
                         [&](const auto& entry) { return std::invoke(is_one, entry.second); });
    }

    Map::iterator first;
    Map::iterator past_last;
  };

  /// The slices of one page, or one slice, and how far off the next use of any of them looks.
  struct Candidate {
    Range slices;
    std::uint64_t time_to_next_use;
  };

  Slices(const SegmentTable& segments, const BlockTable& blocks, std::size_t page) noexcept
      : segments_(segments), blocks_(blocks), page_(page) {}

  [[nodiscard]] std::size_t page() const noexcept { return page_; }
  [[nodiscard]] Range all() noexcept { return {map_.begin(), map_.end()}; }
  /// Those that have any of these bytes.
  [[nodiscard]] Range within(const void* start, std::size_t bytes) noexcept;
  [[nodiscard]] Range on(const Pages& page) noexcept;
  /// Cuts a block up. Throws `std::bad_alloc`, and has then added none.
  Range add(const Block& block);
  void erase(Range slices) noexcept { map_.erase(slices.begin(), slices.end()); }

  [[nodiscard]] Operations& operations() noexcept { return operations_; }

  // These look at every slice.

  /// As many of the pages that can go as make up `bytes`, beginning with the one that is needed last. With
  /// `only_staged` they have no slice that is here, and so need no room in the file.
  [[nodiscard]] std::vector<Candidate> victims(std::size_t bytes, bool only_staged = false);
  /// As many of the slices that are away, beginning with the one that is needed first.
  [[nodiscard]] std::vector<Candidate> next_needed(std::size_t bytes);
  /// How often two tensors that these operations were the last to use lie side by side.
  [[nodiscard]] std::size_t count_neighbours(std::uint64_t one_id, std::uint64_t other_id) const noexcept;
  /// The pages that have blocks which are no tensors, or are too small to spill.
  [[nodiscard]] std::size_t fixed_bytes() const;

 private:
  /// Calls `visit(first page, last page)` with their addresses, for each block that has memory and no slices.
  template <class Visitor>
  void for_each_fixed(Visitor visit) const;

  const SegmentTable& segments_;
  const BlockTable& blocks_;
  std::size_t page_;
  Map map_;
  Operations operations_;
};

}  // namespace berth::detail
