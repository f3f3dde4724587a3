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

bool AllocatorInterface::owns(const void* pointer) const noexcept {
  return engine_.raw_blocks().owns(pointer);
}

// NOLINTNEXTLINE(misc-no-recursion): a block has one owner.
std::size_t AllocatorInterface::size_of(const void* pointer) const {
  if (pointer == nullptr) return 0;
  const auto owner = engine_.raw_blocks().other_owner_of(pointer);
  return owner != nullptr ? owner->size_of(pointer) : engine_.raw_blocks().size_of(pointer);
}

// NOLINTNEXTLINE(misc-no-recursion): a block has one owner.
std::uintptr_t AllocatorInterface::user_word(const void* pointer) const {
  if (pointer == nullptr) return 0;
  if (const auto owner = engine_.raw_blocks().other_owner_of(pointer)) return owner->user_word(pointer);
  const Lock lock = lock_or_visit(engine_.lock());
  return engine_.watchers().words().of(engine_.raw_blocks().live_block(pointer));
}

// NOLINTNEXTLINE(misc-no-recursion): a block has one owner.
void AllocatorInterface::set_user_word(const void* pointer, std::uintptr_t word) {
  if (pointer == nullptr) return;
  if (const auto owner = engine_.raw_blocks().other_owner_of(pointer))
    return owner->set_user_word(pointer, word);
  const Lock lock = lock_or_visit(engine_.lock());
  if (word != 0 && !engine_.watchers().words().is_in_use()) engine_.lock().become_owner();
  engine_.watchers().set_word(engine_.raw_blocks().live_block(pointer), word);
}

void AllocatorInterface::bind(void* pointer, Handle& handle) {
  do_bind(pointer, handle);
  Block* const block = Block::of(handle);
  const std::shared_ptr<AllocatorInterface> wrapper = as_wrapper();
  if (block == nullptr || wrapper == nullptr) return;
  try {
    // Nested wrappers get here innermost first, so the outermost has the last word.
    engine_.bound_blocks().set_wrapper(*block, wrapper);
  } catch (const std::bad_alloc&) {
    static_cast<void>(do_unbind(handle));
    throw;
  }
}

void* AllocatorInterface::unbind(Handle& handle) {
  if (handle && !is_bound(handle)) {
    engine_.reporter().throw_misuse(ErrorCode::foreign_handle, "the Handle belongs to another allocator");
  }
  return do_unbind(handle);
}

void AllocatorInterface::unbind_and_deallocate(Handle& handle) {
  // A sleeping block has no address to unbind it at, and no pin.
  is_bound(handle) && Block::of(handle)->is_asleep() ? handle.reset() : deallocate(unbind(handle));
}

bool AllocatorInterface::is_bound(const Handle& handle) const noexcept {
  const Block* const block = Block::of(handle);
  if (block == nullptr) return false;
  const AllocatorInterface* layer = &block->allocator();
  while (layer != this && layer != &block->engine()) {
    layer = static_cast<const ForwardingAllocator*>(layer)->upstream().get();
  }
  return layer == this;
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

PoolScope AllocatorInterface::pool(std::string_view name, const PoolOptions& options) {
  return {engine_, engine_.enter_pool(name, options)};
}

void PoolScope::reset() noexcept {
  if (detail::Engine* const engine = std::exchange(engine_, nullptr)) engine->leave_pool(number_);
}

std::size_t AllocatorInterface::sleep(const PoolNames& pools, const SleepOptions& options) {
  return engine_.sleeper().sleep(pools, options);
}

std::size_t AllocatorInterface::wake(const PoolNames& pools, const WakeOptions& options) {
  return engine_.sleeper().wake(pools, options);
}

void AllocatorInterface::mark_step() { engine_.end_step(); }

Stats AllocatorInterface::stats() const {
  const Lock lock(engine_.lock());
  return engine_.inspector().stats();
}

std::size_t AllocatorInterface::live_bytes() const noexcept {
  if (!engine_.heaps().is_divided()) return engine_.blocks().ledger().live_bytes;
  const Lock lock = lock_or_visit(engine_.lock());
  return engine_.blocks().ledger().live_bytes;
}

std::size_t AllocatorInterface::reserved_bytes() const noexcept {
  return engine_.segments().reserved_bytes();
}

PoolStats AllocatorInterface::pool_stats(std::string_view name) const {
  const Lock lock(engine_.lock());
  return engine_.pools().require(name).stats();
}

void AllocatorInterface::reset_peaks() noexcept { engine_.restart_peaks(); }

Snapshot AllocatorInterface::snapshot() const {
  const Lock lock(engine_.lock());
  engine_.heaps().reunite();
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
