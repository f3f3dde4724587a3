#pragma once

#include <cstdint>
#include <memory>

#include <berth/caller_memory.hpp>

#include "backends/cuda/cuda_backend.hpp"

// Where a CUDA backend's memory comes from.

namespace berth::detail::cu {

/// Each segment is an allocation of the driver's. `alignment` is that of every block.
[[nodiscard]] std::shared_ptr<Backend> make_driver_backend(
    const std::shared_ptr<Context>& context, Kind kind, std::size_t alignment = CudaBackend::least_alignment);
/// The start of the driver's own allocation, which may be a little before such a backend's segment.
[[nodiscard]] Address allocation_around(Backend& driver_backend, void* segment);
/// Each segment is a part of the caller's region: of device memory, or for `Kind::mapped` of host memory.
[[nodiscard]] std::shared_ptr<Backend> make_region_backend(const std::shared_ptr<Context>& context, Kind kind,
                                                           Region region);

/// A new pool of the driver's, like the one behind `cudaMallocAsync`. It keeps freed memory until it is
/// trimmed; the device's default pool gives it back at each synchronisation, and is the program's to set.
[[nodiscard]] std::unique_ptr<StreamOrderedPool> make_driver_pool(std::shared_ptr<Context> context);

// Device memory through the driver's virtual memory API.

/// The device's smallest page, or 0 if it cannot map pages.
[[nodiscard]] std::size_t least_page_of(const Context& context);

/// Null if the driver has no such addresses.
[[nodiscard]] std::unique_ptr<PagedRange> reserve_device_range(CudaBackend& backend, std::size_t bytes,
                                                               std::size_t page);

// Such a range's pieces can be passed to another process as file descriptors.

struct Pieces {
  std::size_t offset = 0;
  std::size_t bytes = 0;
  std::uint64_t version = 0;  ///< It rises whenever any of them is replaced.
};

/// Those that some mapped bytes touch.
[[nodiscard]] Pieces pieces_around(const PagedRange& range, std::size_t offset, std::size_t bytes);
/// Returns a descriptor of the piece around a mapped byte, which the caller closes.
[[nodiscard]] int export_piece(const PagedRange& range, std::size_t offset);
/// Maps one as if the range had made it. The descriptor stays the caller's.
void import_piece(PagedRange& range, std::size_t offset, std::size_t bytes, int descriptor);

}  // namespace berth::detail::cu
