#include "core/src/blocks/block_table.hpp"

#include "core/internal/text.hpp"

namespace berth::detail {

void BlockTable::set_max_blocks(std::size_t count) {
  max_blocks_ = count;
  while (count != unlimited && add_spares(main_shard)) continue;
}

bool BlockTable::add_spares(ShardId id) {
  BlockShard& shard = this->shard(id);
  const std::size_t count = std::min(BlockSlab::chunk_size, max_blocks_ - shard.records_);
  if (count == 0) return false;
  shard.index_.reserve(shard.records_ + count);
  if (shard.chunks_.size() == shard.chunks_.capacity()) shard.chunks_.reserve(2 * shard.chunks_.size() + 1);
  const std::size_t first = shard.chunks_.emplace_back(static_cast<BlockId>(slab_->add_chunk()));
  for (std::size_t at = first + count; at != first;) {
    Block& block = slab_->at(--at);
    block.set_shard(id);
    shard.spares_.push(block);
  }
  shard.records_ += count;
  return true;
}

std::size_t BlockTable::count_records_in_use() const noexcept {
  std::size_t count = 0;
  const auto add = [&](const BlockShard* shard) {
    count += shard->records_;
    shard->spares_.for_each([&](const Block& /*spare*/) { --count; });
  };
  add(&main_);
  std::ranges::for_each(others_, add);
  return count;
}

Block* BlockTable::find_in_others(const void* address) const noexcept {
  for (const BlockShard* const shard : others_) {
    if (Block* const block = shard->find(address)) return block;
  }
  return nullptr;
}

void BlockTable::relocate(Block& block, const Placement& placement, void* address) noexcept {
  assert(block.is_claimed());
  // A claimed block may be freed at any time, and the ledger has then let go of it.
  if (block.is_live()) ledger_.placed_bytes += placement.size - block.placement.size;
  if (block.is_placed() != (placement.size != 0)) ++ledger_.passages;
  set_place(block, placement, address);
}

void BlockTable::set_place(Block& block, const Placement& placement, void* address) noexcept {
  const Placement old_placement = block.placement;
  void* const old_address = block.address;
  BlockIndex& index = shard(block.shard()).index_;
  index.erase(block);
  block.placement = placement;
  block.address = address;
  index.insert(block);
  if (old_placement.size != 0) segments_.close(old_placement, old_address);
}

std::size_t BlockTable::limit() const noexcept {
  const std::size_t total = segments_.traits().total_bytes;
  const std::size_t most = std::min(total, segments_.total_capacity());
  return most == unlimited ? most : most - std::min(most, segments_.scratch().segment.size);
}

std::size_t BlockTable::available() const noexcept {
  return limit() == unlimited ? unlimited : limit() - std::min(limit(), ledger_.placed_bytes);
}

std::size_t BlockTable::rounded(std::size_t bytes) const noexcept {
  const std::size_t size = align_up(bytes + guard_bytes_, alignment_);
  return bytes <= limit() ? std::min(size, limit()) : size;
}

Block& BlockTable::live_block(const void* pointer) const {
  Block* const block = find(pointer);
  if (block == nullptr || !block->is_live()) throw_bad_pointer(pointer);
  return *block;
}

Block& BlockTable::raw_block(const void* pointer) const {
  Block* const block = find(pointer);
  if (block == nullptr || !block->is_raw()) throw_bad_pointer(pointer);
  return *block;
}

[[gnu::cold, gnu::noinline]] void BlockTable::throw_bad_pointer(const void* pointer) const {
  const std::string name = format_pointer(pointer);
  const Block* const exact = find(pointer);
  if (exact != nullptr && exact->is_bound())
    reporter_.throw_misuse(ErrorCode::bound_pointer,
                           name + " is bound to a Handle: reset the Handle, or unbind it first");
  if (exact != nullptr && exact->is_live())
    reporter_.throw_misuse(ErrorCode::invalid_argument, name + " can only be freed just now");
  if (exact == nullptr && segments_.traits().addressable) {
    for_each([&](const Block& block) {
      const std::size_t depth =
          reinterpret_cast<std::uintptr_t>(pointer) - reinterpret_cast<std::uintptr_t>(block.address);
      if (!block.is_live() || depth >= block.placement.size) return;
      reporter_.throw_misuse(ErrorCode::interior_pointer, name + " is " + std::to_string(depth) +
                                                              " bytes into the block at " +
                                                              format_pointer(block.address));
    });
  }
  if (exact != nullptr || segments_.has_held(pointer))
    reporter_.throw_misuse(ErrorCode::already_free, name + " is already free");
  reporter_.throw_misuse(ErrorCode::foreign_pointer, name + " did not come from this allocator");
}

}  // namespace berth::detail
