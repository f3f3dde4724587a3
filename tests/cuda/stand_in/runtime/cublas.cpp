#include "tests/cuda/stand_in/runtime/library.hpp"

// The products of real matrices and vectors.

namespace berth::stand_in {
namespace {

/// `cublasLtMatmulHeuristicResult_t`
struct Heuristic {
  std::array<std::uint64_t, 8> algorithm;
  std::size_t workspace_bytes;
  int status;
  float waves;
  std::array<int, 4> reserved;
};

using Ignored = const void*;

}  // namespace

BERTH_HANDLE_FUNCTIONS(cublasCreate_v2, cublasDestroy_v2, cublasSetStream_v2)
BERTH_IGNORED(cublasSetWorkspace_v2)
BERTH_IGNORED(cublasSetMathMode)
BERTH_IGNORED(cublasSetPointerMode_v2)
BERTH_IGNORED(cublasSetSmCountTarget)

BERTH_EXPORT int cublasGetMathMode(Ignored /*handle*/, int* mode) { return *mode = 0; }
BERTH_EXPORT int cublasGetPointerMode_v2(Ignored /*handle*/, int* mode) { return *mode = 0; }

BERTH_LAUNCHES(cublasSgemm_v2)
BERTH_LAUNCHES(cublasDgemm_v2)
BERTH_LAUNCHES(cublasSgemmEx)
BERTH_LAUNCHES(cublasGemmEx)
BERTH_LAUNCHES(cublasSgemmStridedBatched)
BERTH_LAUNCHES(cublasDgemmStridedBatched)
BERTH_LAUNCHES(cublasGemmStridedBatchedEx)
BERTH_LAUNCHES(cublasSgemv_v2)
BERTH_LAUNCHES(cublasDgemv_v2)
BERTH_LAUNCHES(cublasSdot_v2)
BERTH_LAUNCHES(cublasDdot_v2)
BERTH_LAUNCHES(cublasDotEx)

BERTH_MAKES_DESCRIPTOR(cublasLtMatmulDescCreate)
BERTH_MAKES_DESCRIPTOR(cublasLtMatmulPreferenceCreate)
BERTH_MAKES_DESCRIPTOR(cublasLtMatrixLayoutCreate)
BERTH_IGNORED(cublasLtMatmulDescSetAttribute)
BERTH_IGNORED(cublasLtMatmulPreferenceSetAttribute)
BERTH_IGNORED(cublasLtMatrixLayoutSetAttribute)
BERTH_IGNORED(cublasLtMatmulDescDestroy)
BERTH_IGNORED(cublasLtMatmulPreferenceDestroy)
BERTH_IGNORED(cublasLtMatrixLayoutDestroy)

BERTH_EXPORT int cublasLtMatmulAlgoGetHeuristic(Ignored /*handle*/, Ignored /*operation*/, Ignored /*a*/,
                                                Ignored /*b*/, Ignored /*c*/, Ignored /*d*/,
                                                Ignored /*preference*/, int /*most*/, Heuristic* results,
                                                int* count) {
  *results = {};
  *count = 1;
  return 0;
}

BERTH_EXPORT int cublasLtMatmul(Ignored /*handle*/, Ignored /*operation*/, Ignored /*alpha*/, Ignored /*a*/,
                                Ignored /*a_layout*/, Ignored /*b*/, Ignored /*b_layout*/, Ignored /*beta*/,
                                Ignored /*c*/, Ignored /*c_layout*/, Ignored /*d*/, Ignored /*d_layout*/,
                                Ignored /*algorithm*/, Ignored /*workspace*/, std::size_t /*workspace_bytes*/,
                                cudaStream_t stream) {
  return runtime_call(__func__, Needs::context,
                      [&](Machine& machine) { machine.submit_compiled_kernel(stream); });
}

}  // namespace berth::stand_in
