#pragma once

#include <algorithm>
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
///
/// A search that has found nothing in a hole may *set it aside*, at the back of its class, until it changes.
/// In a unity build, GCC runs out of its budget for inlining before it comes to these members.
class HoleIndex {
 public:
  /// No hole may be larger than `largest_size`.
  explicit HoleIndex(std::size_t largest_size) : classes_(class_of(largest_size) + 1) {}

  [[gnu::always_inline]] void insert(Range& hole) noexcept { insert(hole, class_of(hole.size)); }

  [[gnu::always_inline]] void erase(const Range& hole) noexcept {
    const std::size_t size_class = hole.size_class & (set_aside - 1U);
    if (!classes_[size_class].peers.remove(hole)) return;
    occupied_[size_class / 64] ^= 1ULL << (size_class % 64);
    if (occupied_[size_class / 64] == 0) occupied_words_ ^= 1ULL << (size_class / 64);
  }

  /// All of its holes must be of sizes that this one may have. O(classes).
  void take_all_of(HoleIndex& other) noexcept {
    for (std::size_t at = other.first_occupied(0); at != none; at = other.first_occupied(at + 1)) {
      classes_[at].ceiling = std::max(classes_[at].bound(), other.classes_[at].bound());
      classes_[at].peers.take_all_of(other.classes_[at].peers);
    }
    for (std::size_t word = 0; word < occupied_.size(); ++word)
      occupied_[word] |= std::exchange(other.occupied_[word], 0);
    occupied_words_ |= std::exchange(other.occupied_words_, 0);
  }

  [[gnu::always_inline]] void set_size(Range& hole, std::size_t size) noexcept {
    hole.size = size;
    const std::size_t size_class = class_of(size);
    if (size_class == hole.size_class) {
      if (hole.next_peer != &hole)
        classes_[size_class].ceiling = std::max(classes_[size_class].ceiling, size);
      return;
    }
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
    Range* const only = classes_[first].peers.first();
    if (only->next_peer == only && only->size >= size) [[likely]] {
      return only;
    }
    return best_of_several(size, own, first);
  }

  /// The first hole of at least `size`, from small to large, that `suits`. O(holes).
  template <class Predicate>
  [[nodiscard]] Range* find(std::size_t size, Predicate suits) noexcept {
    for (std::size_t at = first_occupied(class_of(size)); at != none; at = first_occupied(at + 1)) {
      for (Range* hole = classes_[at].peers.first(); hole != nullptr;
           hole = classes_[at].peers.after(*hole)) {
        if (suits(*hole)) return hole;
      }
    }
    return nullptr;
  }

  /// Visits holes by falling class, while `visit` returns true.
  template <class Visitor>
  void from_largest(Visitor visit) const {
    for (std::size_t at = last_occupied(classes_.size()); at != none; at = last_occupied(at)) {
      for (const Range* hole = classes_[at].peers.first(); hole != nullptr;
           hole = classes_[at].peers.after(*hole)) {
        if (!visit(*hole)) return;
      }
    }
  }

  enum class Verdict : std::uint8_t { go_on, set_aside, stop };
  /// The same for the holes that are not set aside, down to about `least` bytes. Returns false if it was
  /// stopped.
  template <class Visitor>
  bool search(std::size_t least, Visitor visit) {
    for (std::size_t at = last_occupied(classes_.size()); at != none && at >= class_of(least);
         at = last_occupied(at)) {
      RangePeers& peers = classes_[at].peers;
      for (Range *hole = peers.first(), *next = nullptr; hole != nullptr && !is_set_aside(*hole);
           hole = next) {
        next = peers.after(*hole);
        const Verdict verdict = visit(std::as_const(*hole));
        if (verdict == Verdict::stop) return false;
        if (verdict == Verdict::go_on) continue;
        hole->size_class |= set_aside;
        peers.move_to_back(*hole);
      }
    }
    return true;
  }
  /// For a hole in which a search may find something again.
  void bring_back(Range& hole) noexcept { set_size(hole, hole.size); }

  /// The most that `usable` gives for any hole, or `least`. It gives at most the hole's size, and at most
  /// `most_if_set_aside` for one that is. Among holes of one size, it stops at the first that is all usable.
  template <class Usable>
  [[nodiscard]] std::size_t largest(std::size_t least, Usable usable, std::size_t most_if_set_aside) const {
    for (std::size_t at = last_occupied(classes_.size()); at != none && at >= class_of(least);
         at = last_occupied(at)) {
      const SizeClass& own = classes_[at];
      std::size_t seen = 0;
      const Range* hole = own.peers.first();
      for (; hole != nullptr &&
             least < (is_set_aside(*hole) ? std::min(most_if_set_aside, own.bound()) : own.bound());
           hole = own.peers.after(*hole)) {
        least = std::max(least, usable(*hole));
        seen = std::max(seen, hole->size);
      }
      if (hole == nullptr) own.ceiling = seen;
    }
    return least;
  }

  /// The number of holes, or none if one is in the wrong class or a bitmap is wrong.
  [[nodiscard]] std::optional<std::size_t> count_if_sound() const noexcept {
    std::size_t count = 0;
    for (std::size_t at = first_occupied(0); at != none; at = first_occupied(at + 1)) {
      if (classes_[at].peers.first() == nullptr) return std::nullopt;
      for (const Range* hole = classes_[at].peers.first(); hole != nullptr;
           hole = classes_[at].peers.after(*hole)) {
        if (hole->kind != Range::Kind::hole || (hole->size_class & (set_aside - 1U)) != at ||
            class_of(hole->size) != at || hole->size > classes_[at].bound())
          return std::nullopt;
        ++count;
      }
    }
    return count;
  }

 private:
  struct SizeClass {
    /// No hole of it is larger.
    [[nodiscard]] std::size_t bound() const noexcept {
      const Range* const first = peers.first();
      if (first == nullptr) return 0;
      return first->next_peer == first ? first->size : ceiling;
    }

    RangePeers peers;
    mutable std::size_t ceiling = 0;  ///< It is kept only while there are several.
  };

  /// Such a hole seems to change its class whenever it changes, and so comes to the front at no other cost.
  static constexpr std::uint16_t set_aside = 0x8000;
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
    SizeClass& own = classes_[size_class];
    if (own.peers.first() != nullptr) [[unlikely]] {
      own.ceiling = std::max(own.bound(), hole.size);
    }
    if (!own.peers.add(hole)) return;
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

  /// The highest below `end`.
  [[nodiscard]] std::size_t last_occupied(std::size_t end) const noexcept {
    const std::size_t word = end / 64;
    if (const std::uint64_t bits = occupied_[word] & ((1ULL << (end % 64)) - 1); bits != 0)
      return word * 64 + top_bit(bits);
    const std::uint64_t earlier = occupied_words_ & ((1ULL << word) - 1);
    return earlier != 0 ? top_bit(earlier) * 64 + top_bit(occupied_[top_bit(earlier)]) : none;
  }
  [[nodiscard]] static bool is_set_aside(const Range& hole) noexcept {
    return (hole.size_class & set_aside) != 0;
  }

  [[nodiscard]] Range* best_of_several(std::size_t size, std::size_t own, std::size_t first) noexcept {
    if (Range* const hole = smallest(first, size, holes_examined)) return hole;
    const std::size_t larger = first_occupied(own + 1);
    return larger != none ? smallest(larger, size, holes_examined) : smallest(own, size, unlimited);
  }

  [[nodiscard]] Range* smallest(std::size_t size_class, std::size_t size, std::size_t limit) noexcept {
    Range* best = nullptr;
    for (Range* hole = classes_[size_class].peers.first(); hole != nullptr;
         hole = classes_[size_class].peers.after(*hole)) {
      // Ties go to the lowest, so the few odd bytes at the end of a segment change no choice.
      const bool is_better =
          best == nullptr || std::pair(hole->size, hole->offset) < std::pair(best->size, best->offset);
      if (hole->size >= size && is_better) best = hole;
      if (--limit == 0) break;
    }
    return best;
  }

  std::uint64_t occupied_words_ = 0;
  std::vector<SizeClass> classes_;
  std::array<std::uint64_t, 28> occupied_{};  ///< Enough for 64-bit sizes, and one class more.
};

}  // namespace berth::detail
