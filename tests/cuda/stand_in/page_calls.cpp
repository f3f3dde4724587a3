#include <fcntl.h>
#include <sys/mman.h>

#include <bit>
#include <cstring>
#include <utility>

#include "tests/cuda/stand_in/machine.hpp"

// The virtual memory API. A page's contents are at its oldest mapping. They pass to the next when that is
// unmapped, and are lost with the last. Once it is exported they are in a file, which all its mappings show.

namespace berth::stand_in {
namespace {

Device device_named_by(Machine& machine, const PageProperties* properties) {
  require(properties->allocation_type == pinned_allocation && properties->location_type == on_device,
          invalid_value, "bad properties for a page");
  machine.require_feature(properties->location_id, can_map_pages);
  require(properties->is_rdma_capable == 0 || machine.attribute(properties->location_id, can_rdma_pages) != 0,
          invalid_value, "the flag for RDMA on a device without it");
  if ((properties->handle_types & as_descriptor) != 0)
    machine.require_feature(properties->location_id, can_export_pages);
  return properties->location_id;
}

std::shared_ptr<Allocation> reserved_around(Machine& machine, Address address, std::size_t bytes) {
  std::shared_ptr<Allocation> range = machine.memory.find(address);
  require(range != nullptr && range->kind == Allocation::Kind::addresses &&
              bytes <= range->address + range->size - address,
          invalid_value, "addresses that are not reserved");
  return range;
}

/// Refuses a range that is not made of whole mappings.
std::vector<Mapping*> mappings_in(const Allocation& range, Address address, std::size_t bytes) {
  std::vector<Mapping*> mappings;
  for (const Address end = address + bytes; address != end; address += mappings.back()->memory->size) {
    const auto found = range.mappings.find(address);
    require(found != range.mappings.end() && found->second->memory->size <= end - address, invalid_value,
            "a range that is not made of whole mappings");
    mappings.push_back(found->second.get());
  }
  return mappings;
}

int duplicate(int descriptor) { return fcntl(descriptor, F_DUPFD_CLOEXEC, 0); }

}  // namespace

Result cuMemGetAllocationGranularity(std::size_t* bytes, const PageProperties* properties, int /*option*/) {
  return Machine::call(__func__, Needs::initialisation, [&](Machine& machine) {
    static_cast<void>(device_named_by(machine, properties));
    *bytes = least_page;
  });
}

Result cuMemAddressReserve(Address* address, std::size_t bytes, std::size_t aligned_to, Address hint,
                           Flags flags) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    require(bytes != 0 && bytes % least_page == 0 && (aligned_to == 0 || std::has_single_bit(aligned_to)) &&
                hint == 0 && flags == 0,
            invalid_value, "bad arguments for reserving addresses");
    machine.require_feature(Machine::current().device, can_map_pages);
    require(bytes <= std::size_t{1} << 44U, out_of_memory);
    *address = machine.memory.reserve(bytes, std::max(aligned_to, least_page), Machine::current().device);
  });
}

Result cuMemAddressFree(Address address, std::size_t bytes) {
  return Machine::call(__func__, Needs::context,
                       [&](Machine& machine) { machine.memory.free_addresses(address, bytes); });
}

Result cuMemCreate(Page* page, std::size_t bytes, const PageProperties* properties, Flags flags) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    require(bytes != 0 && bytes % least_page == 0 && flags == 0, invalid_value, "a page of a bad size");
    *page = address_of(machine.pages.add(
        machine.memory.create({.device = device_named_by(machine, properties),
                               .size = bytes,
                               .is_rdma_capable = properties->is_rdma_capable != 0,
                               .is_exportable = (properties->handle_types & as_descriptor) != 0})));
  });
}

Result cuMemRelease(Page page) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    machine.pages.erase(reinterpret_cast<PhysicalMemory*>(page));
  });
}

Result cuMemExportToShareableHandle(void* descriptor, Page page, int type, Flags flags) {
  return Machine::call(__func__, Needs::initialisation, [&](Machine& machine) {
    PhysicalMemory& memory = *machine.pages[reinterpret_cast<PhysicalMemory*>(page)];
    require(type == as_descriptor && flags == 0, invalid_value, "an export that the stand-in lacks");
    require(memory.is_exportable, invalid_value);
    if (memory.file == nullptr) {
      memory.file = std::make_shared<SharedFile>(
          SharedFile::Label{
              .device = memory.device, .size = memory.size, .is_rdma_capable = memory.is_rdma_capable},
          memory.copies.empty() ? nullptr : memory.copies.front());
      for (std::byte* contents : std::exchange(memory.copies, {})) memory.file->map_over(contents);
    }
    const int callers_own = duplicate(memory.file->descriptor());
    require(callers_own >= 0, out_of_memory, "more descriptors than the host allows");
    std::memcpy(descriptor, &callers_own, sizeof(callers_own));
  });
}

/// The page takes none of this process's bytes.
Result cuMemImportFromShareableHandle(Page* page, void* descriptor, int type) {
  return Machine::call(__func__, Needs::initialisation, [&](Machine& machine) {
    require(type == as_descriptor, invalid_value, "an import that the stand-in lacks");
    const auto file = std::make_shared<SharedFile>(duplicate(static_cast<int>(address_of(descriptor))));
    const SharedFile::Label& label = file->label();
    machine.require_feature(label.device, can_export_pages);
    *page = address_of(machine.pages.add(
        std::make_shared<PhysicalMemory>(PhysicalMemory{.device = label.device,
                                                        .size = label.size,
                                                        .is_rdma_capable = label.is_rdma_capable,
                                                        .file = file})));
  });
}

Result cuMemMap(Address address, std::size_t bytes, std::size_t offset, Page page, Flags flags) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    const std::shared_ptr<PhysicalMemory> memory = machine.pages[reinterpret_cast<PhysicalMemory*>(page)];
    require(address % least_page == 0 && bytes == memory->size && offset == 0 && flags == 0, invalid_value,
            "a mapping of part of a handle");
    const std::shared_ptr<Allocation> range = reserved_around(machine, address, bytes);
    if (range->mappings.empty()) range->device = memory->device;
    require(range->device == memory->device, invalid_value,
            "pages of two devices in one range, which the stand-in lacks");
    const auto after = range->mappings.lower_bound(address + bytes);
    require(after == range->mappings.begin() ||
                std::prev(after)->first + std::prev(after)->second->memory->size <= address,
            invalid_value, "a mapping over another");
    range->mappings.emplace(address, std::make_shared<Mapping>(Mapping{address, memory}));
    if (range->bytes == nullptr) return;
    if (memory->file != nullptr) return memory->file->map_over(range->contents_at(address));
    // CUDA does not promise that new memory is zero.
    std::memset(memory->copies.emplace_back(range->contents_at(address)), 0xa5, least_alignment);
  });
}

Result cuMemSetAccess(Address address, std::size_t bytes, const PageAccess* access, std::size_t count) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    const std::shared_ptr<Allocation> range = reserved_around(machine, address, bytes);
    const std::vector<Mapping*> mappings = mappings_in(*range, address, bytes);
    require(count != 0, invalid_value, "access for no device");
    for (const PageAccess& one : std::span(access, count)) {
      require(one.location_type == on_device && (one.flags == read_write || one.flags == no_access),
              invalid_value, "access that the stand-in lacks");
      const Device device = machine.context_of(one.location_id).device;
      require(device == range->device || machine.can_be_peers(device, range->device), invalid_device,
              "access for a device that cannot be a peer");
    }
    for (const PageAccess& one : std::span(access, count)) {
      for (Mapping* mapping : mappings) mapping->open_to.assign(one.location_id, one.flags == read_write);
    }
  });
}

Result cuMemUnmap(Address address, std::size_t bytes) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    const std::shared_ptr<Allocation> range = reserved_around(machine, address, bytes);
    for (const Mapping* mapping : mappings_in(*range, address, bytes)) {
      require(range->mappings.at(mapping->address).use_count() == 1, illegal_address,
              "an unmap of memory that enqueued work still uses");
    }
    for (const Mapping* mapping : mappings_in(*range, address, bytes)) {
      std::vector<std::byte*>& copies = mapping->memory->copies;
      std::byte* const own = range->contents_at(mapping->address);
      if (mapping->memory->file != nullptr) mapping->memory->file->unmap_from(own);
      if (copies.size() > 1 && copies[0] == own) std::memcpy(copies[1], own, mapping->memory->size);
      std::erase(copies, own);
    }
    range->mappings.erase(range->mappings.find(address), range->mappings.lower_bound(address + bytes));
    if (range->bytes != nullptr) madvise(range->contents_at(address), bytes, MADV_DONTNEED);
  });
}

}  // namespace berth::stand_in
