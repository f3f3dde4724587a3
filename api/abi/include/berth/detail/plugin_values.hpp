#pragma once

#include <cstddef>

#include <berth/backend_traits.hpp>
#include <berth/placement.hpp>
#include <berth/plugin.h>

// The plain values of the plugin ABI, to and from their C++ forms. Both sides of it use these.

namespace berth::detail {

// These two have one layout in both forms, and so pass as they are. Copies cost a fast policy a tenth more.
static_assert(sizeof(Request) == sizeof(berth_request) &&
              offsetof(Request, alignment) == offsetof(berth_request, alignment) &&
              offsetof(Request, stream) == offsetof(berth_request, stream) &&
              offsetof(Request, block) == offsetof(berth_request, block));
static_assert(sizeof(Placement) == sizeof(berth_placement) &&
              offsetof(Placement, offset) == offsetof(berth_placement, offset) &&
              offsetof(Placement, segment) == offsetof(berth_placement, segment) &&
              offsetof(Placement, cookie) == offsetof(berth_placement, cookie));

// The results of these are only for passing to the other side, which reads them as its own type.
[[nodiscard]] inline const berth_request* lend(const Request& request) noexcept {
  return reinterpret_cast<const berth_request*>(&request);
}
[[nodiscard]] inline const berth_placement* lend(const Placement& placement) noexcept {
  return reinterpret_cast<const berth_placement*>(&placement);
}
[[nodiscard]] inline berth_placement* lend_for_result(Placement& placement) noexcept {
  return reinterpret_cast<berth_placement*>(&placement);
}
[[nodiscard]] inline const Request& borrow(const berth_request* request) noexcept {
  return *reinterpret_cast<const Request*>(request);
}
[[nodiscard]] inline const Placement& borrow(const berth_placement* placement) noexcept {
  return *reinterpret_cast<const Placement*>(placement);
}

[[nodiscard]] inline berth_placement to_abi(const Placement& placement) noexcept {
  return {placement.size, placement.offset, placement.segment, placement.cookie};
}
[[nodiscard]] inline Placement from_abi(const berth_placement& placement) noexcept {
  return {placement.size, placement.offset, placement.segment, placement.cookie};
}

[[nodiscard]] inline berth_move to_abi(const Move& move) noexcept {
  return {move.block, to_abi(move.from), to_abi(move.to)};
}
[[nodiscard]] inline Move from_abi(const berth_move& move) noexcept {
  return {move.block, from_abi(move.from), from_abi(move.to)};
}

[[nodiscard]] constexpr std::uint32_t to_abi(Feature feature) noexcept {
  return 1U << static_cast<unsigned>(feature);
}
static_assert(to_abi(Feature::copy) == BERTH_FEATURE_COPY && to_abi(Feature::remap) == BERTH_FEATURE_REMAP &&
              to_abi(Feature::pool) == BERTH_FEATURE_POOL && to_abi(Feature::map) == BERTH_FEATURE_MAP);

}  // namespace berth::detail
