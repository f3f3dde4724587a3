#pragma once

#include <string>

#include <berth/registry.hpp>

namespace berth::detail {

/// `micro`: places and moves blocks just as the firmware arena in `berth/micro.hpp` does.
///
/// Good for learning on a desktop what a device will need. Bad for anything else, since each call takes time
/// in proportion to the live blocks.
[[nodiscard]] PolicyInfo micro_policy(std::string backend_kind);

}  // namespace berth::detail
