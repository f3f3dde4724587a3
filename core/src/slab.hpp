#pragma once

#include <algorithm>
#include <bit>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace berth::detail {

/// Records that keep their address and their type until the slab ends, so a stale pointer to one is still
/// safe to read. A record is constructed once, from its index, and is handed out again as it was left.
template <class T>
class Slab {
 public:
  Slab() = default;
  Slab(const Slab&) = delete;
  Slab& operator=(const Slab&) = delete;
  ~Slab() {
    for_each([](T& record) { std::destroy_at(&record); });
    for (std::size_t chunk = 0; chunk < chunks_.size(); ++chunk) {
      std::allocator<T>().deallocate(chunks_[chunk], first_chunk_ << chunk);
    }
  }

  /// Makes exactly `count` records at once. Only for a slab that has none yet.
  void preallocate(std::size_t count) {
    assert(made_ == 0);
    first_chunk_ = count;
    reserve(count);
  }

  [[nodiscard]] std::size_t size() const noexcept { return made_; }
  [[nodiscard]] std::size_t spare() const noexcept { return spare_count_; }

  /// After this, `count` calls of `take` are safe. Throws `std::bad_alloc`.
  void reserve(std::size_t count) {
    while (spare_count_ < count) [[unlikely]] {
        make_record();
      }
  }

  [[nodiscard]] T& take() noexcept {
    T& record = next();
    skip();
    return record;
  }

  // `take` in two steps.
  [[nodiscard]] T& next() const noexcept {
    assert(spare_count_ != 0);
    return *spare_[spare_count_ - 1];
  }
  void skip() noexcept { --spare_count_; }

  void put_back(T& record) noexcept { spare_[spare_count_++] = &record; }

  /// The record with this index, taken or not, or null.
  [[nodiscard]] T* find(std::size_t index) const noexcept {
    if (index >= made_) return nullptr;
    const auto chunk = static_cast<std::size_t>(std::bit_width(index / first_chunk_ + 1)) - 1;
    return chunks_[chunk] + (index - room_before(chunk));
  }

  /// Visits every record, taken or not.
  template <class Visitor>
  void for_each(Visitor visit) const {
    for (std::size_t chunk = 0; chunk < chunks_.size(); ++chunk) {
      std::for_each_n(chunks_[chunk], std::min(first_chunk_ << chunk, made_ - room_before(chunk)),
                      std::ref(visit));
    }
  }

 private:
  /// Each chunk is twice the size of the one before.
  [[nodiscard]] std::size_t room_before(std::size_t chunk) const noexcept {
    return (first_chunk_ << chunk) - first_chunk_;
  }

  [[gnu::noinline]] void make_record() {
    if (const std::size_t chunk = chunks_.size(); made_ == room_before(chunk)) {
      if (room_before(chunk + 1) > UINT32_MAX) throw std::bad_alloc();
      spare_.resize(room_before(chunk + 1));
      chunks_.reserve(chunk + 1);
      chunks_.push_back(std::allocator<T>().allocate(first_chunk_ << chunk));
    }
    T* const place = chunks_.back() + (made_ - room_before(chunks_.size() - 1));
    put_back(*std::construct_at(place, static_cast<std::uint32_t>(made_++)));
  }

  std::size_t spare_count_ = 0;
  std::vector<T*> spare_;  ///< Has room for every record, so that `put_back` cannot fail.
  std::vector<T*> chunks_;
  std::size_t first_chunk_ = 64;
  std::size_t made_ = 0;
};

}  // namespace berth::detail
