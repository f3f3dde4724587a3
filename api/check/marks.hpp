#pragma once

#include <cstddef>
#include <cstdint>

#include <berth/allocator_interface.hpp>

namespace berth::detail {

/// The contents that a random workload gives a block. A large block gets them in a few windows only, so that
/// sizes can be large and the run still quick. On a backend with no bytes, every block has them.
struct Marks {
  std::size_t bytes = 0;
  std::uint64_t seed = 0;
  std::size_t windows = 8;
  bool are_zeros = false;  ///< As after a sleep that saved nothing.

  /// On a device, the write to the block's end is left running.
  void write(Backend& backend, void* block, Stream stream) const;
  /// Checks those that lie within the first `limit` bytes.
  [[nodiscard]] bool are_in(AllocatorInterface& memory, void* block, Stream stream,
                            std::size_t limit = unlimited) const;
  /// A glance at the last bytes, which are the first to go to a neighbour or a short copy.
  [[nodiscard]] bool end_in(AllocatorInterface& memory, Location block, Stream stream = {}) const;
};

}  // namespace berth::detail
