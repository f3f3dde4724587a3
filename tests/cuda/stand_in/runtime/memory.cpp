#include "tests/cuda/stand_in/runtime/runtime.hpp"

namespace berth::stand_in {
namespace {

using Kind = Allocation::Kind;

/// More than is documented, but every GPU gives it, and PyTorch's own alignment comes from it.
constexpr std::size_t malloc_alignment = 512;

/// The runtime allows a request for no bytes, and the driver does not.
template <class Allocate>
void allocate_unless_empty(void** pointer, std::size_t bytes, Allocate allocate) {
  Address address = 0;
  if (bytes != 0) forward(allocate(&address));
  *pointer = reinterpret_cast<void*>(address);
}

void wait_for_all_devices(Machine& machine) {
  for (Device device = 0; device < device_count; ++device) machine.wait_for_device(device);
}

/// A real driver is done with pageable memory when the call returns, and PyTorch and CuPy count on that.
void copy(Machine& machine, void* to, const void* from, std::size_t bytes, cudaStream_t stream) {
  if (bytes == 0) return;
  const OnDevice on_its_device(machine, stream);
  // A graph reads and writes it at each launch.
  if (machine.captures.of(machine.queue(stream)) != nullptr)
    return forward(cuMemcpyAsync(address_of(to), address_of(from), bytes, stream));
  const bool is_to_pageable = machine.memory.find(address_of(to)) == nullptr;
  const Extent source = machine.memory.extent(address_of(from), bytes);
  std::shared_ptr<std::vector<std::byte>> staged;
  if (source.allocation == nullptr && !is_to_pageable &&
      machine.memory.extent(address_of(to), bytes).bytes != nullptr)
    staged = std::make_shared<std::vector<std::byte>>(source.bytes, source.bytes + bytes);
  forward(
      cuMemcpyAsync(address_of(to), address_of(staged != nullptr ? staged->data() : from), bytes, stream));
  if (staged != nullptr) Scheduler::keep_until_done(*machine.queue(stream), staged);
  if (is_to_pageable) forward(cuStreamSynchronize(stream));
}

Result fill(Machine& machine, void* to, int value, std::size_t bytes, cudaStream_t stream) {
  const OnDevice on_its_device(machine, stream);
  return bytes != 0 ? cuMemsetD8Async(address_of(to), static_cast<unsigned char>(value), bytes, stream)
                    : success;
}

}  // namespace

BERTH_EXPORT cudaError_t cudaMalloc(void** pointer, std::size_t bytes) {
  return runtime_call(__func__, Needs::no_capture, [&](Machine& machine) {
    allocate_unless_empty(pointer, bytes, [&](Address* address) {
      *address = machine.memory.allocate(Kind::device, runtime_device(), bytes, malloc_alignment)->address;
      return success;
    });
  });
}

BERTH_EXPORT cudaError_t cudaMallocManaged(void** pointer, std::size_t bytes, unsigned flags) {
  return runtime_call(__func__, Needs::context, [&](Machine& /*machine*/) {
    allocate_unless_empty(pointer, bytes,
                          [&](Address* address) { return cuMemAllocManaged(address, bytes, flags); });
  });
}

/// It waits for the device first, as a real one does. PyTorch frees memory that work still uses.
BERTH_EXPORT cudaError_t cudaFree(void* pointer) {
  return runtime_call(__func__, Needs::no_capture, [&](Machine& machine) {
    if (pointer == nullptr) return success;
    const Device owner = machine.memory.live_at(address_of(pointer), {Kind::device, Kind::managed})->device;
    const OnDevice on_its_device(machine, owner);
    machine.wait_for_device(owner);
    return cuMemFree_v2(address_of(pointer));
  });
}

BERTH_EXPORT cudaError_t cudaHostAlloc(void** pointer, std::size_t bytes, unsigned flags) {
  return runtime_call(__func__, Needs::context, [&](Machine& /*machine*/) {
    *pointer = nullptr;
    return bytes != 0 ? cuMemHostAlloc(pointer, bytes, flags) : success;
  });
}

BERTH_EXPORT cudaError_t cudaMallocHost(void** pointer, std::size_t bytes) {
  return runtime_call(__func__, Needs::context,
                      [&](Machine& /*machine*/) -> Result { return cudaHostAlloc(pointer, bytes, 0); });
}

BERTH_EXPORT cudaError_t cudaFreeHost(void* pointer) {
  return runtime_call(__func__, Needs::no_capture, [&](Machine& machine) {
    if (pointer == nullptr) return success;
    wait_for_all_devices(machine);
    return cuMemFreeHost(pointer);
  });
}

BERTH_EXPORT cudaError_t cudaHostRegister(void* pointer, std::size_t bytes, unsigned flags) {
  return runtime_call(__func__, Needs::context,
                      [&](Machine& /*machine*/) { return cuMemHostRegister_v2(pointer, bytes, flags); });
}

BERTH_EXPORT cudaError_t cudaHostUnregister(void* pointer) {
  return runtime_call(__func__, Needs::context,
                      [&](Machine& /*machine*/) { return cuMemHostUnregister(pointer); });
}

BERTH_EXPORT cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  return runtime_call(__func__, Needs::context,
                      [&](Machine& /*machine*/) { return cuMemGetInfo_v2(free, total); });
}

BERTH_EXPORT cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return runtime_call(__func__, Needs::nothing, [&](Machine& machine) {
    const std::shared_ptr<Allocation> allocation = machine.memory.find(address_of(pointer));
    *attributes = {};
    attributes->device = allocation != nullptr ? allocation->device : cudaInvalidDeviceId;
    if (allocation == nullptr) return;
    attributes->type = allocation->is_on_device() ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
    if (allocation->kind == Kind::managed) attributes->type = cudaMemoryTypeManaged;
    attributes->devicePointer = const_cast<void*>(pointer);
    attributes->hostPointer = allocation->is_on_device() ? nullptr : attributes->devicePointer;
  });
}

BERTH_EXPORT cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes,
                                         cudaMemcpyKind /*kind*/, cudaStream_t stream) {
  return runtime_call(__func__, Needs::context,
                      [&](Machine& machine) { copy(machine, to, from, bytes, stream); });
}

/// Between two places on devices, it does not wait.
BERTH_EXPORT cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind /*kind*/) {
  return runtime_call(__func__, Needs::context, [&](Machine& machine) {
    const auto is_on_device = [&](const void* end) {
      const std::shared_ptr<Allocation> allocation = machine.memory.find(address_of(end));
      return allocation != nullptr && allocation->is_on_device();
    };
    copy(machine, to, from, bytes, nullptr);
    return is_on_device(to) && is_on_device(from) ? success : cuStreamSynchronize(nullptr);
  });
}

BERTH_EXPORT cudaError_t cudaMemcpyPeerAsync(void* to, int to_device, const void* from, int from_device,
                                             std::size_t bytes, cudaStream_t stream) {
  return runtime_call(__func__, Needs::context, [&](Machine& machine) {
    const OnDevice on_its_device(machine, stream);
    return cuMemcpyPeerAsync(address_of(to), handle_of(runtime_context(machine, to_device)), address_of(from),
                             handle_of(runtime_context(machine, from_device)), bytes, stream);
  });
}

BERTH_EXPORT cudaError_t cudaMemcpyPeer(void* to, int to_device, const void* from, int from_device,
                                        std::size_t bytes) {
  return runtime_call(__func__, Needs::context, [&](Machine& machine) {
    // It is ordered with all the work of both devices.
    wait_for_all_devices(machine);
    forward(cudaMemcpyPeerAsync(to, to_device, from, from_device, bytes, nullptr));
    return cuStreamSynchronize(nullptr);
  });
}

BERTH_EXPORT cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t stream) {
  return runtime_call(__func__, Needs::context,
                      [&](Machine& machine) { return fill(machine, to, value, bytes, stream); });
}

BERTH_EXPORT cudaError_t cudaMemset(void* to, int value, std::size_t bytes) {
  return runtime_call(__func__, Needs::context,
                      [&](Machine& machine) { return fill(machine, to, value, bytes, nullptr); });
}

}  // namespace berth::stand_in
