#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "policies/support/range.hpp"

namespace berth::detail {

/// Holes by size: two-level segregated fit, with 32 classes to each power of two and a bitmap of the classes
/// that are not empty. Looking at a few holes of a class, not just the first, brings it close to best fit.
/// In a unity build, GCC runs out of its budget for inlining before it comes to these members.
class HoleIndex {
 public:
  /// No hole may be larger than `largest_size`.
  explicit HoleIndex(std::size_t largest_size) : classes_(class_of(largest_size) + 1) {}

  [[gnu::always_inline]] void insert(Range& hole) noexcept { insert(hole, class_of(hole.size)); }

  [[gnu::always_inline]] void erase(const Range& hole) noexcept {
    const std::size_t size_class = hole.size_class;
    if (classes_[size_class].remove(hole) && (occupied_[size_class / 64] ^= 1ULL << (size_class % 64)) == 0)
      occupied_words_ ^= 1ULL << (size_class / 64);
  }

  /// All of its holes must be of sizes that this one may have. O(classes).
  void take_all_of(HoleIndex& other) noexcept {
    for (std::size_t at = other.first_occupied(0); at != none; at = other.first_occupied(at + 1))
      classes_[at].take_all_of(other.classes_[at]);
    for (std::size_t word = 0; word < occupied_.size(); ++word) occupied_[word] |= std::exchange(other.occupied_[word], 0);
    occupied_words_ |= std::exchange(other.occupied_words_, 0);
  }

  [[gnu::always_inline]] void set_size(Range& hole, std::size_t size) noexcept {
    hole.size = size;
    const std::size_t size_class = class_of(size);
    if (size_class == hole.size_class) return;
    erase(hole);
    insert(hole, size_class);
  }

  /// One of the smallest holes of at least `size`. O(1), but for one look through the class of `size`
  /// before it gives up.
  [[nodiscard, gnu::always_inline]] Range* best_fit(std::size_t size) noexcept {
    const std::size_t own = class_of(size);
    const std::size_t first = first_occupied(own);
    if (first == none) [[unlikely]] {
      return nullptr;
    }
    Range* const only = classes_[first].first();
    if (only->next_peer == only && only->size >= size) [[likely]] {
      return only;
    }
    return best_of_several(size, own, first);
  }

  /// The first hole of at least `size`, from small to large, that `suits`. O(holes).
  template <class Predicate>
  [[nodiscard]] Range* find(std::size_t size, Predicate suits) noexcept {
    for (std::size_t at = first_occupied(class_of(size)); at != none; at = first_occupied(at + 1)) {
      for (Range* hole = classes_[at].first(); hole != nullptr; hole = classes_[at].after(*hole)) {
        if (suits(*hole)) return hole;
      }
    }
    return nullptr;
  }

  /// Visits holes by falling class. `visit` returns the least size that is still of interest, or `unlimited` to stop.
  template <class Visitor>
  void from_largest(Visitor visit) const {
    std::size_t least = 0;
    for (std::uint64_t words = occupied_words_; words != 0; words ^= 1ULL << top_bit(words)) {
      for (std::uint64_t bits = occupied_[top_bit(words)]; bits != 0; bits ^= 1ULL << top_bit(bits)) {
        const std::size_t at = top_bit(words) * 64 + top_bit(bits);
        if (at < class_of(least)) return;
        for (const Range* hole = classes_[at].first(); hole != nullptr; hole = classes_[at].after(*hole))
{
          least = visit(*hole);
          if (least == unlimited) return;
        }
      }
    }
  }

  /// The number of holes, or none if one is in the wrong class or a bitmap is wrong.
  [[nodiscard]] std::optional<std::size_t> count_if_sound() const noexcept {
    std::size_t count = 0;
    for (std::size_t at = first_occupied(0); at != none; at = first_occupied(at + 1)) {
      if (classes_[at].first() == nullptr) return std::nullopt;
      for (const Range* hole = classes_[at].first(); hole != nullptr; hole = classes_[at].after(*hole)) {
        if (hole->kind != Range::Kind::hole || hole->size_class != at || class_of(hole->size) != at)
          return std::nullopt;
        ++count;
      }
    }
    return count;
  }

 private:
  static constexpr std::size_t none = unlimited;
  static constexpr std::size_t holes_examined = 4;

  // `bits` is never 0, which the functions of <bit> would spend a step on.
  [[nodiscard]] static std::size_t top_bit(std::uint64_t bits) noexcept {
    return 63U ^ static_cast<unsigned>(__builtin_clzll(bits));
  }
  [[nodiscard]] static std::size_t low_bit(std::uint64_t bits) noexcept {
    return static_cast<unsigned>(__builtin_ctzll(bits));
  }

  /// Steps of 64 bytes up to 4 KiB; from there, the size's exponent and its five bits after the first.
  [[nodiscard]] static std::size_t class_of(std::size_t size) noexcept {
    const auto shift = static_cast<unsigned>(top_bit(size | 2048U)) - 5;
    return (shift - 6) * 32 + static_cast<unsigned>(size >> shift);
  }

  [[gnu::always_inline]] void insert(Range& hole, std::size_t size_class) noexcept {
    hole.size_class = static_cast<std::uint16_t>(size_class);
    if (!classes_[size_class].add(hole)) return;
    occupied_[size_class / 64] |= 1ULL << (size_class % 64);
    occupied_words_ |= 1ULL << (size_class / 64);
  }

  [[nodiscard, gnu::always_inline]] std::size_t first_occupied(std::size_t from) const noexcept {
    const std::size_t word = from / 64;
    if (const std::uint64_t bits = occupied_[word] >> (from % 64); bits != 0) [[likely]] {
 return from + low_bit(bits);
}
    const std::uint64_t later = occupied_words_ & (~1ULL << word);
    if (later == 0) [[unlikely]] {
 return none;
}
    return low_bit(later) * 64 + low_bit(occupied_[low_bit(later)]);
  }

  [[nodiscard]] Range* best_of_several(std::size_t size, std::size_t own, std::size_t first) noexcept {
    if (Range* const hole = smallest(first, size, holes_examined)) return hole;
    const std::size_t larger = first_occupied(own + 1);
    return larger != none ? smallest(larger, size, holes_examined) : smallest(own, size, unlimited);
  }

  [[nodiscard]] Range* smallest(std::size_t size_class, std::size_t size, std::size_t limit) noexcept {
    Range* best = nullptr;
    for (Range* hole = classes_[size_class].first(); hole != nullptr; hole = classes_[size_class].after(*hole)) {
      // Ties go to the lowest, so the few odd bytes at the end of a segment change no choice.
      const bool is_better =
          best == nullptr || std::pair(hole->size, hole->offset) < std::pair(best->size, best->offset);
      if (hole->size >= size && is_better) best = hole;
      if (--limit == 0) break;
    }
    return best;
  }

  std::uint64_t occupied_words_ = 0;
  std::vector<RangePeers> classes_;
  std::array<std::uint64_t, 28> occupied_{};  ///< Enough for 64-bit sizes, and one class more.
};

}  // namespace berth::detail
