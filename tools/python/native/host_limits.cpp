#include "tools/python/native/host_limits.hpp"

#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <fstream>
#include <string_view>

#include "core/internal/process_limits.hpp"
#include "tools/python/native/bindings.hpp"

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
void (*limit_listener)(std::size_t) noexcept = nullptr;

/// Both events end with the resource and its new limits, which are None if they are only asked for.
int on_audit_event(const char* event, PyObject* arguments, void* /*data*/) noexcept {
  if (event[0] != 'r' ||
      (std::string_view(event) != "resource.setrlimit" && std::string_view(event) != "resource.prlimit"))
    return 0;
  try {
    const auto all = nb::borrow<nb::tuple>(arguments);
    const auto resource = nb::cast<int>(all[all.size() - 2]);
    if (resource != RLIMIT_AS && resource != RLIMIT_DATA) return 0;
    // `RLIM_INFINITY` is -1 in some versions of Python.
    const auto limit = nb::cast<std::int64_t>(nb::object(all[all.size() - 1])[0]);
    if (limit >= 0) limit_listener(resource == RLIMIT_AS ? static_cast<std::size_t>(limit) : unlimited);
  } catch (const std::exception&) {
    // It sets no limit, or the call itself will say what is wrong.
  }
  return 0;
}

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

std::size_t tightest_limit() noexcept {
  return std::min({detail::process_limit(RLIMIT_AS), detail::process_limit(RLIMIT_DATA),
                   is_overcommit_off ? memory_and_swap : unlimited});
}

void call_before_new_limits(void (*listener)(std::size_t address_limit) noexcept) {
  limit_listener = listener;
  if (PySys_AddAuditHook(on_audit_event, nullptr) != 0) PyErr_Clear();  // Another hook has forbidden it.
}

}  // namespace berth::python
