#include "core/src/streams/stream_order.hpp"

#include <bit>

namespace berth::detail {
namespace {

constexpr StreamId several_streams = ~StreamId{0};
/// Two lanes that take turns must not pass that role back and forth: each pass costs the other a fence.
constexpr unsigned frees_to_become_main = 64;

}  // namespace

std::optional<KnownStream> StreamOrder::resolve_unless_captured(Stream stream) const try {
  return resolve(stream);
} catch (const Error& error) {
  if (error.code() != ErrorCode::capture_unsupported) throw;
  return std::nullopt;
}

bool StreamOrder::is_captured(const KnownStream& stream) try {
  if (stream.lane != default_lane) require_open(stream);
  return false;
} catch (const Error& error) {
  if (error.code() != ErrorCode::capture_unsupported) throw;
  return true;
}

void StreamOrder::require_open(const KnownStream& stream) {
  if (is_asynchronous_ && !stream.is_unattached())
    device_.call_as_slow_work([&](Backend& backend) { return backend.resolve(stream.stream); });
}

void StreamOrder::attach(Stream stream) {
  const KnownStream known = resolve(stream);
  const Lock lock(lock_);
  if (known.is_unattached()) lanes_.attach(known);
}

void StreamOrder::detach(Stream stream) {
  const KnownStream known = resolve(stream);
  if (known.lane == default_lane) return;
  // The long wait is unlocked. The second is for what the allocator has enqueued meanwhile.
  device_.call([&](Backend& backend) { backend.synchronize(known.stream); });
  const Lock lock(lock_);
  forget(known);
}

void StreamOrder::forget(const KnownStream& stream) {
  segments_.returns().wait_until_sent();  // What is on its way back may name the stream.
  device_.call_as_slow_work([&](Backend& backend) { backend.synchronize(stream.stream); });
  blocks_.for_each([&](Block& block) {
    if (block.occupies_its_place()) BlockUses::forget(block, stream);
  });
  if (stream.is_unattached()) return;
  if (main_lane_ == stream.lane) {
    seen_.fill(epoch_);  // The host has waited for all that the main lane stood for.
    set_main_lane(default_lane);
    main_alone_ = unclaimed;
  }
  seen_[stream.lane] = 0;
  lanes_.detach(stream.lane);
}

Block* StreamOrder::take_held(const Pool& pool, const KnownStream& stream, const Request& request) noexcept {
  // Only its own size will do: what a smaller block left unused could not be won back under pressure.
  const auto found = held_.find({pool.id(), stream.id, request.size});
  if (found == held_.end() || !pool.traits().allows_reuse) return nullptr;
  Block* const block = found->second;
  if (block->alignment() < request.alignment || block->placement.size < request.size) return nullptr;
  held_.erase(found);
  block->take();
  block->set_alignment(request.alignment);
  return block;
}

void StreamOrder::wait_for_free_space(const KnownStream& stream) {
  if (stream.lane == main_lane_) return;
  if (stream.is_unattached() && unattached_seen_.first != stream.id) unattached_seen_ = {stream.id, 0};
  std::uint64_t& seen = stream.is_unattached() ? unattached_seen_.second : seen_[stream.lane];
  if (seen == epoch_) return;
  if (main_fence_epoch_ != epoch_) {
    main_fence_ = uses_.fence_on(lanes_.at(main_lane_).stream);
    main_fence_epoch_ = epoch_;
  }
  uses_.hold_back(stream.stream, *main_fence_);
  seen = epoch_;
}

void StreamOrder::add_to_free_space(const KnownStream& stream) noexcept try {
  ++epoch_;
  if (stream.lane == main_lane_ || !device_.is_usable()) return;
  try {
    uses_.hold_back(main_stream_, *uses_.fence_on(stream.stream));
  } catch (...) {
    device_.call_as_slow_work([&](Backend& backend) { backend.synchronize(stream.stream); });
  }
} catch (...) {
  device_.mark_lost();
}

void StreamOrder::retire_slowly(Block& block) {
  if (segments_.has_driver_pool()) return return_to_driver(block);
  const std::uint64_t lanes = BlockUses::lanes_of(block);
  const bool has_one_lane = lanes != 0 && (lanes & (lanes - 1)) == 0 && block.fenced() == nullptr;
  if (has_one_lane && frees_on_main_lane(static_cast<Lane>(std::countr_zero(lanes)))) {
    ++epoch_;
  } else if (try_hold(block)) {
    return;
  }
  block.drop_fenced();
  pools_.of(block).give_back(block);
}

void StreamOrder::return_to_driver(Block& block) {
  block.hold();
  const KnownStream last = uses_.lasting_user(block);
  try {
    uses_.wait_for_all_uses(last, block);
  } catch (...) {
    uses_.wait_on_host(block);
  }
  block.drop_fenced();
  segments_.set_stream(last.stream);
  ++returns_to_driver_;
  pools_.of(block).release(block);
}

bool StreamOrder::try_hold(Block& block) {
  block.hold();
  try {
    uses_.end_raw_uses(block);
    held_.emplace(
        std::tuple(block.pool(), sole_user(block), align_up(block.size, blocks_.default_alignment())),
        &block);
    return true;
  } catch (...) {
    // With no event or no heap to be had, the block can still be made safe. If that fails too it stays
    // held for good, which loses its room but harms no one.
    uses_.wait_on_host(block);
    return false;
  }
}

bool StreamOrder::frees_on_main_lane(Lane lane) noexcept {
  rival_frees_ = lane == std::exchange(rival_, lane) ? rival_frees_ + 1 : 1;
  const bool deserves_it = main_alone_ == unclaimed || rival_frees_ >= frees_to_become_main;
  if (lane != main_lane_ && deserves_it && seen_[lane] == epoch_) {
    seen_[main_lane_] = epoch_;
    set_main_lane(lane);
  }
  if (lane == main_lane_) main_alone_ = Lanes::bit(lane);
  return lane == main_lane_;
}

StreamId StreamOrder::sole_user(const Block& block) const noexcept {
  std::optional<StreamId> user;
  const auto note = [&](StreamId stream) { user = !user || *user == stream ? stream : several_streams; };
  Lanes::for_each(BlockUses::lanes_of(block), [&](Lane lane) { note(lanes_.at(lane).id); });
  if (block.fenced() != nullptr) {
    for (const FencedUse& use : block.fenced()->uses) note(use.id);
  }
  return user.value_or(several_streams);
}

bool StreamOrder::collect() {
  const std::size_t before = held_.size();
  std::array<std::shared_ptr<Fence>, Lanes::count> fences;  // One event serves all of a lane's blocks.
  for (auto held = held_.begin(); held != held_.end();) {
    Block& block = *held->second;
    // Free space need only be safe in the order of the main lane, so its own work is not waited for.
    const bool is_used_on_main_lane = (BlockUses::lanes_of(block) & Lanes::bit(main_lane_)) != 0;
    Lanes::for_each(BlockUses::lanes_of(block) & ~Lanes::bit(main_lane_), [&](Lane lane) {
      if (fences[lane] == nullptr) fences[lane] = uses_.fence_on(lanes_.at(lane).stream);
      uses_.fence_lane(block, lane, fences[lane]);
    });
    const bool is_done = uses_.fences_are_reached(block);
    if (is_done && is_used_on_main_lane) ++epoch_;
    held = is_done ? release(held) : std::next(held);
  }
  return held_.size() != before;
}

bool StreamOrder::take_all() {
  if (held_.empty()) return false;
  const KnownStream main = lanes_.at(main_lane_);
  std::uint64_t lanes = 0;
  for (const auto& [key, block] : held_) {
    lanes |= BlockUses::lanes_of(*block);
    uses_.wait_for_fenced_uses(main, *block);
  }
  uses_.wait_for_lanes(main, lanes);
  ++epoch_;
  while (!held_.empty()) release(held_.begin());
  return true;
}

void StreamOrder::set_main_lane(Lane lane) noexcept {
  main_lane_ = lane;
  main_stream_ = lanes_.at(lane).stream;
  main_id_ = lanes_.at(lane).id;
  segments_.set_stream(main_stream_);
}

StreamOrder::Held::iterator StreamOrder::release(Held::iterator held) {
  Block& block = *held->second;
  const auto next = held_.erase(held);
  block.drop_fenced();
  pools_.of(block).release(block);
  return next;
}

}  // namespace berth::detail
