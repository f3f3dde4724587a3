#include "core/src/streams/stream_order.hpp"

#include <bit>

namespace berth::detail {
namespace {

constexpr StreamId several_streams = ~StreamId{0};
/// Two lanes that take turns must not pass home back and forth: each pass costs the other a fence.
constexpr unsigned frees_to_become_home = 64;

}  // namespace

void StreamOrder::detach(const KnownStream& stream) {
  device_.call([&](Backend& backend) { backend.synchronize(stream.stream); });
  heap_.records()->for_each([&](Block& block) {
    if (block.is_live() || block.kind == Block::Kind::pending) BlockUses::forget(block, stream);
  });
  if (stream.is_foreign()) return;
  if (home_ == stream.lane) {
    seen_.fill(epoch_);  // The host has waited for all that home stood for.
    set_home(default_lane);
    home_alone_ = unclaimed;
  }
  seen_[stream.lane] = 0;
  lanes_.detach(stream.lane);
}

Block* StreamOrder::take_held(const KnownStream& stream, const Request& request) noexcept {
  // Only its own size will do: what a smaller block left unused could not be won back under pressure.
  const auto found = held_.find({stream.id, request.size});
  if (found == held_.end() || !heap_.allows_reuse()) return nullptr;
  Block* const block = found->second;
  if (block->alignment() < request.alignment || block->placement.size < request.size) return nullptr;
  held_.erase(found);
  block->set_alignment(request.alignment);
  return block;
}

void StreamOrder::wait_for_free_space(const KnownStream& stream) {
  if (stream.lane == home_) return;
  if (stream.is_foreign() && foreign_seen_.first != stream.id) foreign_seen_ = {stream.id, 0};
  std::uint64_t& seen = stream.is_foreign() ? foreign_seen_.second : seen_[stream.lane];
  if (seen == epoch_) return;
  if (home_fence_epoch_ != epoch_) {
    home_fence_ = uses_.record(lanes_.at(home_).stream);
    home_fence_epoch_ = epoch_;
  }
  uses_.hold_back(stream.stream, *home_fence_);
  seen = epoch_;
}

void StreamOrder::add_to_free_space(const KnownStream& stream) {
  ++epoch_;
  if (stream.lane == home_) return;
  try {
    uses_.hold_back(lanes_.at(home_).stream, *uses_.record(stream.stream));
  } catch (...) {
    device_.call([&](Backend& backend) { backend.synchronize(stream.stream); });
  }
}

void StreamOrder::retire_slowly(Block& block) {
  if (segments_.is_pooled()) return return_to_pool(block);
  const std::uint64_t lanes = BlockUses::lanes_of(block);
  const bool has_one_lane = lanes != 0 && (lanes & (lanes - 1)) == 0 && block.foreign == nullptr;
  if (has_one_lane && frees_at_home(static_cast<Lane>(std::countr_zero(lanes)))) {
    ++epoch_;
  } else if (try_hold(block)) {
    return;
  }
  block.foreign.reset();
  heap_.give_back(block);
}

void StreamOrder::return_to_pool(Block& block) {
  block.kind = Block::Kind::pending;
  const KnownStream last = uses_.lasting_user(block);
  try {
    uses_.wait_for_all_uses(last, block);
  } catch (...) {
    uses_.wait_on_host(block);
  }
  block.foreign.reset();
  segments_.set_stream(last.stream);
  ++returns_to_pool_;
  heap_.release(block);
}

bool StreamOrder::try_hold(Block& block) {
  block.kind = Block::Kind::pending;
  try {
    uses_.end_raw_uses(block);
    held_.emplace(std::pair(sole_user(block), align_up(block.size, heap_.default_alignment())), &block);
    return true;
  } catch (...) {
    // With no event or no heap to be had, the block can still be made safe. If that fails too it stays
    // pending for good, which loses its room but harms no one.
    uses_.wait_on_host(block);
    return false;
  }
}

bool StreamOrder::frees_at_home(Lane lane) noexcept {
  rival_frees_ = lane == std::exchange(rival_, lane) ? rival_frees_ + 1 : 1;
  const bool deserves_it = home_alone_ == unclaimed || rival_frees_ >= frees_to_become_home;
  if (lane != home_ && deserves_it && seen_[lane] == epoch_) {
    seen_[home_] = epoch_;
    set_home(lane);
  }
  if (lane == home_) home_alone_ = Lanes::bit(lane);
  return lane == home_;
}

StreamId StreamOrder::sole_user(const Block& block) const noexcept {
  std::optional<StreamId> user;
  const auto note = [&](StreamId stream) { user = !user || *user == stream ? stream : several_streams; };
  Lanes::for_each(BlockUses::lanes_of(block), [&](Lane lane) { note(lanes_.at(lane).id); });
  if (block.foreign != nullptr) {
    for (const ForeignUse& use : block.foreign->uses) note(use.id);
  }
  return user.value_or(several_streams);
}

bool StreamOrder::collect() {
  const std::size_t before = held_.size();
  std::array<std::shared_ptr<Fence>, Lanes::count> fences;  // One event serves all of a lane's blocks.
  for (auto held = held_.begin(); held != held_.end();) {
    Block& block = *held->second;
    // Free space need only be safe in the order of home, so home's own work is not waited for.
    const bool is_used_at_home = (BlockUses::lanes_of(block) & Lanes::bit(home_)) != 0;
    Lanes::for_each(BlockUses::lanes_of(block) & ~Lanes::bit(home_), [&](Lane lane) {
      if (fences[lane] == nullptr) fences[lane] = uses_.record(lanes_.at(lane).stream);
      uses_.fence_lane(block, lane, fences[lane]);
    });
    const bool is_done = uses_.fences_are_reached(block);
    if (is_done && is_used_at_home) ++epoch_;
    held = is_done ? release(held) : std::next(held);
  }
  return held_.size() != before;
}

bool StreamOrder::take_all() {
  if (held_.empty()) return false;
  const KnownStream home = lanes_.at(home_);
  std::uint64_t lanes = 0;
  for (const auto& [key, block] : held_) {
    lanes |= BlockUses::lanes_of(*block);
    uses_.wait_for_foreign_uses(home, *block);
  }
  uses_.wait_for_lanes(home, lanes);
  ++epoch_;
  while (!held_.empty()) release(held_.begin());
  return true;
}

void StreamOrder::set_home(Lane lane) noexcept {
  home_ = lane;
  home_stream_ = lanes_.at(lane).stream;
  home_id_ = lanes_.at(lane).id;
  segments_.set_stream(home_stream_);
}

StreamOrder::Held::iterator StreamOrder::release(Held::iterator held) {
  Block& block = *held->second;
  const auto next = held_.erase(held);
  block.foreign.reset();
  heap_.release(block);
  return next;
}

}  // namespace berth::detail
