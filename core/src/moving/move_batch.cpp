#include "core/src/moving/move_batch.hpp"

#include <exception>

namespace berth::detail {
namespace {

constexpr std::size_t most_moves = 256;
/// Some tens of microseconds of copying.
constexpr std::size_t most_host_bytes = 256_KiB;
/// A device's copies are only enqueued while the blocks are claimed.
constexpr std::size_t most_device_bytes = 256_MiB;

}  // namespace

MoveBatch::MoveBatch(Device& device, SegmentTable& segments, BlockTable& blocks, Pool& pool, Mover& mover,
                     Checker& checker)
    : device_(device),
      segments_(segments),
      blocks_(blocks),
      pool_(pool),
      mover_(mover),
      checker_(checker),
      copier_(device, most_moves) {
  claims_.reserve(most_moves);
  moves_.reserve(most_moves);
  transfers_.reserve(most_moves);
  new_addresses_.reserve(most_moves);
}

bool MoveBatch::has_room_for(const Move& move) const noexcept {
  const std::size_t most_bytes = device_.traits().asynchronous ? most_device_bytes : most_host_bytes;
  return moves_.empty() || (moves_.size() < most_moves && bytes_ + move.from.size <= most_bytes);
}

Block* MoveBatch::subject(const Move& move) const noexcept {
  Block* const block = blocks_.by_id(move.block);
  const bool is_current =
      block != nullptr && block->is_bound() && block->placement.segment == move.from.segment &&
      block->placement.offset == move.from.offset && block->placement.size == move.from.size;
  return is_current ? block : nullptr;
}

MoveBatch::Outcome MoveBatch::add(Block& block, const Move& move) try {
  if (!segments_.admits(move.to, block.alignment()) || block.is_claimed()) return Outcome::obsolete;
  Claim claim = mover_.claim(block);
  if (!claim) return Outcome::pinned;
  void* const address = segments_.open(move.to);
  if (address == nullptr) return Outcome::obsolete;
  AtExit close([&] { segments_.close(move.to, address); });
  const std::optional<Placement> to = pool_.policy().begin_move({move.block, block.placement, move.to});
  if (!to) return Outcome::obsolete;
  close.cancel();
  claims_.push_back(std::move(claim));
  moves_.push_back({move.block, block.placement, *to});
  transfers_.push_back({segments_.locate(*to), segments_.locate(move.from), move.from.size});
  new_addresses_.push_back(address);
  bytes_ += move.from.size;
  return Outcome::added;
} catch (...) {
  finish(0);
  throw;
}

void MoveBatch::run(const KnownStream& stream) {
  if (moves_.empty()) return;
  std::size_t copied = 0;
  std::exception_ptr failure;
  try {
    segments_.regain_scratch();
    copier_.set_scratch({segments_.scratch().base}, segments_.scratch().segment.size);
    checker_.before_moves(moves_);
    mover_.copy(Mover::Way::within, claims_, stream, [&] { copier_.run(transfers_, stream.stream, copied); });
  } catch (...) {
    failure = std::current_exception();
  }
  for (std::size_t i = 0; i < copied; ++i)
    mover_.commit_move(claims_[i], moves_[i].to, new_addresses_[i], stream);
  if (checker_.is_on()) {
    checker_.after_moves(moves_, copied, stream.stream);
    for (const Claim& claim : claims_) checker_.mark_tail(claim.block().placement, claim.block().size);
  }
  finish(copied);
  device_.require_usable();
  if (failure) std::rethrow_exception(failure);
}

void MoveBatch::finish(std::size_t copied) {
  for (std::size_t i = copied; i < moves_.size(); ++i) segments_.close(moves_[i].to, new_addresses_[i]);
  const AtExit clear([this] {
    claims_.clear();
    moves_.clear();
    transfers_.clear();
    new_addresses_.clear();
    bytes_ = 0;
  });
  pool_.policy().end_moves(moves_, copied);
}

}  // namespace berth::detail
