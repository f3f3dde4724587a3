#pragma once

#include <memory>

#include <berth/caller_memory.hpp>
#include <berth/span.hpp>

// What the spec "cuda" cannot say. These throw `Error` with `unavailable` if there is no such device.
//
// A block is a device pointer, or for pinned memory a host pointer. A `Stream` is a `cudaStream_t` or a
// `CUstream` of the device's primary context; the default is the legacy default stream.

BERTH_BEGIN_API
namespace berth::cuda {

/// A backend over the caller's host memory, which is page-locked and mapped to devices until the backend
/// ends. If this throws, the region stays the caller's.
[[nodiscard]] std::shared_ptr<Backend> register_host_memory(Region region, int device = 0);

/// A backend over the caller's device memory, such as one block from `cudaMalloc`. Unlike `make_backend`
/// for a plain `Region`, it has copies and streams, so every policy works on it.
[[nodiscard]] std::shared_ptr<Backend> make_backend(Region device_memory, int device = 0);

enum class Side { device, host };

}  // namespace berth::cuda

namespace berth::detail {
void prefetch_operand(const Operand& operand, cuda::Side side, Stream stream);
}

namespace berth::cuda {

/// Enqueues moving the pages of managed memory to its backend's device, or to the host. It is a hint, and
/// does nothing on a device that cannot. Throws `Error` with `unsupported` for any other kind of memory.
template <class T>
void prefetch(const Span<T>& elements, Side side = Side::device, Stream stream = {}) {
  detail::prefetch_operand(elements.operand(), side, stream);
}

template <detail::HasSpan Owner>
void prefetch(const Owner& buffer, Side side = Side::device, Stream stream = {}) {
  prefetch(buffer.span(), side, stream);
}

inline void prefetch(const Handle& handle, Side side = Side::device, Stream stream = {}) {
  prefetch(Span<std::byte>(handle), side, stream);
}

}  // namespace berth::cuda
BERTH_END_API
