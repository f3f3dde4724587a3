#include "core/internal/allocator_access.hpp"

#include "core/src/engine/engine.hpp"

namespace berth::detail {

AllocatorInterface& allocator_of(const Pin& pin) noexcept { return *Block::of(pin)->engine; }

std::vector<std::shared_ptr<Observer>> observers_of(const AllocatorInterface& allocator) {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock(engine.lock());
  return engine.watchers().observers().list();
}

void require_raw_block(const AllocatorInterface& allocator, const void* pointer) {
  static_cast<void>(HandleAccess::engine(allocator).raw_blocks().require_raw(pointer));
}

bool has_usable_device(const AllocatorInterface& allocator) noexcept {
  return HandleAccess::engine(allocator).device().is_usable();
}

void give_up_on_device(const AllocatorInterface& allocator) noexcept {
  if (!has_usable_device(allocator)) return;
  HandleAccess::engine(allocator).device().mark_lost();
  report_current_exception(allocator);
}

void report_current_exception(const AllocatorInterface& allocator) noexcept {
  HandleAccess::engine(allocator).reporter().report_current_exception();
}

void verify_bookkeeping(const AllocatorInterface& allocator) {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock(engine.lock());
  engine.inspector().verify();
}

void flush_cache(const AllocatorInterface& allocator) { HandleAccess::engine(allocator).flush_cache(); }

Placement placement_of(const AllocatorInterface& allocator, BlockId block) {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock(engine.lock());
  return engine.blocks().by_id(block)->placement;
}

void listen_to_segments(const AllocatorInterface& allocator, SegmentListener* listener) noexcept {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock(engine.lock());
  engine.segments().set_listener(SegmentTable::Listener::replay, listener);
  for (const SegmentTable::Entry& entry : engine.segments().entries()) {
    if (listener == nullptr || entry.base == nullptr) continue;
    listener->on_acquire(entry.segment);
    engine.segments().for_each_mapped(entry.segment, [&](std::size_t offset, std::size_t bytes) {
      listener->on_map({entry.segment.id, offset, bytes});
    });
  }
}

void keep_memory_with_streams(const AllocatorInterface& allocator, const PolicyInfo& policy) {
  HandleAccess::engine(allocator).keep_memory_with_streams(policy);
}

ResolvedStream resolve_stream(const AllocatorInterface& allocator, Stream stream) {
  const KnownStream known = HandleAccess::engine(allocator).order().resolve(stream);
  return {known.stream, known.id};
}

bool is_unattached(const AllocatorInterface& allocator, Stream stream) {
  return HandleAccess::engine(allocator).order().resolve(stream).is_unattached();
}

void* allocate_for_runtime(const AllocatorInterface& allocator, std::size_t bytes,
                           const ResolvedStream& stream) {
  Engine& engine = HandleAccess::engine(allocator);
  void* const block = engine.supply().allocate_for_runtime(bytes, stream);
  if (block == nullptr && bytes != 0) engine.supply().throw_shortage(bytes);
  return block;
}

void record_far_stream(const AllocatorInterface& allocator, const void* pointer, Backend& owner,
                       Stream stream) {
  HandleAccess::engine(allocator).raw_blocks().add_far_use(pointer, owner, stream);
}

void end_unfenced_use(const Pin& pin) noexcept {
  Block::of(pin)->engine->pins().end_unfenced_use(*Block::of(pin));
}

}  // namespace berth::detail
