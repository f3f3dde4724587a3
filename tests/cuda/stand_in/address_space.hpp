#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "backends/support/address_ranges.hpp"
#include "tests/cuda/stand_in/device_memory.hpp"
#include "tests/cuda/stand_in/shared_file.hpp"

namespace berth::stand_in {

inline constexpr int device_count = 2;
inline constexpr std::size_t least_alignment = 256;
inline constexpr std::size_t least_page = 2_MiB;

class DeviceSet {
 public:
  [[nodiscard]] bool contains(Device device) const { return members_.at(static_cast<std::size_t>(device)); }
  void assign(Device device, bool is_member) { members_.at(static_cast<std::size_t>(device)) = is_member; }

 private:
  std::array<bool, device_count> members_{};
};

/// What `cuMemCreate` makes. Its memory is held for as long as its handle or a mapping lasts.
struct PhysicalMemory {
  Device device;
  std::size_t size;
  bool is_rdma_capable;
  std::vector<std::byte*> copies{};  ///< Where each of its mappings keeps contents. The first has them.
  bool is_exportable = false;
  std::shared_ptr<SharedFile> file{};  ///< Once it is exported or imported, this has them for all.
};

struct Mapping {
  Address address;
  std::shared_ptr<PhysicalMemory> memory;
  DeviceSet open_to{};
};

struct Allocation {
  enum class Kind : std::uint8_t { device, pooled, managed, pinned, registered, addresses, imported };

  [[nodiscard]] bool is_on_device() const noexcept {
    return kind == Kind::device || kind == Kind::pooled || kind == Kind::addresses || kind == Kind::imported;
  }
  /// The mapping around an address, or null.
  [[nodiscard]] std::shared_ptr<Mapping> mapping_at(Address at) const;
  [[nodiscard]] std::byte* contents_at(Address at) const noexcept {
    return bytes != nullptr ? bytes + (at - address) : nullptr;
  }
  /// Moves the contents to a file, unless they are in one.
  const SharedFile& share();

  Kind kind;
  Device device;
  std::size_t size;
  Address address = 0;
  std::byte* bytes = nullptr;  ///< Where the contents really are. Null if none are kept.
  std::shared_ptr<void> mapping{};
  bool is_usable = true;  ///< A pool's is so only between its allocation and its free, in stream order.
  bool is_freed = false;
  Device last_prefetch = -2;
  std::map<Address, std::shared_ptr<Mapping>> mappings{};  ///< Within reserved addresses.
  std::shared_ptr<SharedFile> file{};
  std::size_t times_opened = 0;  ///< Of an import.
};

/// Some bytes that enqueued work will touch.
struct Extent {
  std::shared_ptr<Allocation> allocation;  ///< Null for pageable memory.
  std::byte* bytes = nullptr;
  std::vector<std::shared_ptr<Mapping>> mappings{};

  /// For when the work runs. Null if no contents are kept.
  [[nodiscard]] std::byte* touch() const {
    require(allocation == nullptr || allocation->is_usable, illegal_address,
            "work ran on memory that is not allocated");
    return bytes;
  }
};

/// All memory. A device's addresses are mapped with no access, so the host faults on them. Nothing is aligned
/// to more than it must be, and addresses are used again at once.
class AddressSpace {
 public:
  AddressSpace();

  // Those that take memory fail with `out_of_memory`.

  [[nodiscard]] std::shared_ptr<Allocation> allocate(Allocation::Kind kind, Device device, std::size_t bytes,
                                                     std::size_t alignment = least_alignment);
  /// It is not usable yet.
  [[nodiscard]] std::shared_ptr<Allocation> allocate_from_pool(const Queue& queue, std::size_t bytes);
  void register_host(void* host, std::size_t bytes, Device device);
  /// Refuses an address that is not the start of a live allocation of one of these kinds.
  [[nodiscard]] std::shared_ptr<Allocation> live_at(Address address,
                                                    std::initializer_list<Allocation::Kind> kinds) const;
  void remove(Allocation& allocation);
  /// As those two together, and refuses memory that enqueued work still uses.
  void free_now(Address address, std::initializer_list<Allocation::Kind> kinds);
  void free_all_of_context(Device device);

  /// Another process's allocation, which takes none of this one's bytes. It has one address, and stays until
  /// it is closed as often as it was opened.
  [[nodiscard]] Address open_import(const std::shared_ptr<SharedFile>& file);
  void close_import(Address address);

  [[nodiscard]] Address reserve(std::size_t bytes, std::size_t aligned_to, Device device);
  void free_addresses(Address address, std::size_t bytes);
  [[nodiscard]] std::shared_ptr<PhysicalMemory> create(const PhysicalMemory& wanted);

  /// The allocation around an address, or null.
  [[nodiscard]] std::shared_ptr<Allocation> find(Address address) const;
  /// Refuses a range that leaves its allocation, and a device address that has none.
  [[nodiscard]] Extent extent(Address address, std::size_t bytes) const;

  [[nodiscard]] DeviceMemory& on(Device device) { return devices_.at(static_cast<std::size_t>(device)); }
  [[nodiscard]] std::size_t count() const noexcept { return allocations_.size(); }

  bool keeps_contents = true;  ///< Of new memory on a device.

 private:
  [[nodiscard]] std::shared_ptr<Allocation> place(Allocation wanted, std::size_t alignment);
  [[nodiscard]] bool is_in_window(Address address) const noexcept;

  Address window_;
  detail::AddressRanges device_addresses_;
  std::array<DeviceMemory, device_count> devices_;
  std::map<Address, std::shared_ptr<Allocation>> allocations_;
};

}  // namespace berth::stand_in
