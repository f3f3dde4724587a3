#include "core/src/streams/block_uses.hpp"

#include <algorithm>
#include <set>
#include <utility>

namespace berth::detail {
namespace {

constexpr std::uint64_t settled_bit = ~Lanes::all;
/// A block that many short-lived streams use sheds its finished uses once it has this many.
constexpr std::size_t uses_before_pruning = 8;
/// A far use has no id here, and must not be taken for any stream that has one.
constexpr StreamId far_stream = ~StreamId{0};

/// A point on another device. A backend can hold back only its own streams, so the host waits in their place.
class FarFence final : public Fence {
 public:
  explicit FarFence(std::unique_ptr<Fence> fence) noexcept : fence_(std::move(fence)) {}

  bool is_reached() override {
    return unless_lost([&] { return fence_->is_reached(); });
  }
  void hold_back(Stream /*stream*/) override { wait(); }
  void wait() override {
    unless_lost([&] {
      fence_->wait();
      return true;
    });
  }

 private:
  /// A lost device does no more work, and its loss is not this one's.
  template <class Call>
  static bool unless_lost(Call call) {
    try {
      return call();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::device_lost) throw;
      return true;
    }
  }

  std::unique_ptr<Fence> fence_;
};

}  // namespace

void BlockUses::arrive_raw(Block& block, const KnownStream& stream) {
  arrive_raw(block, stream, prepare_arrival(stream));
}

std::unique_ptr<FencedUses> BlockUses::prepare_arrival(const KnownStream& stream) {
  if (!stream.is_unattached()) return nullptr;
  auto fenced = std::make_unique<FencedUses>();
  fenced->origin = stream.id;
  fenced->uses.push_back({.id = stream.id, .stream = stream.stream, .fence = nullptr, .raw = true});
  return fenced;
}

void BlockUses::arrive_raw(Block& block, const KnownStream& stream,
                           std::unique_ptr<FencedUses> prepared) noexcept {
  arrive_raw(block, stream.lane);
  block.streams().fenced = std::move(prepared);
}

void BlockUses::add_raw_use(Block& block, const KnownStream& stream) {
  if (stream.is_unattached()) {
    use_for(block, stream).raw = true;
  } else {
    block.streams().users.fetch_or(Lanes::bit(stream.lane), std::memory_order_relaxed);
  }
}

void BlockUses::add_far_use(Block& block, Backend& owner, Stream stream) {
  if (!block.has_streams()) return;
  if (block.fenced() == nullptr) block.streams().fenced = std::make_unique<FencedUses>();
  std::list<FencedUse>& uses = block.fenced()->uses;
  const auto is_same = [&](const FencedUse& use) { return use.far_owner == &owner && use.stream == stream; };
  if (std::none_of(uses.begin(), uses.end(), is_same))
    uses.push_back({.id = far_stream, .stream = stream, .fence = nullptr, .raw = true, .far_owner = &owner});
}

void BlockUses::end_raw_uses(Block& block) {
  if (block.fenced() == nullptr) return;
  FencedUses& fenced = *block.fenced();
  for (FencedUse& use : fenced.uses) {
    if (use.raw) use.fence = fence_on(use);
  }
  for (FencedUse& use : fenced.uses) {
    if (std::exchange(use.raw, false) && use.id == fenced.origin) fenced.arrival = use.fence;
  }
}

void BlockUses::end_raw_uses_or_wait(Block& block) {
  try {
    end_raw_uses(block);
  } catch (...) {
    wait_on_host(block);
    for (FencedUse& use : block.fenced()->uses) use.raw = false;
  }
}

bool BlockUses::try_add_pin(Block& block, const KnownStream& stream) noexcept {
  const std::uint64_t bit = Lanes::bit(stream.lane);
  const std::uint64_t users = block.streams().users.load(std::memory_order_acquire);
  if ((users & bit) != 0) return true;
  const bool is_ordered =
      (users & settled_bit) != 0 || block.origin.load(std::memory_order_relaxed) == stream.lane;
  if (stream.is_unattached() || !is_ordered) return false;
  block.streams().users.fetch_or(bit, std::memory_order_release);
  return true;
}

FencedUse* BlockUses::add_pin(Block& block, const KnownStream& stream) {
  const bool is_new = find_use(block, stream.id) == nullptr;
  if (is_new && !is_settled(block)) {
    if (const std::shared_ptr<Fence> fence = arrival(block)) hold_back(stream.stream, *fence);
  }
  if (!stream.is_unattached()) {
    block.streams().users.fetch_or(Lanes::bit(stream.lane), std::memory_order_release);
    return nullptr;
  }
  if (is_new && block.fenced() != nullptr && block.fenced()->uses.size() >= uses_before_pruning) {
    block.fenced()->uses.remove_if([&](const FencedUse& use) { return !use.is_open() && is_reached(use); });
  }
  FencedUse& use = use_for(block, stream);
  ++use.pins;
  return &use;
}

void BlockUses::end_pin(FencedUse& use) {
  --use.pins;
  try {
    use.fence = fence_on(use.stream);
  } catch (...) {
    use.fence = nullptr;
    device_.call_as_slow_work([&](Backend& backend) { backend.synchronize(use.stream); });
  }
}

void BlockUses::add_finished_use(Block& block, const KnownStream& stream) {
  if (!device_.traits().asynchronous) return;
  if (FencedUse* const use = add_pin(block, stream)) end_pin(*use);
}

bool BlockUses::is_settled(const Block& block) noexcept {
  return (block.streams().users.load(std::memory_order_acquire) & settled_bit) != 0;
}

void BlockUses::mark_settled(Block& block) noexcept {
  block.streams().users.fetch_or(settled_bit | Lanes::bit(default_lane), std::memory_order_release);
}

std::shared_ptr<Fence> BlockUses::arrival(const Block& block) {
  if (block.origin == runtime_lane) return nullptr;
  if (block.origin != no_lane) return fence_on(lanes_.at(block.origin).stream);
  const FencedUse* const origin = find_use(block, block.fenced()->origin);
  return origin != nullptr && origin->raw ? fence_on(origin->stream) : block.fenced()->arrival;
}

void BlockUses::wait_for_lanes(const KnownStream& waiter, std::uint64_t lanes) {
  Lanes::for_each(lanes & ~Lanes::bit(waiter.lane),
                  [&](Lane lane) { hold_back(waiter.stream, *fence_on(lanes_.at(lane).stream)); });
}

void BlockUses::wait_for_fenced_uses(const KnownStream& waiter, const Block& block) {
  if (block.fenced() == nullptr) return;
  for (const FencedUse& use : block.fenced()->uses) {
    if (use.id == waiter.id) continue;
    if (const std::shared_ptr<Fence> fence = use.is_open() ? fence_on(use) : use.fence)
      hold_back(waiter.stream, *fence);
  }
}

void BlockUses::wait_for_all_uses(const KnownStream& waiter, const Block& block) {
  wait_for_lanes(waiter, lanes_of(block));
  wait_for_fenced_uses(waiter, block);
}

KnownStream BlockUses::lasting_user(const Block& block) const noexcept {
  if (const std::uint64_t lanes = lanes_of(block); lanes != 0)
    return lanes_.at(static_cast<Lane>(std::countr_zero(lanes)));
  for (const FencedUse& use : block.fenced()->uses) {
    if (use.is_open() && use.far_owner == nullptr) return {use.stream, use.id, no_lane};
  }
  return {};
}

void BlockUses::wait_on_host(const Block& block) {
  device_.call_as_slow_work([&](Backend& backend) {
    Lanes::for_each(lanes_of(block), [&](Lane lane) { backend.synchronize(lanes_.at(lane).stream); });
    if (block.fenced() == nullptr) return;
    for (const FencedUse& use : block.fenced()->uses) {
      if (use.raw) (use.far_owner != nullptr ? *use.far_owner : backend).synchronize(use.stream);
      if (use.fence != nullptr) use.fence->wait();
    }
  });
}

std::vector<std::shared_ptr<Fence>> BlockUses::fences_after(std::span<Block* const> blocks) {
  std::vector<std::shared_ptr<Fence>> fences;
  std::uint64_t lanes = 0;
  std::set<std::pair<const Backend*, const void*>> fenced_streams;
  for (const Block* const block : blocks) {
    lanes |= lanes_of(*block);
    if (block->fenced() == nullptr) continue;
    for (const FencedUse& use : block->fenced()->uses) {
      if (use.fence != nullptr) fences.push_back(use.fence);
      if (use.is_open() && fenced_streams.emplace(use.far_owner, use.stream.native()).second)
        fences.push_back(fence_on(use));
    }
  }
  Lanes::for_each(lanes, [&](Lane lane) { fences.push_back(fence_on(lanes_.at(lane).stream)); });
  return fences;
}

bool BlockUses::fences_are_reached(const Block& block) {
  return block.fenced() == nullptr || std::all_of(block.fenced()->uses.begin(), block.fenced()->uses.end(),
                                                  [&](const FencedUse& use) { return is_reached(use); });
}

void BlockUses::fence_lane(Block& block, Lane lane, const std::shared_ptr<Fence>& fence) {
  use_for(block, lanes_.at(lane)).fence = fence;
  block.streams().users.fetch_and(~Lanes::bit(lane), std::memory_order_relaxed);
}

void BlockUses::fence_all_uses(Block& block) {
  end_raw_uses(block);
  Lanes::for_each(lanes_of(block),
                  [&](Lane lane) { fence_lane(block, lane, fence_on(lanes_.at(lane).stream)); });
}

void BlockUses::forget(Block& block, const KnownStream& stream) noexcept {
  bool arrived_there =
      block.origin == no_lane ? block.fenced()->origin == stream.id : block.origin == stream.lane;
  // The stream's use stood for the arrival, if it was the only one. The host has now waited for both.
  block.streams().users.fetch_and(~Lanes::bit(stream.lane), std::memory_order_relaxed);
  if (block.fenced() != nullptr) {
    // By its handle, which a raw use keeps valid: the backend may have given the stream a new id since.
    for (FencedUse& use : block.fenced()->uses) {
      if (use.stream != stream.stream || use.far_owner != nullptr || !std::exchange(use.raw, false)) continue;
      arrived_there |= block.origin == no_lane && block.fenced()->origin == use.id;
    }
  }
  if (!arrived_there) return;
  block.origin = default_lane;
  const bool is_raw = block.is_unbound();
  block.streams().users.fetch_or(settled_bit | (is_raw ? Lanes::bit(default_lane) : 0),
                                 std::memory_order_release);
}

std::shared_ptr<Fence> BlockUses::fence_on(Stream stream) {
  return device_.call_as_slow_work([&](Backend& backend) { return backend.record(stream); });
}

std::shared_ptr<Fence> BlockUses::fence_on(const FencedUse& use) {
  if (use.far_owner == nullptr) return fence_on(use.stream);
  // Not through `Device::call`, which would take that device's loss for this one's.
  const SlowWork slow(lock_);
  return std::make_shared<FarFence>(use.far_owner->record(use.stream));
}

void BlockUses::hold_back(Stream waiter, Fence& fence) {
  device_.call_as_slow_work([&](Backend& /*backend*/) { fence.hold_back(waiter); });
}

FencedUse* BlockUses::find_use(const Block& block, StreamId stream) noexcept {
  if (block.fenced() == nullptr) return nullptr;
  std::list<FencedUse>& uses = block.fenced()->uses;
  const auto found =
      std::find_if(uses.begin(), uses.end(), [&](const FencedUse& use) { return use.id == stream; });
  return found != uses.end() ? &*found : nullptr;
}

FencedUse& BlockUses::use_for(Block& block, const KnownStream& stream) {
  if (FencedUse* const use = find_use(block, stream.id)) return *use;
  if (block.fenced() == nullptr) block.streams().fenced = std::make_unique<FencedUses>();
  return block.fenced()->uses.emplace_back(
      FencedUse{.id = stream.id, .stream = stream.stream, .fence = nullptr});
}

bool BlockUses::is_reached(const FencedUse& use) {
  return use.fence == nullptr ||
         device_.call_as_slow_work([&](Backend& /*backend*/) { return use.fence->is_reached(); });
}

}  // namespace berth::detail
