#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/internal/chunked_list.hpp"

namespace berth::detail {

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

using History = ChunkedList<Noted, 1024>;

}  // namespace berth::detail
