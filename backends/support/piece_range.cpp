#include "backends/support/piece_range.hpp"

#include <algorithm>
#include <atomic>
#include <cassert>
#include <exception>
#include <utility>

#include <berth/error.hpp>

#include "core/internal/at_exit.hpp"
#include "core/internal/driver_cost.hpp"

namespace berth::detail {
namespace {

std::atomic<std::uint64_t> pieces_mapped{0};

void count_driver_call() noexcept { ++driver_cost_of_this_thread().calls; }

}  // namespace

template <class Next>
bool PieceRange::put(std::size_t offset, std::size_t bytes, Next next) {
  if (pieces_.size() < (offset + bytes) / page_) pieces_.resize((offset + bytes) / page_);
  AtExit undo([&] { drop_quietly(offset, bytes); });
  for (std::size_t at = offset; at < offset + bytes; at += pieces_[at / page_].bytes) {
    const Piece piece = next(at);
    if (piece.bytes == 0) return false;
    bool is_attached = false;
    std::exception_ptr failure;
    try {
      count_driver_call();
      is_attached = attach(at, piece.bytes, piece.memory);
    } catch (...) {
      failure = std::current_exception();
    }
    if (!is_attached) {
      let_go(piece);
      if (failure) std::rethrow_exception(failure);
      return false;
    }
    pieces_[at / page_] = piece;
    pieces_[at / page_].number = ++pieces_mapped;
  }
  count_driver_call();
  if (!grant_access(offset, bytes)) return false;
  undo.cancel();
  return true;
}

bool PieceRange::map_pieces(std::size_t offset, std::size_t bytes, std::size_t piece) {
  free_left_overs();
  return put(offset, bytes, [&](std::size_t at) {
    const std::size_t size = std::min(piece, offset + bytes - at);
    count_driver_call();
    const std::optional<Memory> memory = create(size);
    return memory ? Piece{*memory, size} : Piece();
  });
}

bool PieceRange::adopt(std::size_t offset, std::size_t bytes, Memory memory) {
  return put(offset, bytes, [&](std::size_t /*at*/) { return Piece{memory, bytes}; });
}

void PieceRange::unmap(std::size_t offset, std::size_t bytes, Stream stream) {
  mark_dropped(offset, bytes);
  backend_.synchronize(stream);
  free_dropped(offset, bytes);
}

void PieceRange::remap(std::size_t offset, PagedRange& from, std::size_t from_offset, std::size_t bytes,
                       Stream stream) {
  auto& source = static_cast<PieceRange&>(from);
  try {
    free_left_overs();
    backend_.synchronize(stream);
  } catch (...) {
    source.mark_dropped(from_offset, bytes);
    throw;
  }
  const AtExit drop_the_rest([&] { source.drop_quietly(from_offset, bytes); });
  if (!put(offset, bytes, [&](std::size_t at) { return source.take(from_offset + (at - offset)); }))
    throw OutOfMemory("out of memory in the driver, which needs some of its own to map pages", {bytes});
}

bool PieceRange::move(std::size_t offset, PagedRange& from, std::size_t from_offset, std::size_t bytes) {
  auto& source = static_cast<PieceRange&>(from);
  const auto original = [&](std::size_t at) -> Piece& {
    return source.pieces_[(from_offset + (at - offset)) / page_];
  };
  free_left_overs();
  // The memory is at both addresses until nothing more can fail.
  if (!put(offset, bytes, [&](std::size_t at) {
        return Piece{original(at).memory, original(at).bytes, false, true};
      }))
    return false;
  for (std::size_t at = offset; at < offset + bytes; at += page_)
    std::swap(pieces_[at / page_].is_alias, original(at).is_alias);
  source.drop_quietly(from_offset, bytes);
  return true;
}

void PieceRange::let_go(const Piece& piece) {
  if (piece.is_alias) return;
  count_driver_call();
  release(piece.memory, piece.bytes);
}

void PieceRange::drop_all(bool is_work_gone) noexcept {
  try {
    if (!is_work_gone) free_left_overs();
  } catch (...) {
    return;  // Work may still be using them.
  }
  drop_quietly(0, pieces_.size() * page_);
}

PieceRange::Piece PieceRange::take(std::size_t offset) {
  Piece& piece = pieces_[offset / page_];
  assert(piece.bytes != 0);
  count_driver_call();
  detach(offset, piece.bytes);
  if (piece.is_dropped) --dropped_count_;
  return std::exchange(piece, {});
}

void PieceRange::mark_dropped(std::size_t offset, std::size_t bytes) noexcept {
  for (std::size_t at = offset; at < offset + bytes; at += page_) {
    Piece& piece = pieces_[at / page_];
    assert(at + piece.bytes <= offset + bytes);
    if (piece.bytes != 0 && !std::exchange(piece.is_dropped, true)) ++dropped_count_;
  }
}

void PieceRange::free_dropped(std::size_t offset, std::size_t bytes) {
  std::exception_ptr failure;
  for (std::size_t at = offset; at < offset + bytes; at += page_) {
    if (!pieces_[at / page_].is_dropped) continue;
    try {
      let_go(take(at));
    } catch (...) {
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void PieceRange::free_left_overs() {
  if (dropped_count_ == 0) return;
  backend_.synchronize_device();  // It may have been the wait that failed, and its stream may be gone.
  free_dropped(0, pieces_.size() * page_);
}

void PieceRange::drop_quietly(std::size_t offset, std::size_t bytes) noexcept {
  mark_dropped(offset, bytes);
  try {
    free_dropped(offset, bytes);
  } catch (...) {
    return;  // They are left over.
  }
}

}  // namespace berth::detail
