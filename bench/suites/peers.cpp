#include "bench/suites/peers.hpp"

#include <malloc.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <functional>
#include <stdexcept>
#include <string_view>

#include "backends/support/driver_library.hpp"

namespace berth::bench {
namespace {

class Library : public detail::DriverLibrary {
 public:
  explicit Library(const char* file) : DriverLibrary(file, "tools/bench installs the peers.") {}

  template <class Function>
  Function* find(const char* name) const {
    Function* function = nullptr;
    bind(function, name);
    return function;
  }

  [[nodiscard]] Peer peer(const char* name, const char* allocate, const char* free) const {
    return {name, find<void*(std::size_t)>(allocate), find<void(void*)>(free)};
  }
};

/// `bytes_in_use` reads the peer's own books, so it moves only if the peer really is the one being called.
Peer checked(Peer peer, const std::function<std::size_t()>& bytes_in_use) {
  constexpr std::size_t probe_bytes = 256U << 20U;
  const std::size_t before = bytes_in_use();
  void* const probe = peer.allocate(probe_bytes);
  const std::size_t after = bytes_in_use();
  peer.free(probe);
  if (after < before + probe_bytes)
    throw std::runtime_error(peer.name + " is not the allocator that answered");
  return peer;
}

Peer load_glibc() {
  return checked(Library("libc.so.6").peer("glibc", "malloc", "free"), [] {
    const struct mallinfo2 info = mallinfo2();
    return info.uordblks + info.hblkhd;
  });
}

Peer load_tcmalloc() {
  const Library library("libtcmalloc_minimal.so");
  return checked(library.peer("tcmalloc", "tc_malloc", "tc_free"), [&] {
    std::size_t bytes = 0;
    library.find<int(const char*, std::size_t*)>("MallocExtension_GetNumericProperty")(
        "generic.current_allocated_bytes", &bytes);
    return bytes;
  });
}

Peer load_jemalloc() {
  const Library library("libjemalloc.so");
  return checked(library.peer("jemalloc", "malloc", "free"), [&] {
    std::uint64_t bytes = 0;
    std::size_t length = sizeof bytes;
    library.find<int(const char*, void*, std::size_t*, void*, std::size_t)>("mallctl")(
        "thread.allocated", &bytes, &length, nullptr, 0);
    return bytes;
  });
}

Peer load_mimalloc() {
  const Library library("libmimalloc.so");
  Peer peer = library.peer("mimalloc", "mi_malloc", "mi_free");
  void* const probe = peer.allocate(64);
  const bool is_its_own = library.find<bool(const void*)>("mi_check_owned")(probe);
  peer.free(probe);
  if (!is_its_own) throw std::runtime_error("mimalloc is not the allocator that answered");
  return peer;
}

}  // namespace

std::vector<Peer> load_peers() { return {load_glibc(), load_tcmalloc(), load_jemalloc(), load_mimalloc()}; }

// NOLINTBEGIN(concurrency-mt-unsafe): this runs before any thread is started.
void make_room_for_peers(char** argv) {
  const std::string tunable = "glibc.rtld.optional_static_tls";
  const char* const present = std::getenv("GLIBC_TUNABLES");
  if (present != nullptr && std::string_view(present).find(tunable) != std::string_view::npos) return;
  const std::string tunables = (present != nullptr ? present + std::string(":") : "") + tunable + "=16384";
  setenv("GLIBC_TUNABLES", tunables.c_str(), 1);
  execv("/proc/self/exe", argv);
  throw std::runtime_error("cannot run again with GLIBC_TUNABLES=" + tunables);
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace berth::bench
