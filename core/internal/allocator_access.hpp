#pragma once

#include <berth/allocator_interface.hpp>

namespace berth::detail {

/// Throws if the core's records or the policy's contradict themselves. No other call may be running.
void verify_records(const AllocatorInterface& allocator);
[[nodiscard]] bool has_usable_device(const AllocatorInterface& allocator) noexcept;

}  // namespace berth::detail
