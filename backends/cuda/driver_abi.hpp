#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// The part of CUDA's driver ABI that Berth uses, so that building it needs no toolkit. All of it is in
// CUDA 12.0. Where there is a toolkit, a test checks each line against its <cuda.h>.

// NOLINTBEGIN(readability-identifier-naming): <cuda.h> points at these.
struct CUctx_st;
struct CUevent_st;
struct CUfunc_st;
struct CUmemPoolHandle_st;
struct CUmod_st;
struct CUstream_st;
// NOLINTEND(readability-identifier-naming)

// clang-format off

/// X(our name, symbol, parameters...). Each returns a `Result`, and takes an enum as an int.
#define BERTH_CUDA_FUNCTIONS(X) \
  X(init, cuInit, unsigned flags) \
  X(error_name, cuGetErrorName, Result, const char**) \
  X(error_text, cuGetErrorString, Result, const char**) \
  X(device_count, cuDeviceGetCount, int*) \
  X(device_at, cuDeviceGet, Device*, int ordinal) \
  X(device_name, cuDeviceGetName, char*, int length, Device) \
  X(device_bytes, cuDeviceTotalMem_v2, std::size_t*, Device) \
  X(device_attribute, cuDeviceGetAttribute, int*, int attribute, Device) \
  X(can_access_peer, cuDeviceCanAccessPeer, int*, Device, Device peer) \
  X(retain_context, cuDevicePrimaryCtxRetain, CUctx_st**, Device) \
  X(release_context, cuDevicePrimaryCtxRelease_v2, Device) \
  X(push_context, cuCtxPushCurrent_v2, CUctx_st*) \
  X(pop_context, cuCtxPopCurrent_v2, CUctx_st**) \
  X(context_device, cuCtxGetDevice, Device*) \
  X(context_id, cuCtxGetId, CUctx_st*, unsigned long long*) \
  X(synchronize_context, cuCtxSynchronize, void) \
  X(swap_capture_mode, cuThreadExchangeStreamCaptureMode, int*) \
  X(memory_info, cuMemGetInfo_v2, std::size_t* free, std::size_t* total) \
  X(allocate, cuMemAlloc_v2, Address*, std::size_t) \
  X(allocate_managed, cuMemAllocManaged, Address*, std::size_t, unsigned flags) \
  X(allocate_host, cuMemHostAlloc, void**, std::size_t, unsigned flags) \
  X(free, cuMemFree_v2, Address) \
  X(free_host, cuMemFreeHost, void*) \
  X(register_host, cuMemHostRegister_v2, void*, std::size_t, unsigned flags) \
  X(unregister_host, cuMemHostUnregister, void*) \
  X(device_address, cuMemHostGetDevicePointer_v2, Address*, void*, unsigned flags) \
  X(pointer_attribute, cuPointerGetAttribute, void*, int attribute, Address) \
  X(prefetch, cuMemPrefetchAsync, Address, std::size_t, Device, CUstream_st*) \
  X(create_pool, cuMemPoolCreate, CUmemPoolHandle_st**, const PoolProperties*) \
  X(destroy_pool, cuMemPoolDestroy, CUmemPoolHandle_st*) \
  X(set_pool_attribute, cuMemPoolSetAttribute, CUmemPoolHandle_st*, int attribute, void*) \
  X(trim_pool, cuMemPoolTrimTo, CUmemPoolHandle_st*, std::size_t keep) \
  X(allocate_async, cuMemAllocFromPoolAsync, Address*, std::size_t, CUmemPoolHandle_st*, CUstream_st*) \
  X(free_async, cuMemFreeAsync, Address, CUstream_st*) \
  X(page_size, cuMemGetAllocationGranularity, std::size_t*, const PageProperties*, int option) \
  X(reserve_addresses, cuMemAddressReserve, Address*, std::size_t, std::size_t alignment, Address, Flags) \
  X(free_addresses, cuMemAddressFree, Address, std::size_t) \
  X(create_page, cuMemCreate, Page*, std::size_t, const PageProperties*, Flags) \
  X(release_page, cuMemRelease, Page) \
  X(export_page, cuMemExportToShareableHandle, void* descriptor, Page, int type, Flags) \
  X(import_page, cuMemImportFromShareableHandle, Page*, void* descriptor, int type) \
  X(map, cuMemMap, Address, std::size_t, std::size_t offset, Page, Flags) \
  X(unmap, cuMemUnmap, Address, std::size_t) \
  X(set_access, cuMemSetAccess, Address, std::size_t, const PageAccess*, std::size_t count) \
  X(copy, cuMemcpyAsync, Address to, Address from, std::size_t, CUstream_st*) \
  X(copy_peer, cuMemcpyPeerAsync, Address to, CUctx_st*, Address from, CUctx_st*, std::size_t, CUstream_st*) \
  X(fill, cuMemsetD8Async, Address, unsigned char, std::size_t, CUstream_st*) \
  X(create_stream, cuStreamCreate, CUstream_st**, unsigned flags) \
  X(destroy_stream, cuStreamDestroy_v2, CUstream_st*) \
  X(stream_id, cuStreamGetId, CUstream_st*, unsigned long long*) \
  X(stream_context, cuStreamGetCtx, CUstream_st*, CUctx_st**) \
  X(stream_capture, cuStreamIsCapturing, CUstream_st*, int*) \
  X(synchronize, cuStreamSynchronize, CUstream_st*) \
  X(wait_for_event, cuStreamWaitEvent, CUstream_st*, CUevent_st*, unsigned flags) \
  X(create_event, cuEventCreate, CUevent_st**, unsigned flags) \
  X(destroy_event, cuEventDestroy_v2, CUevent_st*) \
  X(record_event, cuEventRecord, CUevent_st*, CUstream_st*) \
  X(query_event, cuEventQuery, CUevent_st*) \
  X(synchronize_event, cuEventSynchronize, CUevent_st*) \
  X(load_module, cuModuleLoadData, CUmod_st**, const void*) \
  X(unload_module, cuModuleUnload, CUmod_st*) \
  X(find_kernel, cuModuleGetFunction, CUfunc_st**, CUmod_st*, const char*) \
  X(launch, cuLaunchKernel, CUfunc_st*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    unsigned shared_bytes, CUstream_st*, void** parameters, void** extra)

/// X(type, our name, value, CUDA's name)
#define BERTH_CUDA_CONSTANTS(X) \
  X(Result, success, 0, CUDA_SUCCESS) \
  X(Result, invalid_value, 1, CUDA_ERROR_INVALID_VALUE) \
  X(Result, out_of_memory, 2, CUDA_ERROR_OUT_OF_MEMORY) \
  X(Result, invalid_device, 101, CUDA_ERROR_INVALID_DEVICE) \
  X(Result, peer_access_unsupported, 217, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED) \
  X(Result, not_ready, 600, CUDA_ERROR_NOT_READY) \
  X(Result, too_many_peers, 711, CUDA_ERROR_TOO_MANY_PEERS) \
  X(Result, capture_unsupported, 900, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) \
  X(Result, last_capture_error, 908, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD) \
  X(int, has_unified_addresses, 41, CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING) \
  X(int, has_managed_memory, 83, CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY) \
  X(int, can_prefetch, 89, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS) \
  X(int, can_map_pages, 102, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) \
  X(int, can_export_pages, 103, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED) \
  X(int, can_rdma_pages, 110, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) \
  X(int, has_pools, 115, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) \
  X(int, pointer_memory_type, 2, CU_POINTER_ATTRIBUTE_MEMORY_TYPE) \
  X(int, pointer_device, 9, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) \
  X(unsigned, device_memory_type, 2, CU_MEMORYTYPE_DEVICE) \
  X(unsigned, attach_global, 1, CU_MEM_ATTACH_GLOBAL) \
  X(unsigned, host_portable, 1, CU_MEMHOSTALLOC_PORTABLE) \
  X(unsigned, host_mapped, 2, CU_MEMHOSTALLOC_DEVICEMAP) \
  X(unsigned, register_portable, 1, CU_MEMHOSTREGISTER_PORTABLE) \
  X(unsigned, register_mapped, 2, CU_MEMHOSTREGISTER_DEVICEMAP) \
  X(unsigned, event_without_timing, 2, CU_EVENT_DISABLE_TIMING) \
  X(unsigned, non_blocking, 1, CU_STREAM_NON_BLOCKING) \
  X(int, not_capturing, 0, CU_STREAM_CAPTURE_STATUS_NONE) \
  X(int, relaxed_capture, 2, CU_STREAM_CAPTURE_MODE_RELAXED) \
  X(int, pool_release_threshold, 4, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) \
  X(int, least_granularity, 0, CU_MEM_ALLOC_GRANULARITY_MINIMUM) \
  X(int, read_write, 3, CU_MEM_ACCESS_FLAGS_PROT_READWRITE) \
  X(int, pinned_allocation, 1, CU_MEM_ALLOCATION_TYPE_PINNED) \
  X(int, as_descriptor, 1, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) \
  X(int, on_device, 1, CU_MEM_LOCATION_TYPE_DEVICE)

/// X(value, CUDA's name): the errors after which a context does no more work.
#define BERTH_CUDA_FATAL_ERRORS(X) \
  X(4, CUDA_ERROR_DEINITIALIZED) \
  X(214, CUDA_ERROR_ECC_UNCORRECTABLE) \
  X(220, CUDA_ERROR_NVLINK_UNCORRECTABLE) \
  X(226, CUDA_ERROR_CONTAINED) \
  X(700, CUDA_ERROR_ILLEGAL_ADDRESS) \
  X(702, CUDA_ERROR_LAUNCH_TIMEOUT) \
  X(709, CUDA_ERROR_CONTEXT_IS_DESTROYED) \
  X(710, CUDA_ERROR_ASSERT) \
  X(714, CUDA_ERROR_HARDWARE_STACK_ERROR) \
  X(715, CUDA_ERROR_ILLEGAL_INSTRUCTION) \
  X(716, CUDA_ERROR_MISALIGNED_ADDRESS) \
  X(717, CUDA_ERROR_INVALID_ADDRESS_SPACE) \
  X(718, CUDA_ERROR_INVALID_PC) \
  X(719, CUDA_ERROR_LAUNCH_FAILED) \
  X(721, CUDA_ERROR_TENSOR_MEMORY_LEAK) \
  X(810, CUDA_ERROR_MPS_CLIENT_TERMINATED) \
  X(911, CUDA_ERROR_EXTERNAL_DEVICE)

// clang-format on

namespace berth::detail::cu {

using Result = int;
using Device = int;
using Address = unsigned long long;
using Page = unsigned long long;  ///< A handle of physical memory.
using Flags = unsigned long long;

#define BERTH_DEFINE(type, name, value, cudas_name) inline constexpr type name = value;
BERTH_CUDA_CONSTANTS(BERTH_DEFINE)
#undef BERTH_DEFINE

inline constexpr Device host_device = -1;
inline constexpr std::uintptr_t legacy_stream = 1;
inline constexpr std::uintptr_t per_thread_stream = 2;

struct alignas(8) PoolProperties {
  int allocation_type = pinned_allocation;
  int handle_types = 0;
  int location_type = on_device;
  int location_id = 0;
  std::array<std::byte, 72> unused{};
};

struct alignas(8) PageProperties {
  int allocation_type = pinned_allocation;
  int handle_types = 0;
  int location_type = on_device;
  int location_id = 0;
  void* windows_only = nullptr;
  unsigned char compression = 0;
  unsigned char is_rdma_capable = 0;
  std::array<std::byte, 6> unused{};
};

struct PageAccess {
  int location_type = on_device;
  int location_id = 0;
  int flags = read_write;
};

}  // namespace berth::detail::cu
