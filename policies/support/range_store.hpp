#pragma once

#include <cassert>
#include <cstddef>
#include <utility>

#include "core/internal/slab.hpp"
#include "policies/support/range.hpp"

namespace berth::detail {

/// A space's records. One that is put back stays a `Range`, so a stale pointer to it is safe to read.
class RangeStore {
 public:
  /// Call it before the first record is made.
  void set_home(std::uint8_t home) noexcept { home_ = home; }
  [[nodiscard]] bool is_home_of(const Range& range) const noexcept { return range.home == home_; }

  [[nodiscard]] std::size_t in_use() const noexcept { return slab_.size() - spare_count_; }
  /// After this, `count` calls of `take` are safe. Throws `std::bad_alloc`.
  [[gnu::always_inline]] void reserve(std::size_t count) {
    if (spare_count_ < count) [[unlikely]] {
      grow(count);
    }
  }
  [[nodiscard]] Range& take() noexcept {
    assert(spare_count_ != 0);
    --spare_count_;
    return *std::exchange(spares_, spares_->next_peer);
  }
  void put_back(Range& range) noexcept {
    ++spare_count_;
    range.kind = Range::Kind::spare;
    range.next_peer = std::exchange(spares_, &range);
  }

 private:
  [[gnu::noinline]] void grow(std::size_t count) {
    while (spare_count_ < count) {
      const std::size_t first = slab_.add_chunk();
      for (std::size_t at = first + Slab<Range>::chunk_size; at != first;) {
        Range& range = slab_.at(--at);
        range.home = home_;
        put_back(range);
      }
    }
  }

  Range* spares_ = nullptr;
  std::size_t spare_count_ = 0;
  std::uint8_t home_ = 0;
  Slab<Range> slab_;
};

}  // namespace berth::detail
