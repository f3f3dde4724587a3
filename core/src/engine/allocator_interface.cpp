#include <berth/allocator_interface.hpp>
#include <berth/forwarding_allocator.hpp>

#include "core/src/engine/engine.hpp"

namespace berth {

using detail::Block;
using detail::Lock;

void* AllocatorInterface::try_allocate(std::size_t bytes, const AllocateOptions& options) noexcept {
  try {
    return do_allocate(bytes, options);
  } catch (const std::bad_alloc&) {
    return nullptr;
  } catch (...) {
    engine_.reporter().report_current_exception();
    return nullptr;
  }
}

// NOLINTNEXTLINE(misc-no-recursion): a block has one owner.
void* AllocatorInterface::reallocate(void* pointer, std::size_t bytes, const AllocateOptions& options) {
  if (pointer == nullptr) return allocate(bytes, options);
  detail::RawBlocks& raw_blocks = engine_.raw_blocks();
  if (const auto owner = raw_blocks.other_owner_of(pointer))
    return owner->reallocate(pointer, bytes, options);
  engine_.supply().check_request(bytes, options.alignment);
  const Block& block = raw_blocks.require_raw(pointer);
  const std::size_t old_bytes = block.size;
  const std::size_t old_alignment = block.alignment();

  const Stream stream = options.stream.value_or(Stream());
  const bool zeroes_tail = options.zeroed && bytes > old_bytes;
  const bool may_stay = bytes != 0 && options.alignment <= old_alignment;
  if (may_stay && (!zeroes_tail || backend()->traits().has(Feature::copy)) && do_resize(pointer, bytes)) {
    try {
      if (zeroes_tail) raw_blocks.zero(pointer, old_bytes, stream);
    } catch (...) {
      raw_blocks.truncate(pointer, old_bytes);
      throw;
    }
    return pointer;
  }
  const std::size_t kept_bytes = std::min(bytes, old_bytes);
  const bool moves_pages = raw_blocks.moves_pages(kept_bytes);
  // Only blocks that start alike within a page can pass pages on. In a capacity, that could cost the last
  // hole.
  const std::size_t page = moves_pages && available() == unlimited ? backend()->traits().least_page : 0;
  void* const fresh = do_allocate(bytes, {std::max({options.alignment, old_alignment, page}), stream});
  if (fresh == nullptr && bytes != 0) {
    // Shrinking need not fail, unless a wrapper would have to be told.
    if (!may_stay || bytes > old_bytes || as_wrapper() != nullptr) throw_out_of_memory(bytes);
    raw_blocks.truncate(pointer, bytes);
    return pointer;
  }
  try {
    if (fresh != nullptr && !moves_pages) raw_blocks.copy(fresh, pointer, kept_bytes, stream);
    if (zeroes_tail) raw_blocks.zero(fresh, old_bytes, stream);
    engine_.supply().wait_if_for_host(options);
    if (moves_pages) raw_blocks.move_pages(fresh, pointer, kept_bytes);  // Last, since it cannot be undone.
  } catch (...) {
    deallocate(fresh);
    throw;
  }
  deallocate(pointer);
  return fresh;
}

bool AllocatorInterface::owns(const void* pointer) const noexcept {
  return engine_.raw_blocks().owns(pointer);
}

// NOLINTNEXTLINE(misc-no-recursion): a block has one owner.
std::size_t AllocatorInterface::size_of(const void* pointer) const {
  if (pointer == nullptr) return 0;
  const auto owner = engine_.raw_blocks().other_owner_of(pointer);
  return owner != nullptr ? owner->size_of(pointer) : engine_.raw_blocks().size_of(pointer);
}

void AllocatorInterface::bind(void* pointer, Handle& handle) {
  do_bind(pointer, handle);
  Block* const block = Block::of(handle);
  std::shared_ptr<AllocatorInterface> wrapper = as_wrapper();
  if (block == nullptr || wrapper == nullptr) return;
  // Nested wrappers get here innermost first, so the outermost has the last word.
  block->wrapper = std::move(wrapper);
}

void* AllocatorInterface::unbind(Handle& handle) {
  if (handle && !is_bound(handle)) {
    engine_.reporter().throw_misuse(ErrorCode::foreign_handle, "the Handle belongs to another allocator");
  }
  return do_unbind(handle);
}

bool AllocatorInterface::is_bound(const Handle& handle) const noexcept {
  const Block* const block = Block::of(handle);
  if (block == nullptr) return false;
  const AllocatorInterface* layer = block->wrapper.get();
  while (layer != this && layer != nullptr && layer != block->engine) {
    layer = static_cast<const ForwardingAllocator*>(layer)->upstream().get();
  }
  return layer == this || block->engine == this;
}

bool AllocatorInterface::is_bound(const void* pointer, const Handle& handle) const noexcept {
  if (!is_bound(handle)) return false;
  const Lock lock(engine_.lock());
  return Block::of(handle)->address == pointer;
}

std::size_t AllocatorInterface::available() const noexcept {
  const Lock lock(engine_.lock());
  return engine_.blocks().available();
}

// NOLINTNEXTLINE(misc-no-recursion): a block has one owner.
void AllocatorInterface::record_stream(const void* pointer, Stream stream) {
  if (pointer == nullptr) return;
  const auto owner = engine_.raw_blocks().other_owner_of(pointer);
  owner != nullptr ? owner->record_stream(pointer, stream) : engine_.raw_blocks().add_use(pointer, stream);
}

void AllocatorInterface::attach_stream(Stream stream) { engine_.order().attach(stream); }

void AllocatorInterface::detach_stream(Stream stream) { engine_.order().detach(stream); }

void AllocatorInterface::mark_step() { engine_.end_step(); }

Stats AllocatorInterface::stats() const {
  const Lock lock(engine_.lock());
  return engine_.inspector().stats();
}

void AllocatorInterface::reset_peaks() noexcept { engine_.restart_peaks(); }

Snapshot AllocatorInterface::snapshot() const {
  const Lock lock(engine_.lock());
  return engine_.inspector().snapshot(engine_.spec());
}

const std::shared_ptr<Backend>& AllocatorInterface::backend() const noexcept {
  return engine_.device().backend();
}

void AllocatorInterface::set_pressure_callback(PressureCallback callback) {
  engine_.recovery().set_pressure_callback(callback ? std::make_shared<PressureCallback>(std::move(callback))
                                                    : nullptr);
}

void AllocatorInterface::set_error_handler(ErrorHandler handler) {
  engine_.reporter().set_handler(std::move(handler));
}

void AllocatorInterface::add_observer(const std::shared_ptr<Observer>& observer) {
  if (observer == nullptr) throw Error(ErrorCode::invalid_argument, "the observer is null");
  engine_.watchers().set_observing(observer, true);
}

void AllocatorInterface::remove_observer(const std::shared_ptr<Observer>& observer) {
  engine_.watchers().set_observing(observer, false);
}

void AllocatorInterface::throw_out_of_memory(std::size_t bytes) const {
  engine_.supply().throw_shortage(bytes);
}

}  // namespace berth
