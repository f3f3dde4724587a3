#include "tools/python/native/host_limits.hpp"

#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <atomic>
#include <fstream>

#include <berth/error.hpp>

#include "core/internal/process_limits.hpp"

namespace berth::python {
namespace {

std::size_t read_memory_and_swap() noexcept {
  struct sysinfo system {};
  return sysinfo(&system) == 0 ? (system.totalram + system.totalswap) * system.mem_unit : unlimited;
}

bool read_whether_overcommit_is_off() {
  int mode = 0;
  std::ifstream("/proc/sys/vm/overcommit_memory") >> mode;
  return mode == 2;
}

const std::size_t memory_and_swap = read_memory_and_swap();
const bool is_overcommit_off = read_whether_overcommit_is_off();
std::atomic<std::size_t> tightest{unlimited};

}  // namespace

void require_grantable(std::size_t bytes) {
  if (bytes <= memory_and_swap) return;
  // The answer depends on the mode of overcommit, so the system is asked as `malloc` asks it.
  void* const trial = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (trial != MAP_FAILED && munmap(trial, bytes) == 0) return;
  throw OutOfMemory("out of memory: asked for " + format_size(bytes) + ", and this machine has " +
                        format_size(memory_and_swap),
                    {bytes});
}

void read_limits() noexcept {
  tightest = std::min({detail::process_limit(RLIMIT_AS), detail::process_limit(RLIMIT_DATA),
                       is_overcommit_off ? memory_and_swap : unlimited});
}

std::size_t tightest_limit() noexcept { return tightest.load(std::memory_order_relaxed); }

}  // namespace berth::python
