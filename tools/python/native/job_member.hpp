#pragma once

#include <cstddef>

#include "tools/python/native/bindings.hpp"

// Under `berth run`, each process of the job keeps its figures in a row of a table in shared memory. It
// writes them as it allocates, since workers often end by `_exit` or by a signal.

namespace berth::python {

/// From here on `allocator` is counted, in the column of the host or of a GPU. It is never destroyed.
void count_for_job(PythonAllocator& allocator, std::optional<int> gpu);

void note_counted(const PythonAllocator& allocator, std::size_t bytes) noexcept;
/// Call it after an allocation, with or without the GIL.
inline void note_for_job(const PythonAllocator& allocator, std::size_t bytes) noexcept {
  if (allocator.job_column) note_counted(allocator, bytes);
}

}  // namespace berth::python
