#include "core/internal/allocator_access.hpp"

#include "core/src/engine/engine.hpp"

namespace berth::detail {

AllocatorInterface& allocator_of(const Pin& pin) noexcept { return Block::of(pin)->engine(); }

std::vector<std::shared_ptr<Observer>> observers_of(const AllocatorInterface& allocator) {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock(engine.lock());
  return engine.watchers().observers().list();
}

void require_raw_block(const AllocatorInterface& allocator, const void* pointer) {
  HandleAccess::engine(allocator).raw_blocks().require_raw(pointer);
}

bool has_usable_device(const AllocatorInterface& allocator) noexcept {
  return HandleAccess::engine(allocator).device().is_usable();
}

bool pools_have_pages(const AllocatorInterface& allocator) noexcept {
  return HandleAccess::engine(allocator).pools().has_pages();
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
  engine.heaps().reunite();
  engine.inspector().verify();
}

bool divide_among_threads(const AllocatorInterface& allocator) noexcept {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock(engine.lock());
  engine.heaps().divide_for_test();
  return engine.heaps().is_divided();
}

bool is_divided(const AllocatorInterface& allocator) noexcept {
  return HandleAccess::engine(allocator).heaps().is_divided();
}

void flush_cache(const AllocatorInterface& allocator) { HandleAccess::engine(allocator).flush_cache(); }

bool is_in_a_segment(const AllocatorInterface& allocator, const void* pointer) noexcept {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock = lock_or_visit(engine.lock());
  return engine.segments().holds(pointer);
}

Placement placement_of(const AllocatorInterface& allocator, BlockId block) {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock(engine.lock());
  return engine.blocks().by_id(block)->placement;
}

void listen_to_segments(const AllocatorInterface& allocator, SegmentListener* listener) noexcept {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock(engine.lock());
  engine.segments().set_listener(SegmentTable::Listener::replay, listener);
  if (listener != nullptr) engine.segments().tell_what_is_held(*listener);
}

void return_idle_pages(const AllocatorInterface& allocator, std::chrono::milliseconds period) {
  const PageableMemory* const memory = PageableMemory::of(*allocator.backend());
  if (memory != nullptr && !memory->idle_time())
    HandleAccess::engine(allocator).free_pages().return_when_idle(period);
}

Stats counted_stats(const AllocatorInterface& allocator) noexcept {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock(engine.lock());
  return engine.inspector().counts();
}

std::size_t resident_bytes(const AllocatorInterface& allocator) noexcept {
  Engine& engine = HandleAccess::engine(allocator);
  const PageableMemory* const memory = engine.segments().pageable().memory();
  if (memory == nullptr) return 0;
  const Lock lock(engine.lock());
  const SlowWork slow(engine.lock());
  std::size_t total = 0;
  engine.segments().for_each_mapped([&](const Pages& pages) {
    total +=
        memory->resident_bytes({engine.segments().address_of({0, pages.offset, pages.segment}), pages.size});
  });
  return total;
}

ResolvedStream resolve_stream(const AllocatorInterface& allocator, Stream stream) {
  const KnownStream known = HandleAccess::engine(allocator).order().resolve(stream);
  return {known.stream, known.id};
}

bool is_unattached(const AllocatorInterface& allocator, Stream stream) {
  return HandleAccess::engine(allocator).order().resolve(stream).is_unattached();
}

void end_unfenced_use(const Pin& pin) noexcept {
  Block::of(pin)->engine().pins().end_unfenced_use(*Block::of(pin));
}

}  // namespace berth::detail
