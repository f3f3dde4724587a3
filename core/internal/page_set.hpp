#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace berth::detail {

/// Some of a segment's pages, as a bitmap. All arguments are in bytes from the segment's start.
class PageSet {
 public:
  PageSet() = default;
  /// Empty. `page` is a power of two.
  PageSet(std::size_t bytes, std::size_t page)
      : words_(bytes / page / 64 + 1), shift_(static_cast<unsigned>(std::countr_zero(page))) {}

  [[nodiscard]] std::size_t page() const noexcept { return std::size_t{1} << shift_; }

  /// Whether it has every page that these bytes touch. There is at least one.
  [[nodiscard, gnu::always_inline]] bool covers(std::size_t offset, std::size_t bytes) const noexcept {
    const std::size_t first = offset >> shift_;
    const std::size_t last = (offset + bytes - 1) >> shift_;
    std::uint64_t missing = ~words_[first / 64] & ~0ULL << (first % 64);
    for (std::size_t word = first / 64; word != last / 64; missing = ~words_[++word]) {
      if (missing != 0) return false;
    }
    return missing << (~last % 64) == 0;
  }
  [[nodiscard]] bool meets(std::size_t offset, std::size_t bytes) const noexcept {
    return next(true, offset >> shift_, end_page(offset + bytes)) != end_page(offset + bytes);
  }

  /// The first byte from `begin` on whose page is a member, or is none; or else `end`, which is past `begin`.
  [[nodiscard]] std::size_t first(bool is_member, std::size_t begin, std::size_t end) const noexcept {
    return std::clamp(next(is_member, begin >> shift_, end_page(end)) << shift_, begin, end);
  }

  /// Puts every page that these bytes touch in, or takes it out.
  void assign(std::size_t offset, std::size_t bytes, bool is_member) noexcept {
    const std::size_t end = end_page(offset + bytes);
    for (std::size_t at = offset >> shift_; at < end; at = (at | 63U) + 1) {
      const std::uint64_t bits = ~0ULL >> (64 - std::min<std::size_t>(end - at, 64)) << (at % 64);
      words_[at / 64] = is_member ? words_[at / 64] | bits : words_[at / 64] & ~bits;
    }
  }
  /// Takes out the members of a set for the same bytes.
  void subtract(const PageSet& other) noexcept {
    for (std::size_t word = 0; word < words_.size(); ++word) words_[word] &= ~other.words_[word];
  }
  [[nodiscard]] bool is_empty() const noexcept {
    return std::ranges::all_of(words_, [](std::uint64_t word) { return word == 0; });
  }
  /// Where the run of members, or of other pages, begins that has the page at `offset`.
  [[nodiscard]] std::size_t start_of_run(std::size_t offset) const noexcept {
    std::size_t start = offset >> shift_ << shift_;
    while (start != 0 && meets(start - 1, 1) == meets(offset, 1)) start -= page();
    return start;
  }

  /// Calls `visit(offset, bytes)` for each longest run of members, or of the other pages, cut to the bytes
  /// from `begin` to `end`. It may change that run.
  template <class Visitor>
  void for_each_run(bool of_members, std::size_t begin, std::size_t end, Visitor visit) const {
    if (begin >= end) return;
    const std::size_t last = end_page(end);
    for (std::size_t at = next(of_members, begin >> shift_, last); at < last;) {
      const std::size_t after = next(!of_members, at, last);
      const std::size_t start = std::max(begin, at << shift_);
      visit(start, std::min(end, after << shift_) - start);
      at = after < last ? next(of_members, after, last) : last;
    }
  }

 private:
  [[nodiscard]] std::size_t end_page(std::size_t end) const noexcept { return ((end - 1) >> shift_) + 1; }

  /// The first page from `at` on that is a member, or is none; or else `end`, which is past `at`.
  [[nodiscard, gnu::always_inline]] std::size_t next(bool is_member, std::size_t at,
                                                     std::size_t end) const noexcept {
    const std::uint64_t flip = is_member ? 0 : ~0ULL;
    for (std::uint64_t bits = (words_[at / 64] ^ flip) >> (at % 64);; bits = words_[at / 64] ^ flip) {
      if (bits != 0) return std::min(end, at + static_cast<std::size_t>(__builtin_ctzll(bits)));
      at = (at | 63U) + 1;
      if (at >= end) return end;
    }
  }

  std::vector<std::uint64_t> words_;
  unsigned shift_ = 0;
};

}  // namespace berth::detail
