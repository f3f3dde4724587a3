#include "tests/cuda/stand_in/machine.hpp"

// The stream-ordered allocator.

namespace berth::stand_in {
namespace {

Address allocate_in_order(Machine& machine, Device device, std::size_t bytes, CUstream_st* stream) {
  const std::shared_ptr<Queue>& queue = machine.own_queue(stream);
  require(device == queue->device, invalid_value, "a pool of another device");
  machine.require_feature(device, has_pools);
  machine.captures.require_outside(queue);
  const std::shared_ptr<Allocation> allocation = machine.memory.allocate_from_pool(*queue, bytes);
  machine.enqueue(queue, [allocation] { allocation->is_usable = true; });
  return allocation->address;
}

}  // namespace

Result cuMemPoolCreate(CUmemPoolHandle_st** pool, const PoolProperties* properties) {
  return Machine::call(__func__, Needs::initialisation, [&](Machine& machine) {
    require(properties->allocation_type == pinned_allocation && properties->location_type == on_device,
            invalid_value, "bad properties for a pool");
    machine.require_feature(properties->location_id, has_pools);
    *pool = machine.pools.add(properties->location_id);
  });
}

Result cuDeviceGetDefaultMemPool(CUmemPoolHandle_st** pool, Device device) {
  return Machine::call(__func__, Needs::initialisation, [&](Machine& machine) {
    machine.require_feature(device, has_pools);
    static std::array<CUmemPoolHandle_st*, device_count> defaults{};
    CUmemPoolHandle_st*& own = defaults.at(static_cast<std::size_t>(device));
    if (own == nullptr) own = machine.pools.add(device);
    *pool = own;
  });
}

Result cuMemPoolDestroy(CUmemPoolHandle_st* pool) {
  return Machine::call(__func__, Needs::initialisation, [&](Machine& machine) {
    machine.memory.on(machine.pools[pool]).trim_pools();
    machine.pools.erase(pool);
  });
}

Result cuMemPoolSetAttribute(CUmemPoolHandle_st* pool, int attribute, void* /*value*/) {
  return Machine::call(__func__, Needs::initialisation, [&](Machine& machine) {
    static_cast<void>(machine.pools[pool]);
    require(attribute == pool_release_threshold, invalid_value, "an attribute that the stand-in lacks");
  });
}

Result cuMemPoolTrimTo(CUmemPoolHandle_st* pool, std::size_t /*keep*/) {
  return Machine::call(__func__, Needs::initialisation,
                       [&](Machine& machine) { machine.memory.on(machine.pools[pool]).trim_pools(); });
}

Result cuMemAllocFromPoolAsync(Address* address, std::size_t bytes, CUmemPoolHandle_st* pool,
                               CUstream_st* stream) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    *address = allocate_in_order(machine, machine.pools[pool], bytes, stream);
  });
}

Result cuMemAllocAsync(Address* address, std::size_t bytes, CUstream_st* stream) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    *address = allocate_in_order(machine, Machine::current().device, bytes, stream);
  });
}

Result cuMemFreeAsync(Address address, CUstream_st* stream) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    const std::shared_ptr<Queue>& queue = machine.own_queue(stream);
    machine.captures.require_outside(queue);
    const std::shared_ptr<Allocation> allocation =
        machine.memory.live_at(address, {Allocation::Kind::pooled});
    require(allocation->device == queue->device, invalid_value, "a free under another device's context");
    allocation->is_freed = true;
    const Point freed_at = machine.enqueue(queue, [&machine, allocation] {
      require(allocation->is_usable, illegal_address, "a free ran before its allocation");
      machine.memory.remove(*allocation);
    });
    machine.memory.on(queue->device).give_to_pool(allocation->size, freed_at);
  });
}

}  // namespace berth::stand_in
