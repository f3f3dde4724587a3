#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include <berth/backend.hpp>

namespace berth::detail {

/// CUDA's rules for pages, which `sim` can follow too. Memory comes in pieces, each of which is made, mapped,
/// unmapped and released by calls of its own, and only as a whole. Unmapping takes no stream, so the host
/// waits first. It counts those calls.
///
/// After a failure a piece may keep its memory though it counts as unmapped. The next `map` frees it.
class PieceRange : public PagedRange {
 public:
  [[nodiscard]] bool map(std::size_t offset, std::size_t bytes) final {
    return map_pieces(offset, bytes, page_);
  }
  [[nodiscard]] bool map_pieces(std::size_t offset, std::size_t bytes, std::size_t piece) final;
  void unmap(std::size_t offset, std::size_t bytes, Stream stream) final;
  void remap(std::size_t offset, PagedRange& from, std::size_t from_offset, std::size_t bytes,
             Stream stream) final;
  [[nodiscard]] bool move(std::size_t offset, PagedRange& from, std::size_t from_offset,
                          std::size_t bytes) final;

  using Memory = unsigned long long;
  struct MappedPiece {
    std::size_t offset;
    std::size_t bytes;
    Memory memory;
    std::uint64_t number;  ///< A piece that is mapped later, in any range, has a higher one.
  };
  /// The piece around a mapped byte.
  [[nodiscard]] MappedPiece piece_at(std::size_t offset) const noexcept {
    std::size_t first = offset / page_;
    while (pieces_[first].bytes == 0) --first;
    return {first * page_, pieces_[first].bytes, pieces_[first].memory, pieces_[first].number};
  }

 protected:
  PieceRange(Backend& backend, std::size_t page) noexcept : backend_(backend), page_(page) {}

  /// Maps a piece that was made elsewhere. It is this range's to release, even if that fails.
  [[nodiscard]] bool adopt(std::size_t offset, std::size_t bytes, Memory memory);
  /// For the derived class's destructor. With `is_work_gone`, as after a reset, it waits for nothing.
  void drop_all(bool is_work_gone = false) noexcept;

 private:
  struct Piece {
    Memory memory = 0;
    std::size_t bytes = 0;  ///< 0 where no piece starts.
    bool is_dropped = false;
    bool is_alias = false;  ///< Its memory is mapped elsewhere too, and is released there.
    std::uint64_t number = 0;
  };

  // Each is one call of the driver. Those with a result give none, or false, for want of memory.
  [[nodiscard]] virtual std::optional<Memory> create(std::size_t bytes) = 0;
  virtual void release(Memory memory, std::size_t bytes) = 0;
  [[nodiscard]] virtual bool attach(std::size_t offset, std::size_t bytes, Memory memory) = 0;
  virtual void detach(std::size_t offset, std::size_t bytes) = 0;
  [[nodiscard]] virtual bool grant_access(std::size_t offset, std::size_t bytes) = 0;

  /// Fills these addresses with the pieces that `next(offset)` gives, or else with nothing.
  template <class Next>
  [[nodiscard]] bool put(std::size_t offset, std::size_t bytes, Next next);
  void let_go(const Piece& piece);
  /// Unmaps the piece that starts here, and returns it.
  [[nodiscard]] Piece take(std::size_t offset);
  void mark_dropped(std::size_t offset, std::size_t bytes) noexcept;
  /// Frees the dropped pieces among these. It goes on past a failure, and throws the last.
  void free_dropped(std::size_t offset, std::size_t bytes);
  void free_left_overs();
  /// For when another failure is being told.
  void drop_quietly(std::size_t offset, std::size_t bytes) noexcept;

  Backend& backend_;
  std::size_t page_;
  std::vector<Piece> pieces_;  ///< By page, as far as any has been mapped.
  std::size_t dropped_count_ = 0;
};

}  // namespace berth::detail
