#include "tests/cuda/stand_in/runtime/runtime.hpp"

namespace berth::stand_in {

BERTH_EXPORT cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return runtime_call(__func__, Needs::nothing, [&](Machine& /*machine*/) {
    int number = *mode;
    forward(cuThreadExchangeStreamCaptureMode(&number));
    *mode = static_cast<cudaStreamCaptureMode>(number);
  });
}

BERTH_EXPORT cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return runtime_call(__func__, Needs::context, [&](Machine& /*machine*/) {
    int number = 0;
    forward(cuStreamIsCapturing(stream, &number));
    *status = static_cast<cudaStreamCaptureStatus>(number);
  });
}

/// Nodes have no handles here, so it names no dependencies.
BERTH_EXPORT cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                                  unsigned long long* id, cudaGraph_t* graph,
                                                  const cudaGraphNode_t** dependencies,
                                                  const cudaGraphEdgeData** edges, std::size_t* count) {
  return runtime_call(__func__, Needs::context, [&](Machine& machine) {
    forward(cudaStreamIsCapturing(stream, status));
    if (*status != cudaStreamCaptureStatusActive) return;
    const std::shared_ptr<Capture> capture = machine.captures.of(machine.queue(stream));
    if (id != nullptr) *id = capture->id;
    if (graph != nullptr) *graph = capture->graph_handle;
    if (dependencies != nullptr) *dependencies = nullptr;
    if (edges != nullptr) *edges = nullptr;
    if (count != nullptr) *count = 0;
  });
}

BERTH_EXPORT cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return runtime_call(__func__, Needs::context, [&](Machine& machine) {
    const OnDevice on_its_device(machine, stream);
    return cuStreamBeginCapture_v2(stream, mode);
  });
}

BERTH_EXPORT cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return runtime_call(__func__, Needs::context, [&](Machine& machine) {
    const OnDevice on_its_device(machine, stream);
    return cuStreamEndCapture(stream, graph);
  });
}

BERTH_EXPORT cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, std::size_t* count) {
  return runtime_call(__func__, Needs::nothing,
                      [&](Machine& /*machine*/) { return cuGraphGetNodes(graph, nodes, count); });
}

BERTH_EXPORT cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return runtime_call(__func__, Needs::nothing, [&](Machine& /*machine*/) { return cuGraphDestroy(graph); });
}

BERTH_EXPORT cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                              unsigned long long flags) {
  return runtime_call(__func__, Needs::context, [&](Machine& /*machine*/) {
    return cuGraphInstantiateWithFlags(executable, graph, flags);
  });
}

BERTH_EXPORT cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                                       unsigned long long flags) {
  return runtime_call(__func__, Needs::context, [&](Machine& /*machine*/) {
    return cuGraphInstantiateWithFlags(executable, graph, flags);
  });
}

BERTH_EXPORT cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t /*stream*/) {
  return runtime_call(__func__, Needs::context,
                      [&](Machine& machine) { static_cast<void>(machine.executables[executable]); });
}

BERTH_EXPORT cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return runtime_call(__func__, Needs::context, [&](Machine& machine) {
    const OnDevice on_its_device(machine, stream);
    return cuGraphLaunch(executable, stream);
  });
}

BERTH_EXPORT cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return runtime_call(__func__, Needs::nothing,
                      [&](Machine& /*machine*/) { return cuGraphExecDestroy(executable); });
}

}  // namespace berth::stand_in
