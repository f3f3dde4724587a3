#pragma once

#include <berth/registry.hpp>

namespace berth::detail {

/// `caching`: a pool that grows by segments, splits and merges within them, and keeps idle ones for reuse.
///
/// Good when the need is not known ahead, or the backend is shared with others. Bad when one long-lived
/// block holds a large segment, for segments never merge and nothing moves.
[[nodiscard]] PolicyInfo caching_policy();

/// `caching`, for another policy to fall back on.
class CachingPool : public Policy {
 public:
  /// What a trim would give back.
  [[nodiscard]] virtual std::size_t idle_bytes() const = 0;
};

[[nodiscard]] std::unique_ptr<CachingPool> make_caching_pool(SegmentSource& source);

}  // namespace berth::detail
