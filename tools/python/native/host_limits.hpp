#pragma once

#include <cstddef>

// The limits on host memory that Berth shares with the rest of a Python program.

namespace berth::python {

/// Throws `OutOfMemory` for a size that the system would refuse to `malloc`, since programs count on that.
/// Berth's own kind of mapping would be granted, and the process killed once it used it.
void require_grantable(std::size_t bytes);

/// The least of the limits that count memory whether or not it is resident, or `unlimited`.
[[nodiscard]] std::size_t tightest_limit() noexcept;

/// Has `listener` called whenever the module `resource` is about to set a limit on addresses or on data. It
/// gets the limit on addresses that is to be. The caller has the GIL.
void call_before_new_limits(void (*listener)(std::size_t address_limit) noexcept);

}  // namespace berth::python
