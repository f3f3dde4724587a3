#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "core/internal/tier.hpp"

namespace berth::detail {

[[nodiscard]] inline bool is_ordinary_memory(const Backend& backend) noexcept {
  const BackendTraits& traits = backend.traits();
  return traits.host_accessible && traits.addressable && !traits.asynchronous;
}

/// Shows the host a block in pieces: in place, or through a buffer if it is on a device.
class HostPieces {
 public:
  /// Large enough to hide the cost of a driver's call.
  static constexpr std::size_t window_bytes = 4_MiB;

  /// `piece_bytes` divides the window.
  explicit HostPieces(std::size_t piece_bytes = window_bytes) noexcept : piece_bytes_(piece_bytes) {}

  /// Calls `visit(offset, piece)` for each piece in order.
  template <class Visitor>
  void read(const DeviceBytes& block, Visitor visit) {
    for_each_window(block, [&](std::size_t offset, std::span<std::byte> window, bool is_in_place) {
      if (!is_in_place) block.device.read(window.data(), block.start + offset, window.size(), block.stream);
      for_each_piece(offset, window, visit);
    });
  }

  /// The same, where `visit` fills each piece.
  template <class Visitor>
  void write(const DeviceBytes& block, Visitor visit) {
    for_each_window(block, [&](std::size_t offset, std::span<std::byte> window, bool is_in_place) {
      for_each_piece(offset, window, visit);
      if (!is_in_place) block.device.write(block.start + offset, window.data(), window.size(), block.stream);
    });
  }

 private:
  template <class Visitor>
  void for_each_window(const DeviceBytes& block, Visitor visit) {
    if (is_ordinary_memory(block.device))
      return visit(0, {static_cast<std::byte*>(block.start.segment) + block.start.offset, block.size}, true);
    buffer_.resize(std::max(buffer_.size(), std::min(block.size, window_bytes)));
    for (std::size_t offset = 0; offset < block.size; offset += window_bytes)
      visit(offset, {buffer_.data(), std::min(window_bytes, block.size - offset)}, false);
  }

  template <class Visitor>
  void for_each_piece(std::size_t offset, std::span<std::byte> window, Visitor& visit) const {
    for (std::size_t at = 0; at < window.size(); at += piece_bytes_)
      visit(offset + at, window.subspan(at, std::min(piece_bytes_, window.size() - at)));
  }

  std::size_t piece_bytes_;
  std::vector<std::byte> buffer_;
};

}  // namespace berth::detail
