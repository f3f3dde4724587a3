#pragma once

#include <cstddef>
#include <functional>

namespace berth::detail {

/// Has each of some threads that exist already call `task(context)`, or returns false.
using Team = bool (*)(void (*task)(void* context), void* context);

/// Calls `work` with each number below `count`, on the `team`, or else on this thread and on a few that end
/// before it returns. With no thread to be had, this one does it all. After a failure no more is begun, and
/// the first is thrown.
void run_side_by_side(std::size_t count, const std::function<void(std::size_t)>& work, Team team = nullptr);

}  // namespace berth::detail
