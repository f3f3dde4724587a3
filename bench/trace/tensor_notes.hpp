#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace berth::bench {

/// What a recording from PyTorch says of the tensors that could spill. Only a policy that spills has a use
/// for these, so they stand beside a trace's events, and not among them.
struct TensorNote {
  enum class Kind : std::uint8_t {
    tensor,       ///< The next block could spill in place.
    file_tensor,  ///< The same, and it begins as a mapping of a file.
    done,         ///< An operator has ended.
    // The rest name a block.
    read,
    write,
    bind,  ///< These four are the runtime's own doing, for a tensor that spills as a Handle.
    unbind,
    pin,
    unpin,
  };

  std::size_t event = 0;  ///< The one that it comes before.
  std::size_t offset = 0;
  std::size_t bytes = 0;
  std::uint32_t slot = 0;
  Kind kind = Kind::tensor;

  [[nodiscard]] bool has_block() const noexcept { return kind >= Kind::read; }
  [[nodiscard]] bool is_for_a_handle() const noexcept { return kind >= Kind::bind; }
};

/// Their words in the `op` column of Berth's CSV, in the order of `TensorNote::Kind`.
inline constexpr std::array<std::string_view, 9> note_words{"tensor", "file_tensor", "done", "read", "write",
                                                            "bind",   "unbind",      "pin",  "unpin"};
/// The offset of the `read` or `write` that follows.
inline constexpr std::string_view offset_word = "at";
/// From this row on, the rows for Handles are notes.
inline constexpr std::string_view runtime_binds_word = "runtime_binds";

}  // namespace berth::bench
