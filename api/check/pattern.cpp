#include "api/check/pattern.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

namespace berth::detail {
namespace {

/// Small enough to stay in a core's cache between being made and being compared.
constexpr std::size_t host_piece = 16_KiB;
/// Large enough to hide the cost of a driver call.
constexpr std::size_t device_piece = 1_MiB;

/// Visits the pattern in pieces, as (offset, bytes, length), until `visit` returns false.
template <class Visitor>
bool for_each_piece(const Backend& backend, std::size_t bytes, std::uint64_t seed, Visitor visit) {
  if (!backend.traits().holds_bytes) return true;
  const std::size_t piece = std::min(bytes, backend.traits().host_accessible ? host_piece : device_piece);
  std::vector<std::uint64_t> words((piece + 7) / 8);
  std::uint64_t next = (seed + 1) * 0xd6e8'feb8'6659'fd93;
  next ^= next >> 32U;
  for (std::size_t offset = 0; offset < bytes; offset += piece) {
    for (std::uint64_t& word : words) word = next += 0x9e37'79b9'7f4a'7c15;
    if (!visit(offset, words.data(), std::min(piece, bytes - offset))) return false;
  }
  return true;
}

}  // namespace

void write_pattern(Backend& backend, Location start, std::size_t bytes, std::uint64_t seed, Stream stream) {
  for_each_piece(backend, bytes, seed, [&](std::size_t offset, const void* expected, std::size_t length) {
    backend.write(start + offset, expected, length, stream);
    return true;
  });
}

bool has_pattern(Backend& backend, Location start, std::size_t bytes, std::uint64_t seed, Stream stream) {
  std::vector<std::byte> found;
  return for_each_piece(backend, bytes, seed,
                        [&](std::size_t offset, const void* expected, std::size_t length) {
                          found.resize(length);
                          backend.read(found.data(), start + offset, length, stream);
                          return std::memcmp(found.data(), expected, length) == 0;
                        });
}

}  // namespace berth::detail
