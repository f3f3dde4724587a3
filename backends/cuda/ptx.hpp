#pragma once

#include <array>
#include <cstdint>
#include <string>

#include <berth/scalar_type.hpp>

// Berth's kernels, as PTX for the driver to compile, so that neither building nor running needs a toolkit.

namespace berth::detail::cu {

inline constexpr unsigned threads_per_block = 256;

/// Its parameters are the two addresses and the count, each of 64 bits. Any grid will do.
[[nodiscard]] std::string convert_ptx(ScalarType to, ScalarType from);
[[nodiscard]] std::string convert_kernel_name(ScalarType to, ScalarType from);

/// The one parameter of the kernel that does many copies. Each thread block does one tile of one copy.
struct CopyBatch {
  static constexpr std::size_t most_copies = 160;  ///< A kernel's parameters may take 4 KiB.
  static constexpr std::uint32_t tile_bytes = 64 * 1024;
  static constexpr std::uint32_t word_bytes = 16;  ///< It must divide every address and size.

  struct Copy {
    std::uint64_t to;
    std::uint64_t from;
    std::uint32_t bytes;
    std::uint32_t first_tile;
  };

  std::array<Copy, most_copies> copies;
  std::uint32_t count;
};

[[nodiscard]] std::string copy_batch_ptx();
inline constexpr const char* copy_batch_kernel_name = "berth_copy_batch";

}  // namespace berth::detail::cu
