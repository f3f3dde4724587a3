#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "policies/planned/script.hpp"

namespace berth::detail {

/// Which of a plan's places hold a live block, so that no plan need be believed.
///
/// Live blocks are apart. So a place is free if the last one that starts before its end also ends before its
/// start, and that one is found in two levels of bits.
class Occupancy {
 public:
  explicit Occupancy(std::size_t ranks)
      : ends_(ranks), starts_(ranks / 64 + 1), busy_words_(ranks / 4096 + 1) {}

  /// Returns false if the line's place is not free.
  [[nodiscard]] bool try_take(const Script::Line& line) noexcept {
    if (end_of_last_up_to(line.last_rank) > line.offset) return false;
    ends_[line.first_rank] = line.offset + line.size;
    starts_[line.first_rank / 64] |= bit(line.first_rank);
    busy_words_[line.first_rank / 4096] |= bit(line.first_rank / 64);
    return true;
  }

  void release(std::size_t rank) noexcept {
    const std::uint64_t idle = (starts_[rank / 64] &= ~bit(rank)) == 0 ? 1 : 0;
    busy_words_[rank / 4096] &= ~(idle << (rank / 64 % 64));
  }

  [[nodiscard]] bool is_empty() const noexcept {
    return ends_.empty() || end_of_last_up_to(ends_.size() - 1) == 0;
  }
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

 private:
  [[nodiscard]] static std::uint64_t bit(std::size_t number) noexcept {
    return std::uint64_t{1} << (number % 64);
  }
  [[nodiscard]] static std::size_t highest(std::uint64_t word) noexcept {
    return 63 - static_cast<std::size_t>(__builtin_clzll(word));
  }

  std::vector<std::size_t> ends_;  ///< By rank.
  std::vector<std::uint64_t> starts_;
  std::vector<std::uint64_t> busy_words_;
};

}  // namespace berth::detail
