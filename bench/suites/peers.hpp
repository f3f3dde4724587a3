#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace berth::bench {

/// Another allocator's `malloc` and `free`.
struct Peer {
  std::string name;
  void* (*allocate)(std::size_t bytes);
  void (*free)(void* pointer);
};

/// glibc, tcmalloc, jemalloc and mimalloc, each loaded privately so that none replaces another.
/// Throws `std::runtime_error` if one is missing, or if its own counters do not show a test allocation.
[[nodiscard]] std::vector<Peer> load_peers();

/// Runs the program again if need be, with the room for thread-local data that loading jemalloc takes.
void make_room_for_peers(char** argv);

}  // namespace berth::bench
