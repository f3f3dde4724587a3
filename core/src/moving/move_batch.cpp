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

MoveBatch::MoveBatch(Store& store)
    : store_(store),
      copier_(store.device, most_moves),
      byte_limit_(store.order != nullptr ? most_device_bytes : most_host_bytes) {
  blocks_.reserve(most_moves);
  moves_.reserve(most_moves);
  transfers_.reserve(most_moves);
}

bool MoveBatch::has_room_for(const Move& move) const noexcept {
  return is_empty() || (blocks_.size() < most_moves && bytes_ + move.from.size <= byte_limit_);
}

Block* MoveBatch::subject(const Move& move) const noexcept {
  Block* const block = store_.heap.records()->find(move.block);
  const bool is_current = block != nullptr && block->kind == Block::Kind::bound &&
                          block->placement.segment == move.from.segment &&
                          block->placement.offset == move.from.offset &&
                          block->placement.size == move.from.size;
  return is_current ? block : nullptr;
}

MoveBatch::Claim MoveBatch::claim(Block& block, const Move& move) {
  if (!store_.segments.admits(move.to, block.alignment())) return Claim::obsolete;
  std::uint64_t word = block.state.load(std::memory_order_relaxed);
  do {
    if ((word & Binding::moving) != 0) return Claim::obsolete;
    if ((word & Binding::pin_mask) != 0) return Claim::pinned;
  } while (!block.state.compare_exchange_weak(word, word | Binding::moving, std::memory_order_acquire));

  try {
    if (reserve_destination(block, {move.block, block.placement, move.to})) return Claim::claimed;
  } catch (...) {
    block.state.fetch_sub(Binding::moving, std::memory_order_release);
    finish(0);
    throw;
  }
  block.state.fetch_sub(Binding::moving, std::memory_order_release);
  return Claim::obsolete;
}

bool MoveBatch::reserve_destination(Block& block, const Move& move) {
  Heap& heap = store_.heap;
  const auto close = [&](void* address) { heap.close(move.to, address); };
  std::unique_ptr<void, decltype(close)> address(heap.open(move.to), close);
  const std::optional<Placement> to = heap.policy().begin_move(move);
  if (!to) return false;
  blocks_.push_back({&block, address.release()});
  moves_.push_back({move.block, move.from, *to});
  transfers_.push_back({store_.segments.locate(*to), store_.segments.locate(move.from), move.from.size});
  bytes_ += move.from.size;
  return true;
}

void MoveBatch::run(Lock& lock, const KnownStream& stream) {
  if (is_empty()) return;
  std::size_t copied = 0;
  std::exception_ptr failure;
  try {
    store_.segments.regain_scratch();
    copier_.set_scratch({store_.segments.scratch().base}, store_.segments.scratch().segment.size);
    wait_for_users(stream);
    if (store_.checker != nullptr) store_.checker->before_moves(moves_);
    const Unlocked unlocked(lock);
    copier_.run(transfers_, stream.stream, copied);
  } catch (...) {
    failure = std::current_exception();
  }
  store_.order_free_space(stream);  // The sources become free, or after a failure the destinations.
  for (std::size_t i = 0; i < copied; ++i) commit(blocks_[i], moves_[i].to, stream);
  if (store_.checker != nullptr) check_after_copying(copied, stream);
  finish(copied);
  store_.device.require_usable();
  if (failure) std::rethrow_exception(failure);
}

void MoveBatch::check_after_copying(std::size_t copied, const KnownStream& stream) const noexcept {
  store_.checker->after_moves(moves_, copied, stream.stream);
  for (const Claimed& claimed : blocks_)
    store_.checker->mark_tail(claimed.block->placement, claimed.block->size);
}

void MoveBatch::wait_for_users(const KnownStream& stream) {
  StreamOrder* const order = store_.order.get();
  if (order == nullptr) return;
  order->wait_for_free_space(stream);
  std::uint64_t lanes = 0;
  for (const Claimed& claimed : blocks_) {
    lanes |= BlockUses::lanes_of(*claimed.block);
    order->uses().wait_for_foreign_uses(stream, *claimed.block);
  }
  order->uses().wait_for_lanes(stream, lanes);
}

void MoveBatch::commit(const Claimed& claimed, const Placement& to, const KnownStream& stream) noexcept {
  Block& block = *claimed.block;
  void* const old_address = block.address;
  store_.heap.relocate(block, to, claimed.address);
  if (store_.is_watched) store_.observers.note_move(block, old_address, stream.stream);
  store_.ledger.moved_bytes += block.size;
  if (store_.order == nullptr) return;
  // An unattached stream may be gone by the next pin, but home has been made to wait for it.
  BlockUses::arrive(block, stream.is_foreign() ? store_.order->home() : stream.lane);
}

void MoveBatch::finish(std::size_t copied) {
  for (std::size_t i = copied; i < blocks_.size(); ++i) store_.heap.close(moves_[i].to, blocks_[i].address);
  for (const Claimed& claimed : blocks_)
    claimed.block->state.fetch_sub(Binding::moving, std::memory_order_release);

  const auto clear = [](MoveBatch* batch) {
    batch->blocks_.clear();
    batch->moves_.clear();
    batch->transfers_.clear();
    batch->bytes_ = 0;
  };
  const std::unique_ptr<MoveBatch, decltype(clear)> clear_at_exit(this, clear);
  store_.heap.policy().end_moves(moves_, copied);
  for (const Claimed& claimed : blocks_) {
    const bool was_freed_meanwhile = claimed.block->kind == Block::Kind::pending;
    if (was_freed_meanwhile) store_.dispose(*claimed.block);
  }
}

}  // namespace berth::detail
