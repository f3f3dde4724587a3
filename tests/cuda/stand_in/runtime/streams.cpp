#include "tests/cuda/stand_in/runtime/runtime.hpp"

namespace berth::stand_in {

BERTH_EXPORT cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return runtime_call(__func__, Needs::context,
                      [&](Machine& /*machine*/) { return cuStreamCreate(stream, 0); });
}

BERTH_EXPORT cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return runtime_call(__func__, Needs::context,
                      [&](Machine& /*machine*/) { return cuStreamCreate(stream, flags); });
}

BERTH_EXPORT cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  return runtime_call(__func__, Needs::context, [&](Machine& machine) {
    forward(cuStreamCreate(stream, flags));
    machine.queue(*stream)->priority = priority;
  });
}

BERTH_EXPORT cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return runtime_call(__func__, Needs::nothing,
                      [&](Machine& /*machine*/) { return cuStreamDestroy_v2(stream); });
}

BERTH_EXPORT cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  return runtime_call(__func__, Needs::context,
                      [&](Machine& machine) { *priority = machine.queue(stream)->priority; });
}

BERTH_EXPORT cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned* flags) {
  return runtime_call(__func__, Needs::context,
                      [&](Machine& /*machine*/) { return cuStreamGetFlags(stream, flags); });
}

BERTH_EXPORT cudaError_t cudaStreamGetDevice(cudaStream_t stream, int* device) {
  return runtime_call(__func__, Needs::context,
                      [&](Machine& machine) { *device = machine.queue(stream)->device; });
}

BERTH_EXPORT cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return runtime_call(__func__, Needs::context,
                      [&](Machine& /*machine*/) { return cuStreamSynchronize(stream); });
}

BERTH_EXPORT cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return runtime_call(__func__, Needs::context, [&](Machine& /*machine*/) { return cuStreamQuery(stream); });
}

BERTH_EXPORT cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return runtime_call(__func__, Needs::context, [&](Machine& machine) {
    const OnDevice on_its_device(machine, stream);
    return cuStreamWaitEvent(stream, event, flags);
  });
}

BERTH_EXPORT cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  return runtime_call(__func__, Needs::context, [&](Machine& machine) {
    const OnDevice on_its_device(machine, stream);
    return cuLaunchHostFunc(stream, function, argument);
  });
}

BERTH_EXPORT cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return runtime_call(__func__, Needs::context,
                      [&](Machine& /*machine*/) { return cuEventCreate(event, 0); });
}

BERTH_EXPORT cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return runtime_call(__func__, Needs::context,
                      [&](Machine& /*machine*/) { return cuEventCreate(event, flags); });
}

BERTH_EXPORT cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return runtime_call(__func__, Needs::nothing,
                      [&](Machine& /*machine*/) { return cuEventDestroy_v2(event); });
}

BERTH_EXPORT cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return runtime_call(__func__, Needs::context, [&](Machine& machine) {
    const OnDevice on_its_device(machine, stream);
    return cuEventRecord(event, stream);
  });
}

/// The flags matter only in a graph.
BERTH_EXPORT cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  return runtime_call(__func__, Needs::context, [&](Machine& machine) -> Result {
    require(flags == 0 || machine.captures.of(machine.queue(stream)) == nullptr, not_supported,
            "an external event in a graph, which the stand-in lacks");
    return cudaEventRecord(event, stream);
  });
}

BERTH_EXPORT cudaError_t cudaEventQuery(cudaEvent_t event) {
  return runtime_call(__func__, Needs::nothing, [&](Machine& machine) {
    const OnDevice on_its_device(machine, machine.events[event].device);
    return cuEventQuery(event);
  });
}

BERTH_EXPORT cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return runtime_call(__func__, Needs::nothing, [&](Machine& machine) {
    const OnDevice on_its_device(machine, machine.events[event].device);
    return cuEventSynchronize(event);
  });
}

/// Any work takes a millisecond, since benchmarks divide by the time.
BERTH_EXPORT cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return runtime_call(__func__, Needs::nothing, [&](Machine& machine) {
    *milliseconds = 1;
    return machine.events[start].point.is_reached() && machine.events[end].point.is_reached() ? success
                                                                                              : not_ready;
  });
}

}  // namespace berth::stand_in
