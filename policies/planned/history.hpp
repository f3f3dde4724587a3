#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace berth::detail {

/// A list that grows by small chunks, so that it is never copied.
template <class T>
class ChunkedList {
 public:
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] T& operator[](std::size_t at) const noexcept {
    return (*chunks_[at / chunk_size])[at % chunk_size];
  }
  void push_back(const T& item) {
    if (size_ == chunks_.size() * chunk_size) chunks_.push_back(std::make_unique<Chunk>());
    (*this)[size_++] = item;
  }
  /// It keeps its memory.
  void clear() noexcept { size_ = 0; }
  /// Gives a chunk that it has no use for back, and returns whether it had one.
  bool shed() noexcept {
    if (chunks_.size() * chunk_size < size_ + chunk_size) return false;
    chunks_.pop_back();
    return true;
  }

 private:
  static constexpr std::size_t chunk_size = 1024;
  using Chunk = std::array<T, chunk_size>;

  std::vector<std::unique_ptr<Chunk>> chunks_;
  std::size_t size_ = 0;
};

/// One request, in 12 bytes.
class Noted {
 public:
  Noted() noexcept = default;
  Noted(std::size_t size, std::size_t alignment) noexcept
      : size_{static_cast<std::uint32_t>(size), static_cast<std::uint32_t>(size >> 32U)},
        alignment_log2_(static_cast<unsigned>(__builtin_ctzll(alignment)) & 63U) {}

  [[nodiscard]] std::size_t size() const noexcept { return std::size_t{size_[1]} << 32U | size_[0]; }
  [[nodiscard]] std::size_t alignment() const noexcept { return std::size_t{1} << alignment_log2_; }
  /// In requests, with its own. 0 while it lives.
  [[nodiscard]] std::size_t lifetime() const noexcept { return lifetime_; }
  void set_lifetime(std::size_t requests) noexcept { lifetime_ = requests & ((1U << 26U) - 1); }

 private:
  std::array<std::uint32_t, 2> size_{};
  std::uint32_t alignment_log2_ : 6 = 0;
  std::uint32_t lifetime_ : 26 = 0;
};

using History = ChunkedList<Noted>;

}  // namespace berth::detail
