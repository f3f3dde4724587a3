#include <cstring>

#include "tests/cuda/stand_in/machine.hpp"

namespace berth::stand_in {
namespace {

using Kind = Allocation::Kind;

Address allocate_now(Machine& machine, Kind kind, std::size_t bytes) {
  return machine.memory.allocate(kind, Machine::current().device, bytes)->address;
}

std::shared_ptr<Allocation> managed_at(Machine& machine, Address address, std::size_t bytes) {
  std::shared_ptr<Allocation> allocation = machine.memory.extent(address, bytes).allocation;
  require(allocation != nullptr && allocation->kind == Kind::managed, invalid_value,
          "memory that is not managed");
  return allocation;
}

}  // namespace

Result cuMemAlloc_v2(Address* address, std::size_t bytes) {
  return Machine::call(__func__, Needs::no_capture,
                       [&](Machine& machine) { *address = allocate_now(machine, Kind::device, bytes); });
}

Result cuMemAllocManaged(Address* address, std::size_t bytes, unsigned flags) {
  return Machine::call(__func__, Needs::no_capture, [&](Machine& machine) {
    require(flags == attach_global, invalid_value, "managed memory that only the host may use");
    machine.require_feature(Machine::current().device, has_managed_memory);
    *address = allocate_now(machine, Kind::managed, bytes);
  });
}

Result cuMemHostAlloc(void** host, std::size_t bytes, unsigned /*flags*/) {
  return Machine::call(__func__, Needs::no_capture, [&](Machine& machine) {
    *host = reinterpret_cast<void*>(allocate_now(machine, Kind::pinned, bytes));
  });
}

Result cuMemFree_v2(Address address) {
  return Machine::call(__func__, Needs::no_capture, [&](Machine& machine) {
    const Allocation& allocation = *machine.memory.live_at(address, {Kind::device, Kind::managed});
    require(!allocation.is_on_device() || allocation.device == Machine::current().device, invalid_value,
            "a free under another device's context");
    machine.memory.free_now(address, {Kind::device, Kind::managed});
  });
}

Result cuMemFreeHost(void* host) {
  return Machine::call(__func__, Needs::no_capture,
                       [&](Machine& machine) { machine.memory.free_now(address_of(host), {Kind::pinned}); });
}

Result cuMemHostRegister_v2(void* host, std::size_t bytes, unsigned /*flags*/) {
  return Machine::call(__func__, Needs::no_capture, [&](Machine& machine) {
    machine.memory.register_host(host, bytes, Machine::current().device);
  });
}

Result cuMemHostUnregister(void* host) {
  return Machine::call(__func__, Needs::no_capture, [&](Machine& machine) {
    require(machine.memory.find(address_of(host)) != nullptr, not_registered);
    machine.memory.free_now(address_of(host), {Kind::registered});
  });
}

Result cuMemHostGetDevicePointer_v2(Address* address, void* host, unsigned /*flags*/) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    require(machine.memory.find(address_of(host)) != nullptr, invalid_value);
    *address = address_of(host);
  });
}

Result cuMemGetInfo_v2(std::size_t* free, std::size_t* total) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    const DeviceMemory& memory = machine.memory.on(Machine::current().device);
    *free = memory.free_bytes();
    *total = memory.total;
  });
}

Result cuPointerGetAttribute(void* value, int attribute, Address address) {
  return Machine::call(__func__, Needs::initialisation, [&](Machine& machine) {
    const std::shared_ptr<Allocation> allocation = machine.memory.find(address);
    require(allocation != nullptr, invalid_value);
    if (attribute == pointer_on_device) {
      std::memcpy(value, &address, sizeof(address));
      return;
    }
    const bool is_managed = allocation->kind == Kind::managed;
    const std::map<int, unsigned> answers{
        {pointer_memory_type,
         allocation->is_on_device() || is_managed ? device_memory_type : host_memory_type},
        {pointer_device, allocation->device},
        {pointer_is_managed, is_managed}};
    require(answers.contains(attribute), invalid_value, "an attribute that the stand-in lacks");
    std::memcpy(value, &answers.at(attribute), sizeof(unsigned));
  });
}

Result cuMemPrefetchAsync(Address address, std::size_t bytes, Device device, CUstream_st* stream) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    machine.require_feature(Machine::current().device, can_prefetch);
    if (device != host_device) machine.require_feature(device, can_prefetch);
    machine.enqueue(machine.own_queue(stream), [allocation = managed_at(machine, address, bytes), device] {
      allocation->last_prefetch = device;
    });
  });
}

Result cuMemRangeGetAttribute(void* value, std::size_t size, int attribute, Address address,
                              std::size_t bytes) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    require(attribute == last_prefetch && size == sizeof(Device), invalid_value,
            "an attribute that the stand-in lacks");
    std::memcpy(value, &managed_at(machine, address, bytes)->last_prefetch, size);
  });
}

}  // namespace berth::stand_in
