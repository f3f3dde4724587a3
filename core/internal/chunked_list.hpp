#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <vector>

namespace berth::detail {

/// A list that grows by small chunks, so that it is never copied. It is quicker to index than a deque.
template <class T, std::size_t ChunkSize>
class ChunkedList {
 public:
  struct Iterator {
    [[nodiscard]] const T& operator*() const noexcept { return (*list)[at]; }
    void operator++() noexcept { ++at; }
    [[nodiscard]] bool operator==(const Iterator&) const noexcept = default;

    const ChunkedList* list;
    std::size_t at;
  };

  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] Iterator begin() const noexcept { return {this, 0}; }
  [[nodiscard]] Iterator end() const noexcept { return {this, size_}; }
  [[nodiscard]] T& operator[](std::size_t at) noexcept { return (*chunks_[at / ChunkSize])[at % ChunkSize]; }
  [[nodiscard]] const T& operator[](std::size_t at) const noexcept {
    return (*chunks_[at / ChunkSize])[at % ChunkSize];
  }

  void push_back(T item) {
    if (size_ == chunks_.size() * ChunkSize) chunks_.push_back(std::make_unique<Chunk>());
    (*this)[size_++] = std::move(item);
  }
  void grow_to(std::size_t size) {
    while (size_ < size) push_back({});
  }
  /// It keeps its memory.
  void clear() noexcept { size_ = 0; }
  /// Gives a chunk that it has no use for back, and returns whether it had one.
  bool shed() noexcept {
    if (chunks_.size() * ChunkSize < size_ + ChunkSize) return false;
    chunks_.pop_back();
    return true;
  }

 private:
  using Chunk = std::array<T, ChunkSize>;

  std::vector<std::unique_ptr<Chunk>> chunks_;
  std::size_t size_ = 0;
};

}  // namespace berth::detail
