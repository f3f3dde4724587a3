#include <sys/mman.h>

#include <cstring>

#include "tests/cuda/stand_in/machine.hpp"

namespace berth::stand_in {
namespace {

/// One end of a copy or a fill.
class Operand {
 public:
  Operand(const Machine& machine, Device device, Address address, std::size_t bytes)
      : device_(device),
        address_(address),
        bytes_(bytes),
        is_pageable_(machine.memory.find(address) == nullptr) {}

  /// Refuses pages and a pool's memory that are closed to the device. A copy reaches any other memory,
  /// through the host if need be.
  [[nodiscard]] Extent look_up(const Machine& machine) const {
    Extent extent = machine.memory.extent(address_, bytes_);
    require(extent.allocation != nullptr || is_pageable_, invalid_value, "an address that is not allocated");
    for (const std::shared_ptr<Mapping>& mapping : extent.mappings)
      require(mapping->open_to.contains(device_), invalid_value, "pages that are closed to the device");
    require(extent.allocation == nullptr || extent.allocation->kind != Allocation::Kind::pooled ||
                extent.allocation->device == device_,
            invalid_value, "another device's pool");
    return extent;
  }

 private:
  Device device_;
  Address address_;
  std::size_t bytes_;
  bool is_pageable_;  ///< Memory that is freed between a capture and a launch must not pass for pageable.
};

void fill(std::byte* target, unsigned char value, std::size_t bytes) {
  if (target != nullptr) std::memset(target, value, bytes);
}

/// Page-locked memory that a device with no contents is copied to takes none of the machine's.
void clear(const Extent& target, std::size_t bytes) {
  constexpr std::size_t page = 4_KiB;
  std::byte* const start = target.touch();
  const std::size_t head = align_up(address_of(start), page) - address_of(start);
  if (target.allocation == nullptr || target.allocation->kind != Allocation::Kind::pinned ||
      bytes < head + page)
    return fill(start, 0, bytes);
  const std::size_t whole = align_down(bytes - head, page);
  fill(start, 0, head);
  fill(start + head + whole, 0, bytes - head - whole);
  madvise(start + head, whole, MADV_DONTNEED);
}

/// Even pageable memory is read and written late: the driver only "might" do it during the call.
void enqueue_copy(Machine& machine, Address to, Device to_device, Address from, Device from_device,
                  std::size_t bytes, CUstream_st* stream) {
  require(to >= from + bytes || from >= to + bytes, invalid_value, "an overlapping copy");
  const Operand written(machine, to_device, to, bytes);
  const Operand read(machine, from_device, from, bytes);
  machine.submit(stream, [&machine, written, read, bytes] {
    return [target = written.look_up(machine), source = read.look_up(machine), bytes] {
      if (source.touch() == nullptr) return clear(target, bytes);
      if (target.touch() != nullptr) std::memcpy(target.bytes, source.bytes, bytes);
    };
  });
}

}  // namespace

Result cuMemcpyAsync(Address to, Address from, std::size_t bytes, CUstream_st* stream) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    const Device device = Machine::current().device;
    enqueue_copy(machine, to, device, from, device, bytes, stream);
  });
}

Result cuMemcpyPeerAsync(Address to, CUctx_st* to_context, Address from, CUctx_st* from_context,
                         std::size_t bytes, CUstream_st* stream) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    const auto device_of = [&](Address end, CUctx_st* handle) {
      const std::shared_ptr<Allocation> allocation = machine.memory.find(end);
      const PrimaryContext& context = machine.context_at(handle);
      require(context.is_active(), context_is_destroyed, "a dead context");
      require(allocation != nullptr && allocation->device == context.device, invalid_value,
              "a peer copy with the wrong context");
      return context.device;
    };
    enqueue_copy(machine, to, device_of(to, to_context), from, device_of(from, from_context), bytes, stream);
  });
}

Result cuMemsetD8Async(Address to, unsigned char value, std::size_t bytes, CUstream_st* stream) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    const Device device = Machine::current().device;
    machine.submit(stream, [=, &machine, written = Operand(machine, device, to, bytes)] {
      const Extent target = written.look_up(machine);
      require(target.allocation != nullptr, invalid_value, "a fill of pageable memory");
      require(bytes == 0 || machine.can_reach(device, *target.allocation, to), invalid_value,
              "a fill of another device's memory");
      return [=] { fill(target.touch(), value, bytes); };
    });
  });
}

}  // namespace berth::stand_in
