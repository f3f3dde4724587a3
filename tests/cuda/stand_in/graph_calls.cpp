#include "tests/cuda/stand_in/machine.hpp"

// Graphs come only from captures. A launch looks up every address anew, so a graph keeps no memory alive.

namespace berth::stand_in {

Result cuStreamIsCapturing(CUstream_st* stream, int* status) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    const std::shared_ptr<Queue>& queue = machine.queue(stream);
    require(!machine.captures.would_involve(*queue), capture_implicit);
    const std::shared_ptr<Capture> capture = machine.captures.of(queue);
    *status = capture == nullptr ? not_capturing : capture->is_invalidated ? capturing_in_vain : capturing;
  });
}

Result cuStreamBeginCapture_v2(CUstream_st* stream, int mode) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    require(mode == global_capture || mode == thread_local_capture || mode == relaxed_capture, invalid_value,
            "a bad mode of capture");
    Capture& capture = machine.captures.begin(machine.own_queue(stream), mode, Machine::this_thread());
    capture.graph_handle = machine.graphs.add(capture.graph);
  });
}

Result cuStreamEndCapture(CUstream_st* stream, CUgraph_st** graph) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    *graph = nullptr;
    const std::shared_ptr<Queue>& queue = machine.own_queue(stream);
    const std::shared_ptr<Capture> capture = machine.captures.of(queue);
    require(capture != nullptr, illegal_state, "the end of a capture that has not begun");
    capture->survive_if(capture->origin == queue, capture_unmatched, "a capture ended on another stream");
    const bool is_joined = capture->is_joined();
    const bool is_right_thread =
        capture->mode == relaxed_capture || capture->thread == &Machine::this_thread();
    machine.captures.end(*capture);
    if (capture->is_invalidated || !is_right_thread || !is_joined)
      machine.graphs.erase(capture->graph_handle);
    require(is_right_thread, last_capture_error, "a capture ended on another thread");
    capture->require_whole();
    require(is_joined, capture_unjoined, "a capture ended before it had waited for all its streams");
    *graph = capture->graph_handle;
  });
}

Result cuGraphGetNodes(CUgraph_st* graph, CUgraphNode_st** nodes, std::size_t* count) {
  return Machine::call(__func__, Needs::initialisation, [&](Machine& machine) {
    require(nodes == nullptr, not_supported, "handles of nodes, which the stand-in lacks");
    *count = machine.graphs[graph]->nodes.size();
  });
}

Result cuGraphDestroy(CUgraph_st* graph) {
  return Machine::call(__func__, Needs::initialisation,
                       [&](Machine& machine) { machine.graphs.erase(graph); });
}

/// The flags are about priorities and about nodes that allocate, and neither is modelled.
Result cuGraphInstantiateWithFlags(CUgraphExec_st** executable, CUgraph_st* graph, Flags /*flags*/) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    *executable = machine.executables.add(*machine.graphs[graph]);
  });
}

Result cuGraphLaunch(CUgraphExec_st* executable, CUstream_st* stream) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    const std::shared_ptr<Queue>& queue = machine.own_queue(stream);
    machine.captures.require_outside(queue);
    // All are looked up first, so that a launch that is refused enqueues nothing.
    std::vector<std::function<void()>> pieces;
    for (const Node& node : machine.executables[executable].nodes) pieces.push_back(node());
    for (std::function<void()>& piece : pieces) machine.enqueue(queue, std::move(piece));
  });
}

Result cuGraphExecDestroy(CUgraphExec_st* executable) {
  return Machine::call(__func__, Needs::initialisation,
                       [&](Machine& machine) { machine.executables.erase(executable); });
}

}  // namespace berth::stand_in
