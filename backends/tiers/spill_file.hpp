#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "backends/tiers/extents.hpp"
#include "core/internal/files.hpp"

namespace berth::detail {

/// The file of a tier. Only its owner may open it, and it has no name, so that it goes with the process.
///
/// A forked child reads its blocks from its parent's file, and writes none there. So the parent reuses the
/// room of a block only when every child that got that block has ended. To show that it lives, a child
/// inherits a lock on the byte that has the number of its fork.
///
/// One thread at a time calls it, while any may `retire`.
class SpillFile {
 public:
  struct Piece {
    Extents::Lease lease;
    std::uint64_t checksum;
  };
  /// One block's room. The children of the forks from `first_fork` to before `end_fork` have the block.
  struct Room {
    std::vector<Piece> pieces;
    off_t first_fork = 0;
    off_t end_fork = 0;
  };
  /// A list of one, which can be retired with no heap.
  using HeldRoom = std::list<Room>;

  /// If it cannot be made, `descriptor` is negative and `errno` says why.
  explicit SpillFile(const std::string& folder);

  [[nodiscard]] int descriptor() const noexcept { return descriptor_.get(); }
  /// False if the program has closed the descriptor.
  [[nodiscard]] bool is_open() const noexcept { return descriptor_.is_open(); }
  /// Whether a write would then go into a file of the program's, instead of failing.
  [[nodiscard]] bool is_replaced() const noexcept;
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] std::size_t free_bytes() const noexcept { return extents_.free_bytes(); }

  [[nodiscard]] HeldRoom start_room() const;
  /// The size that the file must have for `take`.
  [[nodiscard]] std::size_t size_for(std::size_t bytes);
  [[nodiscard]] Extents::Lease take(std::size_t bytes);
  /// In one run, which the file grows for if need be.
  [[nodiscard]] Extents::Lease take_run(std::size_t bytes, std::size_t alignment);
  void retire(HeldRoom& room) noexcept;
  /// Gives the disk back wherever no process has a block.
  void trim();

  /// Returns false if it could not tell when the child has ended. Nothing may be written from then on.
  [[nodiscard]] bool before_fork() noexcept;
  void after_fork(bool is_child) noexcept;

 private:
  using Forks = std::pair<off_t, off_t>;

  void take_back_from_children();
  [[nodiscard]] bool has_child_among(Forks forks) const noexcept;

  Descriptor descriptor_;
  Descriptor childs_lock_;  ///< The parent has it only while it forks.
  bool is_inherited_ = false;
  std::size_t size_ = 0;
  off_t forks_ = 0;
  Extents extents_;
  SpinLock retired_lock_;
  std::list<Room> retired_;
  std::map<Forks, std::list<Room>> left_to_children_;
};

}  // namespace berth::detail
