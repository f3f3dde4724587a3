#include "core/internal/runtime_access.hpp"
#include "core/src/engine/engine.hpp"

// The short paths of a runtime's allocation and free. As in engine.cpp, they reach each part directly.

namespace berth::detail {
namespace {

/// A taken block from the stream's own memory, or null.
[[gnu::always_inline]] inline Block* take_from_own_stream(Engine& engine, std::size_t bytes,
                                                          const ResolvedStream& stream) {
  if (bytes - 1 >= BlockSupply::largest_size || !engine.device().allows_either_path()) return nullptr;
  if (stream.stream.is_default()) {
    if (engine.order().main_lane() != default_lane) return nullptr;
    Block* const block = engine.pools().main().take(bytes, 0);
    if (block != nullptr) BlockUses::arrive_raw(*block, default_lane);
    return block;
  }
  StreamPool* const own = engine.stream_pools().find(stream.id);
  if (own == nullptr) return nullptr;
  const std::size_t alignment = engine.blocks().default_alignment();
  return engine.stream_pools().take(*own, bytes, {align_up(bytes, alignment), alignment, stream.id});
}

[[gnu::noinline]] void* allocate_slowly_or_throw(Engine& engine, std::size_t bytes, Stream stream) {
  void* const block = engine.supply().allocate_for_runtime(bytes, stream);
  if (block == nullptr && bytes != 0) engine.supply().throw_shortage(bytes);
  return block;
}

/// Whether nothing but its stream has a say in a raw block's free.
[[gnu::always_inline]] inline bool can_free_at_once(Engine& engine, const Block& block) noexcept {
  if (!engine.device().allows_either_path() || engine.lock().is_guest() || engine.captures().any())
    return false;
  return block.is_easy_to_free() || (!block.is_claimed() && engine.stream_pools().is_in_default_pool(block));
}

/// As `Reclaimer::free`.
[[gnu::always_inline]] inline void free_at_once(Engine& engine, Block& block) noexcept {
  if (RuntimeLedger* const ledger = engine.pools().runtime_ledger()) ledger->remove(block.size);
  engine.blocks().count_out(block);
  try {
    const SegmentTable::InOrderOf any_stream(engine.segments(), whole_device());
    block.pool() == main_pool ? engine.order().retire(block) : engine.stream_pools().retire(block);
    if (!engine.lock().has_chores()) return;
  } catch (...) {
    engine.reporter().defer_failed_free();
  }
  engine.watchers().tell_what_is_left();
}

}  // namespace

void* allocate_for_runtime(const AllocatorInterface& allocator, std::size_t bytes,
                           const ResolvedStream& stream) {
  Engine& engine = HandleAccess::engine(allocator);
  {
    const std::lock_guard guard(engine.lock());
    if (Block* const block = take_from_own_stream(engine, bytes, stream)) [[likely]] {
      engine.blocks().count_in(*block, bytes);
      if (RuntimeLedger* const ledger = engine.pools().runtime_ledger()) ledger->add(bytes);
      if (engine.lock().has_chores()) engine.watchers().tell_what_is_left();
      return block->address;
    }
  }
  return allocate_slowly_or_throw(engine, bytes, stream.stream);
}

bool free_for_runtime(const AllocatorInterface& allocator, void* pointer) noexcept {
  Engine& engine = HandleAccess::engine(allocator);
  engine.lock().lock_or_visit();
  Block* const block = engine.blocks().find(pointer);
  const bool is_raw = block != nullptr && block->is_unbound();
  if (is_raw)
    can_free_at_once(engine, *block) ? free_at_once(engine, *block) : engine.reclaimer().free(*block);
  engine.lock().unlock();
  return is_raw;
}

}  // namespace berth::detail
