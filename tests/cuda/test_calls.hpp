#pragma once

#include "bench/suites/cuda_calls.hpp"

// What the tests need of the driver beyond what the benchmarks do.

// NOLINTBEGIN(readability-identifier-naming): <cuda.h> points at these.
struct CUgraph_st;
struct CUgraphExec_st;
struct CUgraphNode_st;
// NOLINTEND(readability-identifier-naming)

// clang-format off
#define BERTH_CUDA_TEST_FUNCTIONS(X) \
  X(driver_version, cuDriverGetVersion, int*) \
  X(reset_context, cuDevicePrimaryCtxReset_v2, Device) \
  X(context_state, cuDevicePrimaryCtxGetState, Device, unsigned* flags, int* is_active) \
  X(current_context, cuCtxGetCurrent, CUctx_st**) \
  X(set_context, cuCtxSetCurrent, CUctx_st*) \
  X(enable_peer, cuCtxEnablePeerAccess, CUctx_st* peer, unsigned flags) \
  X(query_stream, cuStreamQuery, CUstream_st*) \
  X(stream_flags, cuStreamGetFlags, CUstream_st*, unsigned*) \
  X(range_attribute, cuMemRangeGetAttribute, void*, std::size_t, int attribute, Address, std::size_t) \
  X(launch_on_host, cuLaunchHostFunc, CUstream_st*, void (*)(void*), void*) \
  X(begin_capture, cuStreamBeginCapture_v2, CUstream_st*, int mode) \
  X(end_capture, cuStreamEndCapture, CUstream_st*, CUgraph_st**) \
  X(graph_nodes, cuGraphGetNodes, CUgraph_st*, CUgraphNode_st**, std::size_t* count) \
  X(destroy_graph, cuGraphDestroy, CUgraph_st*) \
  X(instantiate_graph, cuGraphInstantiateWithFlags, CUgraphExec_st**, CUgraph_st*, Flags) \
  X(launch_graph, cuGraphLaunch, CUgraphExec_st*, CUstream_st*) \
  X(destroy_executable, cuGraphExecDestroy, CUgraphExec_st*)

#define BERTH_CUDA_TEST_CONSTANTS(X) \
  X(int, global_capture, 0, CU_STREAM_CAPTURE_MODE_GLOBAL) \
  X(int, thread_local_capture, 1, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL) \
  X(int, capturing, 1, CU_STREAM_CAPTURE_STATUS_ACTIVE) \
  X(int, capturing_in_vain, 2, CU_STREAM_CAPTURE_STATUS_INVALIDATED) \
  X(int, can_export_pages_to_fabric, 128, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED) \
  X(int, no_access, 0, CU_MEM_ACCESS_FLAGS_PROT_NONE) \
  X(int, last_prefetch, 4, CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION) \
  X(int, pointer_on_device, 3, CU_POINTER_ATTRIBUTE_DEVICE_POINTER) \
  X(int, pointer_is_managed, 8, CU_POINTER_ATTRIBUTE_IS_MANAGED) \
  X(unsigned, host_memory_type, 1, CU_MEMORYTYPE_HOST)

/// X(our name, value, CUDA's name)
#define BERTH_CUDA_TEST_ERRORS(X) \
  X(not_initialized, 3, CUDA_ERROR_NOT_INITIALIZED) \
  X(deinitialized, 4, CUDA_ERROR_DEINITIALIZED) \
  X(no_device, 100, CUDA_ERROR_NO_DEVICE) \
  X(invalid_context, 201, CUDA_ERROR_INVALID_CONTEXT) \
  X(invalid_ptx, 218, CUDA_ERROR_INVALID_PTX) \
  X(no_compiler, 221, CUDA_ERROR_JIT_COMPILER_NOT_FOUND) \
  X(invalid_handle, 400, CUDA_ERROR_INVALID_HANDLE) \
  X(illegal_state, 401, CUDA_ERROR_ILLEGAL_STATE) \
  X(not_found, 500, CUDA_ERROR_NOT_FOUND) \
  X(illegal_address, 700, CUDA_ERROR_ILLEGAL_ADDRESS) \
  X(peer_access_already_enabled, 704, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) \
  X(context_is_destroyed, 709, CUDA_ERROR_CONTEXT_IS_DESTROYED) \
  X(already_registered, 712, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED) \
  X(not_registered, 713, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED) \
  X(misaligned_address, 716, CUDA_ERROR_MISALIGNED_ADDRESS) \
  X(not_permitted, 800, CUDA_ERROR_NOT_PERMITTED) \
  X(not_supported, 801, CUDA_ERROR_NOT_SUPPORTED) \
  X(capture_invalidated, 901, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) \
  X(capture_merge, 902, CUDA_ERROR_STREAM_CAPTURE_MERGE) \
  X(capture_unmatched, 903, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED) \
  X(capture_unjoined, 904, CUDA_ERROR_STREAM_CAPTURE_UNJOINED) \
  X(capture_isolation, 905, CUDA_ERROR_STREAM_CAPTURE_ISOLATION) \
  X(capture_implicit, 906, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) \
  X(captured_event, 907, CUDA_ERROR_CAPTURED_EVENT) \
  X(unknown_error, 999, CUDA_ERROR_UNKNOWN)
// clang-format on

namespace berth::detail::cu {

// NOLINTNEXTLINE(bugprone-macro-parentheses): `type` is a type.
#define BERTH_DEFINE(type, name, value, cudas_name) inline constexpr type name = value;
BERTH_CUDA_TEST_CONSTANTS(BERTH_DEFINE)
#undef BERTH_DEFINE
#define BERTH_DEFINE(name, value, cudas_name) inline constexpr Result name = value;
BERTH_CUDA_TEST_ERRORS(BERTH_DEFINE)
#undef BERTH_DEFINE

struct TestCalls : BenchCalls {
  BERTH_CUDA_TEST_FUNCTIONS(BERTH_CUDA_BOUND_MEMBER)
};

}  // namespace berth::detail::cu
