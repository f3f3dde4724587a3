#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

namespace berth::detail {

/// Numbered items that keep their address and their type until the slab ends, so a stale pointer to one is
/// still safe to read. An item is constructed once, from its number.
///
/// It grows by small chunks, so that no call takes long and little is held in reserve. In a slab that
/// `is_wide`, each item is a `Wide`, which derives from `T`.
template <class T, class Wide = T>
class Slab {
 public:
  static constexpr std::size_t chunk_size = 32;

  explicit Slab(bool is_wide = false) noexcept : is_wide_(is_wide) {}
  Slab(const Slab&) = delete;
  Slab& operator=(const Slab&) = delete;
  ~Slab() {
    for (const std::vector<T*>& shelf : shelves_) {
      for (T* const chunk : shelf) is_wide_ ? destroy(static_cast<Wide*>(chunk)) : destroy(chunk);
    }
  }

  /// The number after the highest.
  [[nodiscard]] std::size_t size() const noexcept { return size_.load(std::memory_order_acquire); }

  /// Makes the chunk that has this number, if it is not there. Throws `std::bad_alloc`.
  void make_chunk(std::size_t number) {
    if (number >= UINT32_MAX - chunk_size) throw std::bad_alloc();
    const auto [shelf, slot] = locate(number);
    shelves_[shelf].resize(std::size_t{1} << shelf);
    T*& chunk = shelves_[shelf][slot];
    if (chunk != nullptr) return;
    const std::size_t first = number - number % chunk_size;
    chunk = is_wide_ ? make<Wide>(first) : make<T>(first);
    size_.store(std::max(size(), first + chunk_size), std::memory_order_release);
  }
  /// Returns its first number.
  std::size_t add_chunk() {
    make_chunk(size());
    return size() - chunk_size;
  }

  // The rest may run beside the other members.

  /// One that is known to exist.
  [[nodiscard]] T& at(std::size_t number) const noexcept {
    const auto [shelf, slot] = locate(number);
    T* const chunk = shelves_[shelf][slot];
    return is_wide_ ? static_cast<Wide*>(chunk)[number % chunk_size] : chunk[number % chunk_size];
  }
  /// These two are for a slab that has grown by `add_chunk` alone.
  [[nodiscard]] T* find(std::size_t number) const noexcept { return number < size() ? &at(number) : nullptr; }
  template <class Visitor>
  void for_each(Visitor visit) const {
    for (std::size_t first = 0, end = size(); first < end; first += chunk_size) {
      T* const chunk = &at(first);
      for (std::size_t at = 0; at < chunk_size; ++at)
        visit(is_wide_ ? static_cast<Wide*>(chunk)[at] : chunk[at]);
    }
  }

 private:
  /// Each shelf has twice the chunks of the one before, and so none ever has to move.
  [[nodiscard]] static std::pair<std::size_t, std::size_t> locate(std::size_t number) noexcept {
    const std::size_t position = number / chunk_size + 1;
    const auto shelf = 63 ^ static_cast<std::size_t>(__builtin_clzll(position));
    return {shelf, position - (std::size_t{1} << shelf)};
  }

  template <class Item>
  [[nodiscard]] static Item* make(std::size_t first) {
    Item* const chunk = std::allocator<Item>().allocate(chunk_size);
    for (std::size_t at = 0; at < chunk_size; ++at)
      std::construct_at(chunk + at, static_cast<std::uint32_t>(first + at));
    return chunk;
  }
  template <class Item>
  static void destroy(Item* chunk) noexcept {
    if (chunk == nullptr) return;
    std::destroy_n(chunk, chunk_size);
    std::allocator<Item>().deallocate(chunk, chunk_size);
  }

  bool is_wide_;
  std::atomic<std::size_t> size_{0};
  std::array<std::vector<T*>, std::bit_width(UINT32_MAX / chunk_size) + 1> shelves_;
};

}  // namespace berth::detail
