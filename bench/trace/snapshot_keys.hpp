#pragma once

#include <string_view>

// What Berth adds to the snapshots that it writes. PyTorch's viewer passes over keys that it does not know.

namespace berth::bench {

/// At the top: the addresses are from a replay under this policy, and not from a real run.
inline constexpr std::string_view simulated_key = "berth_simulated";
/// At the top: what was said of the file that it was made from.
inline constexpr std::string_view warnings_key = "berth_warnings";
/// At the top: as the members of `Trace` with these names.
inline constexpr std::string_view device_kind_key = "berth_device_kind";
inline constexpr std::string_view earlier_blocks_key = "berth_earlier_blocks";
inline constexpr std::string_view set_aside_key = "berth_set_aside";
/// In an event: what the real run held from here on, where the addresses are not its own.
inline constexpr std::string_view reserved_key = "berth_reserved";
/// In an `oom` event: what the real run could have held.
inline constexpr std::string_view capacity_key = "berth_capacity";
/// In an event: a step ends.
inline constexpr std::string_view mark_key = "berth_mark";
/// In an event: an optimizer has made a step.
inline constexpr std::string_view step_key = "berth_step";

}  // namespace berth::bench
