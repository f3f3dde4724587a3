#include "backends/tiers/chunks.hpp"
#include "backends/tiers/host_pieces.hpp"
#include "backends/tiers/tiers.hpp"

namespace berth::detail {
namespace {

/// Each enqueued transfer waits for the one before it, on whatever stream. So a load follows its store, and a
/// run may be taken again as soon as it is given back.
class BackendTier final : public LimitedTier {
 public:
  BackendTier(std::string name, std::size_t limit, std::shared_ptr<Backend> memory, const Backend& device)
      : LimitedTier(std::move(name), limit),
        is_enqueued_(device.traits().asynchronous && device.reach(*memory).copies),
        chunks_(std::move(memory), *this) {}

  ~BackendTier() override {
    try {
      if (last_transfer_ != nullptr) last_transfer_->wait();
    } catch (...) {
      // The device is lost, and its work with it.
    }
  }

  std::unique_ptr<TierCopy> store(const DeviceBytes& from) override {
    auto copy = std::make_unique<Copy>(*this, align_up(from.size, Extents::grain));
    transfer(from, copy->lease, Way::out);
    return copy;
  }

  [[nodiscard]] bool stores_at_once() const noexcept override { return is_enqueued_; }

  void trim() override {
    if (last_transfer_ != nullptr) last_transfer_->wait();
    chunks_.trim();
  }

 private:
  enum class Way { out, in };

  struct Copy final : TierCopy {
    Copy(BackendTier& owner, std::size_t bytes)
        : tier(owner), share(owner, bytes), lease(owner.chunks_.take(bytes)) {}
    void load(const DeviceBytes& to) override { tier.transfer(to, lease, Way::in); }
    [[nodiscard]] bool loads_at_once() const noexcept override { return tier.is_enqueued_; }
    [[nodiscard]] bool loads_side_by_side(const Backend& device) const noexcept override {
      return is_ordinary_memory(device) && is_ordinary_memory(tier.chunks_.backend());
    }

    BackendTier& tier;
    Share share;
    Extents::Lease lease;
  };

  void transfer(const DeviceBytes& block, const Extents::Lease& lease, Way way) {
    if (is_enqueued_) return enqueue(block, lease, way);
    lease.for_each(block.size, [&](std::uint64_t start, std::size_t offset, std::size_t bytes) {
      copy_and_wait({block.device, block.start + offset, bytes, block.stream}, start, way);
    });
  }

  void enqueue(const DeviceBytes& block, const Extents::Lease& lease, Way way) {
    Backend& device = block.device;
    const Backend& memory = chunks_.backend();
    if (last_transfer_ != nullptr) last_transfer_->hold_back(block.stream);
    try {
      lease.for_each(block.size, [&](std::uint64_t start, std::size_t offset, std::size_t bytes) {
        const Location here = chunks_.locate(start);
        const Location there = block.start + offset;
        way == Way::out ? device.copy_between(memory, here, device, there, bytes, block.stream)
                        : device.copy_between(device, there, memory, here, bytes, block.stream);
      });
      last_transfer_ = device.record(block.stream);
    } catch (...) {
      wait_for_unfenced_work(block);
      throw;
    }
  }

  static void wait_for_unfenced_work(const DeviceBytes& block) {
    try {
      block.device.synchronize(block.stream);
    } catch (const std::exception& error) {
      throw Error(
          ErrorCode::device_lost,
          std::string("a copy to or from a tier can be neither fenced nor waited for: ") + error.what());
    }
  }

  void copy_and_wait(const DeviceBytes& run, std::uint64_t start, Way way) {
    Backend& memory = chunks_.backend();
    if (is_ordinary_memory(memory)) {
      std::byte* const address = chunks_.address_of(start);
      return way == Way::out ? run.device.read(address, run.start, run.size, run.stream)
                             : run.device.write(run.start, address, run.size, run.stream);
    }
    const Location here = chunks_.locate(start);
    if (way == Way::out) {
      pieces_.read(run, [&](std::size_t offset, std::span<std::byte> piece) {
        memory.write(here + offset, piece.data(), piece.size(), {});
      });
    } else {
      pieces_.write(run, [&](std::size_t offset, std::span<std::byte> piece) {
        memory.read(piece.data(), here + offset, piece.size(), {});
      });
    }
  }

  bool is_enqueued_;
  Chunks chunks_;
  HostPieces pieces_;
  std::unique_ptr<Fence> last_transfer_;
};

}  // namespace

std::shared_ptr<Tier> make_backend_tier(std::string name, std::size_t limit, std::shared_ptr<Backend> memory,
                                        const Backend& device) {
  return std::make_shared<BackendTier>(std::move(name), limit, std::move(memory), device);
}

}  // namespace berth::detail
