#include "core/src/streams/block_uses.hpp"

#include <algorithm>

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
  if (!stream.is_foreign()) return arrive_raw(block, stream.lane);
  auto foreign = std::make_unique<ForeignUses>();
  foreign->origin = stream.id;
  foreign->uses.push_back({.id = stream.id, .stream = stream.stream, .fence = nullptr, .raw = true});
  arrive(block, no_lane);
  block.foreign = std::move(foreign);
}

void BlockUses::add_raw_use(Block& block, const KnownStream& stream) {
  if (stream.is_foreign()) {
    use_for(block, stream).raw = true;
  } else {
    block.users.fetch_or(Lanes::bit(stream.lane), std::memory_order_relaxed);
  }
}

void BlockUses::add_far_use(Block& block, Backend& owner, Stream stream) {
  if (block.foreign == nullptr) block.foreign = std::make_unique<ForeignUses>();
  std::list<ForeignUse>& uses = block.foreign->uses;
  const auto is_same = [&](const ForeignUse& use) { return use.far_owner == &owner && use.stream == stream; };
  if (std::none_of(uses.begin(), uses.end(), is_same))
    uses.push_back({.id = far_stream, .stream = stream, .fence = nullptr, .raw = true, .far_owner = &owner});
}

void BlockUses::end_raw_uses(Block& block) {
  if (block.foreign == nullptr) return;
  ForeignUses& foreign = *block.foreign;
  for (ForeignUse& use : foreign.uses) {
    if (use.raw) use.fence = record(use);
  }
  for (ForeignUse& use : foreign.uses) {
    if (std::exchange(use.raw, false) && use.id == foreign.origin) foreign.arrival = use.fence;
  }
}

bool BlockUses::try_add_pin(Block& block, const KnownStream& stream) noexcept {
  const std::uint64_t bit = Lanes::bit(stream.lane);
  const std::uint64_t users = block.users.load(std::memory_order_acquire);
  if ((users & bit) != 0) return true;
  const bool is_ordered =
      (users & settled_bit) != 0 || block.origin.load(std::memory_order_relaxed) == stream.lane;
  if (stream.is_foreign() || !is_ordered) return false;
  block.users.fetch_or(bit, std::memory_order_release);
  return true;
}

ForeignUse* BlockUses::add_pin(Block& block, const KnownStream& stream) {
  const bool is_new = find_use(block, stream.id) == nullptr;
  if (is_new && !is_settled(block)) {
    if (const std::shared_ptr<Fence> fence = arrival(block)) hold_back(stream.stream, *fence);
  }
  if (!stream.is_foreign()) {
    block.users.fetch_or(Lanes::bit(stream.lane), std::memory_order_release);
    return nullptr;
  }
  if (is_new && block.foreign != nullptr && block.foreign->uses.size() >= uses_before_pruning) {
    block.foreign->uses.remove_if([&](const ForeignUse& use) { return !use.is_open() && is_reached(use); });
  }
  ForeignUse& use = use_for(block, stream);
  ++use.pins;
  return &use;
}

void BlockUses::end_pin(ForeignUse& use) {
  --use.pins;
  try {
    use.fence = record(use.stream);
  } catch (...) {
    use.fence = nullptr;
    device_.call([&](Backend& backend) { backend.synchronize(use.stream); });
  }
}

bool BlockUses::is_settled(const Block& block) noexcept {
  return (block.users.load(std::memory_order_acquire) & settled_bit) != 0;
}

void BlockUses::mark_settled(Block& block) noexcept {
  block.users.fetch_or(settled_bit | Lanes::bit(default_lane), std::memory_order_release);
}

std::shared_ptr<Fence> BlockUses::arrival(const Block& block) {
  if (block.is_in_stream_pool()) return nullptr;  // The runtime orders its own blocks.
  if (block.origin != no_lane) return record(lanes_.at(block.origin).stream);
  const ForeignUse* const origin = find_use(block, block.foreign->origin);
  return origin != nullptr && origin->raw ? record(origin->stream) : block.foreign->arrival;
}

void BlockUses::wait_for_lanes(const KnownStream& waiter, std::uint64_t lanes) {
  Lanes::for_each(lanes & ~Lanes::bit(waiter.lane),
                  [&](Lane lane) { hold_back(waiter.stream, *record(lanes_.at(lane).stream)); });
}

void BlockUses::wait_for_foreign_uses(const KnownStream& waiter, const Block& block) {
  if (block.foreign == nullptr) return;
  for (const ForeignUse& use : block.foreign->uses) {
    if (use.id == waiter.id) continue;
    if (const std::shared_ptr<Fence> fence = use.is_open() ? record(use) : use.fence)
      hold_back(waiter.stream, *fence);
  }
}

void BlockUses::wait_for_all_uses(const KnownStream& waiter, const Block& block) {
  wait_for_lanes(waiter, lanes_of(block));
  wait_for_foreign_uses(waiter, block);
}

KnownStream BlockUses::lasting_user(const Block& block) const noexcept {
  if (const std::uint64_t lanes = lanes_of(block); lanes != 0)
    return lanes_.at(static_cast<Lane>(std::countr_zero(lanes)));
  for (const ForeignUse& use : block.foreign->uses) {
    if (use.is_open() && use.far_owner == nullptr) return {use.stream, use.id, no_lane};
  }
  return {};
}

void BlockUses::wait_on_host(const Block& block) {
  device_.call([&](Backend& backend) {
    Lanes::for_each(lanes_of(block), [&](Lane lane) { backend.synchronize(lanes_.at(lane).stream); });
    if (block.foreign == nullptr) return;
    for (const ForeignUse& use : block.foreign->uses) {
      if (use.raw) (use.far_owner != nullptr ? *use.far_owner : backend).synchronize(use.stream);
      if (use.fence != nullptr) use.fence->wait();
    }
  });
}

bool BlockUses::fences_are_reached(const Block& block) {
  return block.foreign == nullptr || std::all_of(block.foreign->uses.begin(), block.foreign->uses.end(),
                                                 [&](const ForeignUse& use) { return is_reached(use); });
}

void BlockUses::fence_lane(Block& block, Lane lane, const std::shared_ptr<Fence>& fence) {
  use_for(block, lanes_.at(lane)).fence = fence;
  block.users.fetch_and(~Lanes::bit(lane), std::memory_order_relaxed);
}

void BlockUses::fence_all_uses(Block& block) {
  end_raw_uses(block);
  Lanes::for_each(lanes_of(block),
                  [&](Lane lane) { fence_lane(block, lane, record(lanes_.at(lane).stream)); });
}

void BlockUses::forget(Block& block, const KnownStream& stream) noexcept {
  bool arrived_there =
      block.origin == no_lane ? block.foreign->origin == stream.id : block.origin == stream.lane;
  // The stream's use stood for the arrival, if it was the only one. The host has now waited for both.
  block.users.fetch_and(~Lanes::bit(stream.lane), std::memory_order_relaxed);
  if (block.foreign != nullptr) {
    // By its handle, which a raw use keeps valid: the backend may have given the stream a new id since.
    for (ForeignUse& use : block.foreign->uses) {
      if (use.stream != stream.stream || use.far_owner != nullptr || !std::exchange(use.raw, false)) continue;
      arrived_there |= block.origin == no_lane && block.foreign->origin == use.id;
    }
  }
  if (!arrived_there) return;
  block.origin = default_lane;
  const bool is_raw = block.kind == Block::Kind::raw;
  block.users.fetch_or(settled_bit | (is_raw ? Lanes::bit(default_lane) : 0), std::memory_order_release);
}

std::shared_ptr<Fence> BlockUses::record(Stream stream) {
  return device_.call([&](Backend& backend) { return backend.record(stream); });
}

std::shared_ptr<Fence> BlockUses::record(const ForeignUse& use) {
  if (use.far_owner == nullptr) return record(use.stream);
  return std::make_shared<FarFence>(use.far_owner->record(use.stream));
}

void BlockUses::hold_back(Stream waiter, Fence& fence) {
  device_.call([&](Backend& /*backend*/) { fence.hold_back(waiter); });
}

ForeignUse* BlockUses::find_use(const Block& block, StreamId stream) noexcept {
  if (block.foreign == nullptr) return nullptr;
  std::list<ForeignUse>& uses = block.foreign->uses;
  const auto found =
      std::find_if(uses.begin(), uses.end(), [&](const ForeignUse& use) { return use.id == stream; });
  return found != uses.end() ? &*found : nullptr;
}

ForeignUse& BlockUses::use_for(Block& block, const KnownStream& stream) {
  if (ForeignUse* const use = find_use(block, stream.id)) return *use;
  if (block.foreign == nullptr) block.foreign = std::make_unique<ForeignUses>();
  return block.foreign->uses.emplace_back(
      ForeignUse{.id = stream.id, .stream = stream.stream, .fence = nullptr});
}

bool BlockUses::is_reached(const ForeignUse& use) {
  return use.fence == nullptr || device_.call([&](Backend& /*backend*/) { return use.fence->is_reached(); });
}

}  // namespace berth::detail
