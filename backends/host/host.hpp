#pragma once

#include <berth/registry.hpp>

namespace berth::detail {

/// `host`: private anonymous mappings, which cost no memory until they are touched.
[[nodiscard]] BackendInfo host_backend();

}  // namespace berth::detail
