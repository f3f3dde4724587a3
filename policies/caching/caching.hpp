#pragma once

#include <berth/registry.hpp>

namespace berth::detail {

/// `caching`: a pool that grows by segments, splits and merges within them, and keeps idle ones for reuse.
///
/// Good when the need is not known ahead, or the backend is shared with others. Bad when one long-lived
/// block holds a large segment, for segments never merge and nothing moves.
[[nodiscard]] PolicyInfo caching_policy();

}  // namespace berth::detail
