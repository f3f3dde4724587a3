#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace berth::detail {

/// Items that keep their address and their type until the slab ends, so a stale pointer to one is still
/// safe to read. An item is constructed once, from its index, and is handed out again as it was left.
template <class T>
class Slab {
 public:
  Slab() = default;
  Slab(const Slab&) = delete;
  Slab& operator=(const Slab&) = delete;
  ~Slab() {
    for_each([](T& item) { std::destroy_at(&item); });
    for (std::size_t chunk = 0; room_before(chunk) < size(); ++chunk) {
      std::allocator<T>().deallocate(chunks_[chunk], first_chunk_ << chunk);
    }
  }

  /// Makes exactly `count` items at once. Only for a slab that has none yet.
  void preallocate(std::size_t count) {
    assert(size() == 0);
    first_chunk_ = count;
    reserve(count);
  }

  [[nodiscard]] std::size_t size() const noexcept { return made_.load(std::memory_order_acquire); }

  /// After this, `count` calls of `take` are safe. Throws `std::bad_alloc`.
  void reserve(std::size_t count) {
    while (spare_count_ < count) [[unlikely]] {
        make_item();
      }
  }

  [[nodiscard]] T& take() noexcept {
    assert(spare_count_ != 0);
    return *spare_[--spare_count_];
  }

  void put_back(T& item) noexcept { spare_[spare_count_++] = &item; }

  /// The item with this index, taken or not, or null.
  [[nodiscard]] T* find(std::size_t index) const noexcept { return index < size() ? &at(index) : nullptr; }
  /// One that is known to exist. It may run beside the other members.
  [[nodiscard]] T& at(std::size_t index) const noexcept {
    const std::size_t chunk = chunk_of(index);
    return chunks_[chunk][index - room_before(chunk)];
  }

  /// Visits every item, taken or not. It may run beside the other members.
  template <class Visitor>
  void for_each(Visitor visit) const {
    const std::size_t made = size();
    for (std::size_t chunk = 0; room_before(chunk) < made; ++chunk) {
      std::for_each_n(chunks_[chunk], std::min(first_chunk_ << chunk, made - room_before(chunk)),
                      std::ref(visit));
    }
  }

 private:
  /// Each chunk is twice the size of the one before.
  [[nodiscard]] std::size_t room_before(std::size_t chunk) const noexcept {
    return (first_chunk_ << chunk) - first_chunk_;
  }

  [[nodiscard]] std::size_t chunk_of(std::size_t index) const noexcept {
    return static_cast<std::size_t>(std::bit_width(index / first_chunk_ + 1)) - 1;
  }

  [[gnu::noinline]] void make_item() {
    const std::size_t index = size();
    const std::size_t chunk = chunk_of(index);
    if (index == room_before(chunk)) {
      if (room_before(chunk + 1) > UINT32_MAX) throw std::bad_alloc();
      spare_.resize(room_before(chunk + 1));
      chunks_[chunk] = std::allocator<T>().allocate(first_chunk_ << chunk);
    }
    put_back(
        *std::construct_at(chunks_[chunk] + (index - room_before(chunk)), static_cast<std::uint32_t>(index)));
    made_.store(index + 1, std::memory_order_release);
  }

  std::size_t spare_count_ = 0;
  std::vector<T*> spare_;  ///< Has room for every item, so that `put_back` cannot fail.
  std::size_t first_chunk_ = 64;
  std::atomic<std::size_t> made_{0};
  std::array<T*, 32> chunks_{};
};

}  // namespace berth::detail
