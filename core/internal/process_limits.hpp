#pragma once

#include <sys/resource.h>

#include <cstddef>

#include <berth/size.hpp>

namespace berth::detail {

/// The present value of a limit such as `RLIMIT_AS`, or `unlimited`.
[[nodiscard]] inline std::size_t process_limit(int resource) noexcept {
  rlimit limit{};
  return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY ? limit.rlim_cur : unlimited;
}

}  // namespace berth::detail
