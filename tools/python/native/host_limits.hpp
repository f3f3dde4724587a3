#pragma once

#include <cstddef>

// The limits on host memory that Berth shares with the rest of a Python program.

namespace berth::python {

/// Throws `OutOfMemory` for a size that the system would refuse to `malloc`, since programs count on that.
/// Berth's own kind of mapping would be granted, and the process killed once it used it.
void require_grantable(std::size_t bytes);

/// The least of the limits that count memory whether or not it is resident, or `unlimited`. It is as of the
/// last `read_limits`, since to ask the system takes several times as long as a free.
[[nodiscard]] std::size_t tightest_limit() noexcept;
void read_limits() noexcept;

}  // namespace berth::python
