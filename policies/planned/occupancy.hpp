#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "policies/planned/script.hpp"

namespace berth::detail {

/// Which of a plan's places hold a live block, so that no plan need be believed.
///
/// Live blocks are apart. So a place is free if the last one that starts before its end also ends before its
/// start, and that one is found in two levels of bits.
class Occupancy {
 public:
  /// What is known of the live blocks that start at some ranks in a row.
  struct Group {
    static constexpr std::size_t ranks = 512;

    std::size_t begin = 0;  ///< Of the first.
    std::size_t end = 0;    ///< Of the last, or 0 if there is none.
    std::size_t largest_gap = 0;
    bool is_known = true;
  };

  explicit Occupancy(std::size_t ranks)
      : ends_(std::make_unique_for_overwrite<Ends>(ranks)),
        ranks_(ranks),
        starts_(ranks / 64 + 1),
        busy_words_(ranks / 4096 + 1),
        groups_(ranks / Group::ranks + 1) {}

  /// Returns false if the line's place is not free.
  [[nodiscard]] bool try_take(const Script::Line& line) noexcept {
    if (end_of_last_up_to(line.last_rank) > line.offset) return false;
    ends_[line.first_rank] = line.offset + line.size;
    starts_[line.first_rank / 64] |= bit(line.first_rank);
    busy_words_[line.first_rank / 4096] |= bit(line.first_rank / 64);
    groups_[line.first_rank / Group::ranks].is_known = false;
    return true;
  }

  void release(std::size_t rank) noexcept {
    const std::uint64_t idle = (starts_[rank / 64] &= ~bit(rank)) == 0 ? 1 : 0;
    busy_words_[rank / 4096] &= ~(idle << (rank / 64 % 64));
    groups_[rank / Group::ranks].is_known = false;
  }

  [[nodiscard]] bool is_empty() const noexcept { return ranks_ == 0 || end_of_last_up_to(ranks_ - 1) == 0; }
  [[nodiscard]] std::size_t count() const noexcept {
    std::size_t blocks = 0;
    for (const std::uint64_t word : starts_) blocks += static_cast<std::size_t>(std::popcount(word));
    return blocks;
  }

  /// Where the last live block that starts at or below this rank ends. 0 if there is none.
  [[nodiscard]] std::size_t end_of_last_up_to(std::size_t rank) const noexcept {
    std::size_t word = rank / 64;
    std::uint64_t starts = starts_[word] & (2 * bit(rank) - 1);
    if (starts == 0) {
      std::size_t group = word / 64;
      std::uint64_t busy = busy_words_[group] & (bit(word) - 1);
      while (busy == 0 && group != 0) busy = busy_words_[--group];
      if (busy == 0) return 0;
      word = 64 * group + highest(busy);
      starts = starts_[word];
    }
    return ends_[64 * word + highest(starts)];
  }

  [[nodiscard]] std::size_t groups() const noexcept { return groups_.size(); }
  /// It is worked out again only if one of its blocks has come or gone.
  [[nodiscard]] const Group& group(std::size_t number, const Script& script) const noexcept {
    Group& group = groups_[number];
    if (group.is_known) return group;
    group = {};
    const std::size_t first_word = number * Group::ranks / 64;
    for (std::size_t word = first_word; word < std::min(first_word + Group::ranks / 64, starts_.size());
         ++word) {
      for (std::uint64_t starts = starts_[word]; starts != 0; starts &= starts - 1) {
        const std::size_t rank = 64 * word + static_cast<std::size_t>(std::countr_zero(starts));
        const std::size_t begin = script.offset_of(rank);
        group.end == 0 ? group.begin = begin
                       : group.largest_gap = std::max(group.largest_gap, begin - group.end);
        group.end = ends_[rank];
      }
    }
    return group;
  }

 private:
  using Ends = std::size_t[];  // NOLINT(modernize-avoid-c-arrays): a large vector would take long to clear.

  [[nodiscard]] static std::uint64_t bit(std::size_t number) noexcept {
    return std::uint64_t{1} << (number % 64);
  }
  [[nodiscard]] static std::size_t highest(std::uint64_t word) noexcept {
    return 63 - static_cast<std::size_t>(__builtin_clzll(word));
  }

  std::unique_ptr<Ends> ends_;  ///< By rank, where a block starts.
  std::size_t ranks_;
  std::vector<std::uint64_t> starts_;
  std::vector<std::uint64_t> busy_words_;
  mutable std::vector<Group> groups_;
};

}  // namespace berth::detail
