#include "tests/cuda/stand_in/address_space.hpp"

#include <sys/mman.h>

#include <algorithm>

namespace berth::stand_in {
namespace {

using Kind = Allocation::Kind;

constexpr std::size_t window_bytes = 256_GiB;

void* map(std::size_t bytes, int protection) {
  void* const mapping = mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(mapping != MAP_FAILED, out_of_memory);
  madvise(mapping, bytes, MADV_HUGEPAGE);
  return mapping;
}

/// With a gap after it, so that an overrun does not land in a neighbour.
std::size_t span_of(std::size_t bytes) { return align_up(bytes, least_alignment) + least_alignment; }

}  // namespace

std::shared_ptr<Mapping> Allocation::mapping_at(Address at) const {
  auto after = mappings.upper_bound(at);
  if (after == mappings.begin()) return nullptr;
  const std::shared_ptr<Mapping>& found = (--after)->second;
  return at - found->address < found->memory->size ? found : nullptr;
}

const SharedFile& Allocation::share() {
  if (file != nullptr) return *file;
  const std::size_t offset =
      bytes != nullptr ? address_of(bytes) - address_of(mapping.get()) : least_alignment;
  file = std::make_shared<SharedFile>(SharedFile::Label{.device = device, .size = size, .offset = offset},
                                      bytes);
  file->map_over(bytes);
  return *file;
}

AddressSpace::AddressSpace()
    : window_(address_of(map(window_bytes, PROT_NONE)) + least_alignment),
      device_addresses_(window_, window_bytes - least_alignment) {}

bool AddressSpace::is_in_window(Address address) const noexcept {
  return address - window_ < window_bytes - least_alignment;
}

std::shared_ptr<Allocation> AddressSpace::place(Allocation wanted, std::size_t alignment) {
  auto allocation = std::make_shared<Allocation>(std::move(wanted));
  if (keeps_contents || !allocation->is_on_device()) {
    const std::size_t length = allocation->size + alignment;
    allocation->mapping = {map(length, PROT_READ | PROT_WRITE),
                           [length](void* start) { munmap(start, length); }};
    allocation->bytes = static_cast<std::byte*>(allocation->mapping.get()) + alignment;
  }
  allocation->address =
      address_of(allocation->is_on_device() ? device_addresses_.take(span_of(allocation->size), alignment)
                                            : allocation->bytes);
  require(allocation->address != 0, out_of_memory, "more addresses than the stand-in has");
  return allocations_[allocation->address] = allocation;
}

std::shared_ptr<Allocation> AddressSpace::allocate(Kind kind, Device device, std::size_t bytes,
                                                   std::size_t alignment) {
  require(bytes != 0, invalid_value, "an allocation of no bytes");
  require(kind == Kind::device ? on(device).take(bytes) : bytes <= on(device).total, out_of_memory);
  return place({kind, device, bytes}, alignment);
}

std::shared_ptr<Allocation> AddressSpace::allocate_from_pool(const Queue& queue, std::size_t bytes) {
  require(bytes != 0, invalid_value, "an allocation of no bytes");
  require(on(queue.device).take_from_pool(bytes, queue), out_of_memory);
  return place({.kind = Kind::pooled, .device = queue.device, .size = bytes, .is_usable = false},
               least_alignment);
}

void AddressSpace::register_host(void* host, std::size_t bytes, Device device) {
  const Address address = address_of(host);
  require(host != nullptr && bytes != 0 && !is_in_window(address), invalid_value);
  const auto next = allocations_.lower_bound(address);
  require(find(address) == nullptr && (next == allocations_.end() || next->first >= address + bytes),
          already_registered);
  allocations_[address] = std::make_shared<Allocation>(
      Allocation{Kind::registered, device, bytes, address, static_cast<std::byte*>(host)});
}

std::shared_ptr<Allocation> AddressSpace::live_at(Address address, std::initializer_list<Kind> kinds) const {
  const auto found = allocations_.find(address);
  require(found != allocations_.end() && !found->second->is_freed, invalid_value,
          "a free of what is not allocated");
  require(std::count(kinds.begin(), kinds.end(), found->second->kind) != 0, invalid_value,
          "a free of the wrong kind");
  return found->second;
}

void AddressSpace::remove(Allocation& allocation) {
  allocation.is_usable = false;
  allocation.mapping.reset();
  allocation.file.reset();
  if (allocation.is_on_device())
    device_addresses_.give_back(reinterpret_cast<void*>(allocation.address), span_of(allocation.size));
  if (allocation.kind == Kind::device) on(allocation.device).give_back(allocation.size);
  allocations_.erase(Address{allocation.address});
}

void AddressSpace::free_now(Address address, std::initializer_list<Kind> kinds) {
  const std::shared_ptr<Allocation> allocation = live_at(address, kinds);
  remove(*allocation);
  require(allocation.use_count() == 1, illegal_address, "a free of memory that enqueued work still uses");
}

void AddressSpace::free_all_of_context(Device device) {
  for (auto next = allocations_.begin(); next != allocations_.end();) {
    const std::shared_ptr<Allocation> allocation = (next++)->second;
    if (allocation->device == device && allocation->kind != Kind::pooled &&
        allocation->kind != Kind::addresses)
      remove(*allocation);
  }
}

Address AddressSpace::open_import(const std::shared_ptr<SharedFile>& file) {
  const SharedFile::Label& label = file->label();
  const auto found = std::ranges::find_if(allocations_, [&](const auto& entry) {
    return entry.second->kind == Kind::imported && entry.second->file->label().id == label.id;
  });
  const std::shared_ptr<Allocation> allocation =
      found != allocations_.end()
          ? found->second
          : place({.kind = Kind::imported, .device = label.device, .size = label.size, .file = file},
                  label.offset);
  if (allocation->times_opened++ == 0) file->map_over(allocation->bytes);
  return allocation->address;
}

void AddressSpace::close_import(Address address) {
  const bool is_last = --live_at(address, {Kind::imported})->times_opened == 0;
  if (is_last) free_now(address, {Kind::imported});
}

Address AddressSpace::reserve(std::size_t bytes, std::size_t aligned_to, Device device) {
  // Twice over: the addresses, on which the host faults, and where the contents really are.
  const std::size_t length = (keeps_contents ? 2 : 1) * (bytes + aligned_to);
  auto* const start = static_cast<std::byte*>(map(length, PROT_NONE));
  auto allocation = std::make_shared<Allocation>(
      Allocation{Kind::addresses, device, bytes, align_up(address_of(start), aligned_to)});
  allocation->mapping = {start, [length](void* whole) { munmap(whole, length); }};
  if (keeps_contents) {
    allocation->bytes = start + length / 2;
    mprotect(allocation->bytes, bytes, PROT_READ | PROT_WRITE);
  }
  allocations_[allocation->address] = allocation;
  return allocation->address;
}

void AddressSpace::free_addresses(Address address, std::size_t bytes) {
  const std::shared_ptr<Allocation> allocation = find(address);
  require(allocation != nullptr && allocation->kind == Kind::addresses && allocation->address == address &&
              allocation->size == bytes,
          invalid_value, "a free of addresses that were not reserved as one");
  require(allocation->mappings.empty(), invalid_value, "a free of addresses that are still mapped");
  allocations_.erase(address);
}

std::shared_ptr<PhysicalMemory> AddressSpace::create(const PhysicalMemory& wanted) {
  require(on(wanted.device).take(wanted.size), out_of_memory);
  return {new PhysicalMemory(wanted), [this](const PhysicalMemory* memory) {
            on(memory->device).give_back(memory->size);
            delete memory;
          }};
}

std::shared_ptr<Allocation> AddressSpace::find(Address address) const {
  auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin()) return nullptr;
  const std::shared_ptr<Allocation>& allocation = (--after)->second;
  return address - allocation->address < allocation->size ? allocation : nullptr;
}

Extent AddressSpace::extent(Address address, std::size_t bytes) const {
  const std::shared_ptr<Allocation> allocation = find(address);
  if (allocation == nullptr) {
    require(address != 0 && !is_in_window(address), invalid_value, "an address that is not allocated");
    return {nullptr, reinterpret_cast<std::byte*>(address)};
  }
  const std::size_t offset = address - allocation->address;
  require(bytes <= allocation->size - offset, invalid_value, "a range that runs past its allocation");
  Extent extent{allocation, allocation->contents_at(address)};
  for (Address at = address; allocation->kind == Kind::addresses && at < address + bytes;) {
    const std::shared_ptr<Mapping>& mapping = extent.mappings.emplace_back(allocation->mapping_at(at));
    require(mapping != nullptr, invalid_value, "an address that is not mapped");
    at = mapping->address + mapping->memory->size;
  }
  return extent;
}

}  // namespace berth::stand_in
