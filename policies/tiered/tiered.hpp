#pragma once

#include <berth/registry.hpp>

namespace berth::detail {

/// `tiered`: `compacting`, with places to put cold blocks, so that the live bytes may exceed the capacity.
///
/// Good for work that is larger than the device, and for a model that idles. Bad where a pin must never wait
/// or fail, and with raw pointers, which stay where they are. With `pages` it is `paged` instead, so that
/// those do not split the room. The tiers are handed to it, since it names no backend.
[[nodiscard]] PolicyInfo tiered_policy(TierFactory make_tiers);

}  // namespace berth::detail
