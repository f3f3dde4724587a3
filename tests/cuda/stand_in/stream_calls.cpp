#include "tests/cuda/stand_in/machine.hpp"

namespace berth::stand_in {
namespace {

/// A real driver does not describe a captured stream, in any mode.
const Queue& queue_to_describe(Machine& machine, CUstream_st* stream) {
  const std::shared_ptr<Queue>& queue = machine.queue(stream);
  if (machine.captures.of(queue) != nullptr) machine.captures.require_outside(queue);
  return *queue;
}

/// Only a stream of its capture may wait for an event that was recorded in one.
EventState& event_for_host(Machine& machine, CUevent_st* event) {
  EventState& state = machine.events[event];
  if (state.capture != nullptr)
    state.capture->survive_if(false, captured_event, "the host asked after a captured event");
  return state;
}

/// This is how other streams join a capture.
void wait_for_captured(Machine& machine, const std::shared_ptr<Queue>& queue, const EventState& event) {
  Capture& capture = *event.capture;
  require(!capture.members.empty(), invalid_value, "a wait for an event of a capture that has ended");
  capture.survive_if(queue->kind != Queue::Kind::legacy, capture_implicit,
                     "the legacy stream was used during a capture");
  const std::shared_ptr<Capture> own = machine.captures.of(queue);
  if (own != nullptr && own != event.capture) {
    own->is_invalidated = true;
    capture.survive_if(false, capture_merge, "a wait for an event of another capture");
  }
  capture.join(queue, event.progress);
}

}  // namespace

Result cuStreamCreate(CUstream_st** stream, unsigned flags) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    *stream = machine.streams.add_reusing(machine.scheduler.make_queue(
        flags == non_blocking ? Queue::Kind::non_blocking : Queue::Kind::blocking,
        Machine::current().device));
  });
}

Result cuStreamDestroy_v2(CUstream_st* stream) {
  return Machine::call(__func__, Needs::initialisation, [&](Machine& machine) {
    const std::shared_ptr<Capture> capture = machine.captures.of(machine.streams[stream]);
    if (capture != nullptr && capture->origin == machine.streams[stream]) machine.captures.end(*capture);
    if (machine.settings.reuses_streams) return machine.streams.erase_for_reuse(stream);
    machine.streams.erase(stream);
  });
}

Result cuStreamGetId(CUstream_st* stream, unsigned long long* id) {
  return Machine::call(__func__, Needs::initialisation,
                       [&](Machine& machine) { *id = queue_to_describe(machine, stream).id; });
}

Result cuStreamGetFlags(CUstream_st* stream, unsigned* flags) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    *flags = queue_to_describe(machine, stream).kind == Queue::Kind::non_blocking ? non_blocking : 0;
  });
}

Result cuStreamGetCtx(CUstream_st* stream, CUctx_st** context) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    *context = handle_of(machine.context_of(machine.queue(stream)->device));
  });
}

Result cuStreamSynchronize(CUstream_st* stream) {
  return Machine::call(__func__, Needs::no_capture, [&](Machine& machine) {
    machine.wait_for(machine.enqueue(machine.queue(stream), {}));
  });
}

Result cuStreamQuery(CUstream_st* stream) {
  return Machine::call(__func__, Needs::no_capture, [&](Machine& machine) {
    const std::shared_ptr<Queue>& queue = machine.queue(stream);
    machine.captures.require_outside(queue);
    return machine.poll(end_of(queue), queue->polls);
  });
}

Result cuStreamWaitEvent(CUstream_st* stream, CUevent_st* event, unsigned flags) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    const std::shared_ptr<Queue>& queue = machine.own_queue(stream);
    const EventState& state = machine.events[event];
    if (state.capture != nullptr) return wait_for_captured(machine, queue, state);
    if (const std::shared_ptr<Capture> capture = machine.captures.of(queue)) {
      require(flags == 0, not_supported, "an external event in a graph, which the stand-in lacks");
      return capture->survive_if(state.point.queue == nullptr, capture_isolation,
                                 "a captured stream waited for work outside its capture");
    }
    machine.enqueue(queue, {}, {state.point});
  });
}

Result cuLaunchHostFunc(CUstream_st* stream, void (*function)(void*), void* argument) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    const auto run = [=] {
      Machine::this_thread().is_in_host_function = true;
      function(argument);
      Machine::this_thread().is_in_host_function = false;
    };
    machine.submit(stream, [run] { return run; });
  });
}

Result cuEventCreate(CUevent_st** event, unsigned flags) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    *event = machine.events.add({Machine::current().device, flags});
  });
}

Result cuEventDestroy_v2(CUevent_st* event) {
  return Machine::call(__func__, Needs::initialisation,
                       [&](Machine& machine) { machine.events.erase(event); });
}

Result cuEventRecord(CUevent_st* event, CUstream_st* stream) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    EventState& state = machine.events[event];
    require(state.device == Machine::current().device, invalid_handle, "an event of another context");
    const std::shared_ptr<Queue>& queue = machine.own_queue(stream);
    if (const std::shared_ptr<Capture> capture = machine.captures.of(queue)) {
      capture->require_whole();
      state = {.device = state.device,
               .flags = state.flags,
               .capture = capture,
               .progress = capture->members.at(queue)};
    } else {
      state = {state.device, state.flags, machine.enqueue(queue, {})};
    }
  });
}

Result cuEventQuery(CUevent_st* event) {
  return Machine::call(__func__, Needs::no_capture, [&](Machine& machine) {
    EventState& state = event_for_host(machine, event);
    return machine.poll(state.point, state.polls);
  });
}

Result cuEventSynchronize(CUevent_st* event) {
  return Machine::call(__func__, Needs::no_capture,
                       [&](Machine& machine) { machine.wait_for(event_for_host(machine, event).point); });
}

}  // namespace berth::stand_in
