#pragma once

#include <sched.h>
#include <sys/resource.h>

#include <cstddef>

#include <berth/size.hpp>

namespace berth::detail {

/// The present value of a limit such as `RLIMIT_AS`, or `unlimited`.
[[nodiscard]] inline std::size_t process_limit(int resource) noexcept {
  rlimit limit{};
  return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY ? limit.rlim_cur : unlimited;
}

/// Those that the calling thread may run on.
[[nodiscard]] inline std::size_t usable_cores() noexcept {
  cpu_set_t cores{};
  // It fails on a machine with more than a set can hold.
  return static_cast<std::size_t>(sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores)
                                                                                   : CPU_SETSIZE);
}

}  // namespace berth::detail
