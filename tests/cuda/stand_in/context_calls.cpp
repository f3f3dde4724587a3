#include <utility>

#include "tests/cuda/stand_in/machine.hpp"

namespace berth::stand_in {

Result cuDevicePrimaryCtxRetain(CUctx_st** handle, Device device) {
  return Machine::call(__func__, Needs::initialisation, [&](Machine& machine) {
    PrimaryContext& context = machine.context_of(device);
    ++context.references;
    machine.activate(context);
    *handle = handle_of(context);
  });
}

Result cuDevicePrimaryCtxRelease_v2(Device device) {
  return Machine::call(__func__, Needs::initialisation, [&](Machine& machine) {
    PrimaryContext& context = machine.context_of(device);
    require(context.references != 0, invalid_context, "a context was released too often");
    if (--context.references == 0) machine.destroy(context);
  });
}

Result cuDevicePrimaryCtxReset_v2(Device device) {
  return Machine::call(__func__, Needs::initialisation,
                       [&](Machine& machine) { machine.destroy(machine.context_of(device)); });
}

Result cuDevicePrimaryCtxGetState(Device device, unsigned* flags, int* is_active) {
  return Machine::call(__func__, Needs::initialisation, [&](Machine& machine) {
    *flags = 0;
    *is_active = machine.context_of(device).is_active() ? 1 : 0;
  });
}

Result cuCtxPushCurrent_v2(CUctx_st* handle) {
  return Machine::call(__func__, Needs::initialisation, [&](Machine& machine) {
    Machine::this_thread().contexts.push_back(&machine.context_at(handle));
  });
}

Result cuCtxPopCurrent_v2(CUctx_st** handle) {
  return Machine::call(__func__, Needs::initialisation, [&](Machine& /*machine*/) {
    std::vector<PrimaryContext*>& stack = Machine::this_thread().contexts;
    require(!stack.empty(), invalid_context, "a call with no current context");
    if (handle != nullptr) *handle = handle_of(*stack.back());
    stack.pop_back();
  });
}

Result cuCtxSetCurrent(CUctx_st* handle) {
  return Machine::call(__func__, Needs::initialisation, [&](Machine& machine) {
    PrimaryContext* const context = handle != nullptr ? &machine.context_at(handle) : nullptr;
    std::vector<PrimaryContext*>& stack = Machine::this_thread().contexts;
    if (!stack.empty()) stack.pop_back();
    if (context != nullptr) stack.push_back(context);
  });
}

Result cuCtxGetCurrent(CUctx_st** handle) {
  return Machine::call(__func__, Needs::nothing, [&](Machine& machine) {
    const std::vector<PrimaryContext*>& stack = Machine::this_thread().contexts;
    *handle = stack.empty() ? nullptr : handle_of(*stack.back());
    return machine.is_initialised ? success : not_initialized;
  });
}

Result cuCtxGetDevice(Device* device) {
  return Machine::call(__func__, Needs::context,
                       [&](Machine& /*machine*/) { *device = Machine::current().device; });
}

Result cuCtxGetId(CUctx_st* handle, unsigned long long* id) {
  return Machine::call(__func__, Needs::initialisation, [&](Machine& machine) {
    const PrimaryContext& context = handle != nullptr ? machine.context_at(handle) : Machine::current();
    // Not a refusal: this is how a program learns of a reset.
    if (!context.is_active()) return context_is_destroyed;
    *id = context.id;
    return success;
  });
}

Result cuCtxSynchronize() {
  return Machine::call(__func__, Needs::no_capture, [&](Machine& machine) {
    const Device device = Machine::current().device;
    machine.captures.require_none_on(device);
    machine.wait_for_device(device);
  });
}

Result cuCtxEnablePeerAccess(CUctx_st* peer, unsigned flags) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    PrimaryContext& context = Machine::current();
    const Device other = machine.context_at(peer).device;
    require(flags == 0, invalid_value, "flags for peer access");
    require(machine.can_be_peers(context.device, other), peer_access_unsupported,
            "access for a device that cannot be a peer");
    require(!context.peers.contains(other), peer_access_already_enabled);
    context.peers.assign(other, true);
  });
}

Result cuThreadExchangeStreamCaptureMode(int* mode) {
  return Machine::call(__func__, Needs::initialisation,
                       [&](Machine& /*machine*/) { std::swap(*mode, Machine::this_thread().capture_mode); });
}

}  // namespace berth::stand_in
