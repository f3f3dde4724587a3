#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "backends/cuda/memory.hpp"
#include "backends/support/piece_range.hpp"

namespace berth::detail::cu {
namespace {

/// The pages' own device comes first. PyTorch enables peer access as it needs it, which covers only memory
/// from `cudaMalloc`, and tells an allocator nothing. So pages are open to every peer from the start.
std::vector<PageAccess> users_of_pages_on(Device own) {
  std::vector<PageAccess> users{{.location_id = own}};
  for (int ordinal = 0, count = count_devices(); ordinal < count; ++ordinal) {
    const Device other = find_device(static_cast<std::uint64_t>(ordinal));
    if (other == own) continue;
    int is_peer = 1;  // Where the driver cannot say, granting the access will.
    driver().can_access_peer(&is_peer, other, own);
    if (is_peer != 0) users.push_back({.location_id = other});
  }
  return users;
}

PageProperties properties_of_pages_on(const Context& context) {
  return {.handle_types = context.has(can_export_pages) ? as_descriptor : 0,
          .location_id = context.device(),
          .is_rdma_capable = static_cast<unsigned char>(context.has(can_rdma_pages))};
}

class DeviceRange final : public PieceRange {
 public:
  DeviceRange(CudaBackend& backend, std::size_t bytes, std::size_t page)
      : PieceRange(backend, page),
        context_(backend.context()),
        properties_(properties_of_pages_on(*context_)),
        users_(users_of_pages_on(context_->device())),
        bytes_(bytes) {
    const Result result = Current(*context_)->reserve_addresses(&base_, bytes, page, 0, 0);
    if (result != success) base_ = 0;
    if (result != out_of_memory && result != invalid_value) check(result, "cuMemAddressReserve");
  }

  ~DeviceRange() override {
    const std::shared_ptr<Context> before = std::exchange(context_, base_ != 0 ? living(context_) : nullptr);
    if (context_ == nullptr) return;
    drop_all(context_ != before);
    clean_up(*context_, [&](const Current& cuda) { cuda->free_addresses(base_, bytes_); });
  }

  [[nodiscard]] void* base() const noexcept override { return reinterpret_cast<void*>(base_); }

  [[nodiscard]] int descriptor_of(Memory memory) const {
    if (properties_.handle_types != as_descriptor)
      throw Error(ErrorCode::unsupported, "this device cannot share pages: use the policy 'caching'");
    int descriptor = -1;
    check(Current(*context_)->export_page(&descriptor, memory, as_descriptor, 0),
          "cuMemExportToShareableHandle");
    return descriptor;
  }

  void import(std::size_t offset, std::size_t bytes, int descriptor) {
    Page page = 0;
    check(Current(*context_)->import_page(&page, reinterpret_cast<void*>(std::intptr_t{descriptor}),
                                          as_descriptor),
          "cuMemImportFromShareableHandle");
    if (!adopt(offset, bytes, page)) check(out_of_memory, "cuMemMap");
  }

 private:
  std::optional<Memory> create(std::size_t bytes) override {
    Page page = 0;
    if (!had_memory(Current(*context_)->create_page(&page, bytes, &properties_, 0), "cuMemCreate"))
      return std::nullopt;
    return page;
  }

  void release(Memory memory, std::size_t /*bytes*/) override {
    check(Current(*context_)->release_page(memory), "cuMemRelease");
  }

  bool attach(std::size_t offset, std::size_t bytes, Memory memory) override {
    return had_memory(Current(*context_)->map(base_ + offset, bytes, 0, memory, 0), "cuMemMap");
  }

  void detach(std::size_t offset, std::size_t bytes) override {
    check(Current(*context_)->unmap(base_ + offset, bytes), "cuMemUnmap");
  }

  /// The devices' page tables take memory too.
  bool grant_access(std::size_t offset, std::size_t bytes) override {
    const Current cuda(*context_);
    const auto grant = [&](std::span<const PageAccess> users) {
      return cuda->set_access(base_ + offset, bytes, users.data(), users.size());
    };
    Result result = grant(users_);
    if (is_refused_peer(result)) {
      // Without a switch, a device has eight peers at most.
      const auto is_refused = [&](const PageAccess& peer) { return is_refused_peer(grant({&peer, 1})); };
      users_.erase(std::remove_if(users_.begin() + 1, users_.end(), is_refused), users_.end());
      result = grant(users_);
    }
    return had_memory(result, "cuMemSetAccess");
  }

  [[nodiscard]] static bool is_refused_peer(Result result) noexcept {
    return result == too_many_peers || result == peer_access_unsupported || result == invalid_device;
  }

  std::shared_ptr<Context> context_;
  PageProperties properties_;
  std::vector<PageAccess> users_;
  std::size_t bytes_;
  Address base_ = 0;
};

}  // namespace

std::size_t least_page_of(const Context& context) {
  if (!context.has(can_map_pages)) return 0;
  const PageProperties properties = properties_of_pages_on(context);
  std::size_t bytes = 0;
  check(Current(context)->page_size(&bytes, &properties, least_granularity), "cuMemGetAllocationGranularity");
  return bytes;
}

std::unique_ptr<PagedRange> reserve_device_range(CudaBackend& backend, std::size_t bytes, std::size_t page) {
  auto range = std::make_unique<DeviceRange>(backend, bytes, page);
  return range->base() != nullptr ? std::move(range) : nullptr;
}

Pieces pieces_around(const PagedRange& range, std::size_t offset, std::size_t bytes) {
  const auto& own = static_cast<const DeviceRange&>(range);
  Pieces pieces{own.piece_at(offset).offset};
  while (pieces.offset + pieces.bytes < offset + bytes) {
    const PieceRange::MappedPiece next = own.piece_at(pieces.offset + pieces.bytes);
    pieces.bytes += next.bytes;
    pieces.version = std::max(pieces.version, next.number);
  }
  return pieces;
}

int export_piece(const PagedRange& range, std::size_t offset) {
  const auto& own = static_cast<const DeviceRange&>(range);
  return own.descriptor_of(own.piece_at(offset).memory);
}

void import_piece(PagedRange& range, std::size_t offset, std::size_t bytes, int descriptor) {
  static_cast<DeviceRange&>(range).import(offset, bytes, descriptor);
}

}  // namespace berth::detail::cu
