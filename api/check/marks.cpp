#include "api/check/marks.hpp"

#include <algorithm>

#include "api/check/contents.hpp"
#include "api/check/pattern.hpp"

namespace berth::detail {
namespace {

constexpr std::size_t most_tail_bytes = 64;
constexpr std::size_t window_bytes = 2_KiB;

std::size_t tail_bytes_of(const Marks& marks) { return std::min((marks.bytes + 1) / 2, most_tail_bytes); }
std::byte tail_value_of(const Marks& marks) { return static_cast<std::byte>(1 + marks.seed % 199); }

/// Visits the windows before the tail, as (offset, length).
template <class Visitor>
void for_each_window(const Marks& marks, Visitor visit) {
  const std::size_t body = marks.bytes - tail_bytes_of(marks);
  if (body <= 8 * window_bytes) return visit(0, body);
  for (std::size_t i = 0; i < marks.windows; ++i) visit(body / marks.windows * i, window_bytes);
}

}  // namespace

void Marks::write(Backend& backend, void* block, Stream stream) const {
  if (!backend.traits().holds_bytes) return;
  for_each_window(*this, [&](std::size_t offset, std::size_t length) {
    write_pattern(backend, {block, offset}, length, seed + offset, stream);
  });
  const std::size_t tail = tail_bytes_of(*this);
  backend.fill({block, bytes - tail}, tail_value_of(*this), tail, stream);
}

bool Marks::are_in(AllocatorInterface& memory, void* block, Stream stream, std::size_t limit) const {
  bool are_intact = true;
  for_each_window(*this, [&](std::size_t offset, std::size_t length) {
    if (offset >= limit || length == 0) return;
    length = std::min(length, limit - offset);
    are_intact &= are_zeros ? is_all(memory, {block, offset}, length, 0, stream)
                            : has_pattern(*memory.backend(), {block, offset}, length, seed + offset, stream);
  });
  return are_intact && (limit < bytes || end_in(memory, {block}, stream));
}

bool Marks::end_in(AllocatorInterface& memory, Location block, Stream stream) const {
  const std::size_t tail = tail_bytes_of(*this);
  return is_all(memory, block + (bytes - tail), tail,
                are_zeros ? 0 : std::to_integer<int>(tail_value_of(*this)), stream);
}

}  // namespace berth::detail
