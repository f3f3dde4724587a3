#include "api/check/contents.hpp"

#include <algorithm>
#include <vector>

#include "api/check/pattern.hpp"

namespace berth::detail {

void fill(AllocatorInterface& memory, void* block, std::size_t bytes, std::uint64_t seed, Stream stream) {
  write_pattern(*memory.backend(), {block}, bytes, seed, stream);
}

bool holds(AllocatorInterface& memory, void* block, std::size_t bytes, std::uint64_t seed, Stream stream) {
  return has_pattern(*memory.backend(), {block}, bytes, seed, stream);
}

bool holds(AllocatorInterface& memory, const Handle& handle, std::uint64_t seed) {
  return holds(memory, handle.pin().get(), handle.size(), seed);
}

Handle filled_handle(AllocatorInterface& memory, std::size_t bytes, std::uint64_t seed) {
  Handle handle = memory.make_handle(bytes);
  fill(memory, handle.pin().get(), bytes, seed);
  return handle;
}

bool is_all(AllocatorInterface& memory, Location location, std::size_t bytes, int value, Stream stream) {
  if (!memory.backend()->traits().holds_bytes) return true;
  std::vector<unsigned char> found(bytes);
  memory.backend()->read(found.data(), location, bytes, stream);
  return std::all_of(found.begin(), found.end(), [&](unsigned char byte) { return byte == value; });
}

}  // namespace berth::detail
