#include "backends/sim/sim.hpp"

#include <atomic>
#include <bit>

#include "backends/support/address_ranges.hpp"
#include "backends/support/piece_range.hpp"
#include "core/internal/driver_cost.hpp"

namespace berth::detail {
namespace {

/// Each backend has a window of its own, so that another's pointer is seen to be foreign. All lie above the
/// 57 bits that a process can map.
constexpr std::size_t window_bytes = 1ULL << 52U;
constexpr std::size_t first_window = 64;
constexpr std::size_t window_count = 1984;

std::uintptr_t next_window() {
  static std::atomic<std::size_t> windows_used{0};
  return (first_window + windows_used.fetch_add(1) % window_count) * window_bytes;
}

class SimBackend final : public Backend {
 public:
  SimBackend(std::size_t memory, std::size_t alignment, bool is_like_cuda)
      : Backend({.kind = "sim",
                 .features = {Feature::copy, Feature::remap},
                 .alignment = alignment,
                 .segment_alignment = 2_MiB,
                 .total_bytes = memory,
                 .holds_bytes = false,
                 .host_accessible = false,
                 .least_page = std::max<std::size_t>(4_KiB, alignment),
                 .has_costly_pages = is_like_cuda}),
        addresses_(next_window(), window_bytes),
        free_bytes_(memory) {}

  void* allocate(std::size_t bytes, std::size_t alignment) override {
    void* const segment = addresses_.take(bytes, alignment);
    if (segment == nullptr || take_memory(bytes)) return segment;
    addresses_.give_back(segment, bytes);
    return nullptr;
  }

  void deallocate(void* segment, std::size_t bytes, Stream stream) override {
    synchronize(stream);
    free_bytes_ += bytes;
    addresses_.give_back(segment, bytes);
  }

  std::unique_ptr<PagedRange> reserve(std::size_t bytes, std::size_t page) override {
    void* const base = addresses_.take(bytes, std::max<std::size_t>(page, 2_MiB));
    if (base == nullptr) return nullptr;
    Addresses addresses(base, [this, bytes](void* start) { addresses_.give_back(start, bytes); });
    if (traits().has_costly_pages) return std::make_unique<CudaRange>(*this, std::move(addresses), page);
    return std::make_unique<Range>(*this, std::move(addresses));
  }

  void synchronize(Stream /*stream*/) override { synchronize_device(); }
  void synchronize_device() override {
    if (traits().has_costly_pages) ++driver_cost_of_this_thread().host_waits;
  }

  void copy(Location /*to*/, Location /*from*/, std::size_t /*bytes*/, Stream /*stream*/) override {}
  void fill(Location /*to*/, std::byte /*value*/, std::size_t /*bytes*/, Stream /*stream*/) override {}
  void write(Location /*to*/, const void* /*from*/, std::size_t /*bytes*/, Stream /*stream*/) override {}
  void read(void* /*to*/, Location /*from*/, std::size_t /*bytes*/, Stream /*stream*/) override {
    throw Error(ErrorCode::unsupported, "backend 'sim' has no bytes to read");
  }

 private:
  using Addresses = std::shared_ptr<void>;  ///< Given back when it ends.

  class Range final : public PagedRange {
   public:
    Range(SimBackend& backend, Addresses addresses) noexcept
        : backend_(backend), addresses_(std::move(addresses)) {}

    [[nodiscard]] void* base() const noexcept override { return addresses_.get(); }
    bool map(std::size_t /*offset*/, std::size_t bytes) override { return backend_.take_memory(bytes); }
    void unmap(std::size_t /*offset*/, std::size_t bytes, Stream /*stream*/) override {
      backend_.free_bytes_ += bytes;
    }
    void remap(std::size_t /*offset*/, PagedRange& /*from*/, std::size_t /*from_offset*/,
               std::size_t /*bytes*/, Stream /*stream*/) override {}
    bool move(std::size_t /*offset*/, PagedRange& /*from*/, std::size_t /*from_offset*/,
              std::size_t /*bytes*/) override {
      return true;
    }

   private:
    SimBackend& backend_;
    Addresses addresses_;
  };

  class CudaRange final : public PieceRange {
   public:
    CudaRange(SimBackend& backend, Addresses addresses, std::size_t page) noexcept
        : PieceRange(backend, page), backend_(backend), addresses_(std::move(addresses)) {}
    ~CudaRange() override { drop_all(); }

    [[nodiscard]] void* base() const noexcept override { return addresses_.get(); }

   private:
    std::optional<Memory> create(std::size_t bytes) override {
      return backend_.take_memory(bytes) ? std::optional<Memory>(0) : std::nullopt;
    }
    void release(Memory /*memory*/, std::size_t bytes) override { backend_.free_bytes_ += bytes; }
    bool attach(std::size_t /*offset*/, std::size_t /*bytes*/, Memory /*memory*/) override { return true; }
    void detach(std::size_t /*offset*/, std::size_t /*bytes*/) override {}
    bool grant_access(std::size_t /*offset*/, std::size_t /*bytes*/) override { return true; }

    SimBackend& backend_;
    Addresses addresses_;
  };

  [[nodiscard]] bool take_memory(std::size_t bytes) noexcept {
    std::size_t free = free_bytes_;
    while (bytes <= free && !free_bytes_.compare_exchange_weak(free, free - bytes)) {
    }
    return bytes <= free;
  }

  AddressRanges addresses_;
  std::atomic<std::size_t> free_bytes_;
};

}  // namespace

BackendInfo sim_backend() {
  return {.name = "sim",
          .summary = "addresses with no bytes behind them, for replaying traces of any size",
          .options = {{.name = "memory",
                       .type = OptionType::size,
                       .help = "refuse to give more than this in all, as a device of that size would"},
                      {.name = "alignment",
                       .type = OptionType::size,
                       .default_value = "256",
                       .help = "the least alignment of any block"},
                      {.name = "like",
                       .type = OptionType::choice,
                       .help = "whose rules for pages and waits to follow (unset: those of the trace's "
                               "device, or else the host's)",
                       .choices = {"host", "cuda"}}},
          .make = [](const Options& options) {
            const std::size_t alignment = options.size("alignment");
            if (!std::has_single_bit(alignment) || alignment > 1_GiB)
              throw Error(ErrorCode::invalid_spec,
                          "option 'alignment' of 'sim': it must be a power of two up to 1 GiB");
            return std::make_shared<SimBackend>(options.has("memory") ? options.size("memory") : unlimited,
                                                alignment,
                                                options.has("like") && options.text("like") == "cuda");
          }};
}

}  // namespace berth::detail
