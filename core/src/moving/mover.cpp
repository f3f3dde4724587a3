#include "core/src/moving/mover.hpp"

namespace berth::detail {

void Mover::copy_with(Way way, std::span<const Claim> claims, const KnownStream& stream,
                      const std::function<void()>& enqueue) {
  assert(way == Way::within || claims.size() == 1);
  Block& first = claims.front().block();
  try {
    if (way != Way::out && way != Way::ahead) order_.wait_for_free_space(stream);
    way == Way::in ? watchers_.checker().admit(first, first.size, stream.stream)
                   : wait_for_users(claims, stream);
    {
      const Unlocked unlocked(lock_);
      enqueue();
    }
    if (way == Way::out) watchers_.checker().finish(stream.stream);
    if (way == Way::ahead) return order_.uses().add_finished_use(first, stream);
    if (way == Way::in) return note_arrival(first, stream);
  } catch (...) {
    order_.add_to_free_space(stream);  // It may have written a part of the destinations.
    way == Way::in ? undo_return(first) : device_.require_usable();
    throw;
  }
  order_.add_to_free_space(stream);  // It reads the sources.
}

void Mover::wait_for_users(std::span<const Claim> claims, const KnownStream& stream) {
  if (!order_.is_asynchronous()) return;
  std::uint64_t lanes = 0;
  for (const Claim& claim : claims) {
    lanes |= BlockUses::lanes_of(claim.block());
    order_.uses().wait_for_fenced_uses(stream, claim.block());
  }
  order_.uses().wait_for_lanes(stream, lanes);
}

void Mover::commit_move(const Claim& claim, const Placement& to, void* address,
                        const KnownStream& stream) noexcept {
  Block& block = claim.block();
  void* const old_address = block.address;
  blocks_.relocate(block, to, address);
  blocks_.ledger().moved_bytes += block.size;
  watchers_.observers().note_move(block, old_address, stream.stream);
  // An unattached stream may be gone by the next pin, but the main lane has been made to wait for it.
  BlockUses::arrive(block, stream.is_unattached() ? order_.main_lane() : stream.lane);
}

void Mover::commit_spill(const Claim& claim, const KnownStream& stream) {
  Block& block = claim.block();
  void* const old_address = block.address;
  watchers_.checker().retire(block);
  BlockUses::arrive(block, default_lane);
  blocks_.ledger().nonresident_bytes += block.size;
  block.mark_spilled();
  pools_.placer_of(block).displace(block);
  watchers_.observers().note_move(block, old_address, stream.stream);
}

void Mover::note_arrival(Block& block, const KnownStream& stream) {
  device_.require_usable();
  if (!stream.is_unattached()) return BlockUses::arrive(block, stream.lane);
  BlockUses::arrive_raw(block, stream);
  order_.uses().end_raw_uses(block);
}

void Mover::commit_return(const Claim& claim, const KnownStream& stream) noexcept {
  Block& block = claim.block();
  blocks_.ledger().restored_bytes += block.size;
  blocks_.ledger().nonresident_bytes -= block.size;
  watchers_.observers().note_move(block, nullptr, stream.stream);
  block.mark_returned();
}

void Mover::undo_return(Block& block) {
  BlockUses::arrive(block, default_lane);
  watchers_.checker().mark_tail(block.placement, 0);
  pools_.placer_of(block).displace(block);
}

}  // namespace berth::detail
