#include "core/internal/text.hpp"
#include "core/src/engine/engine.hpp"
#include "core/src/engine/trails.hpp"

namespace berth::detail {

Handle Engine::do_make_handle(std::size_t bytes, const AllocateOptions& options) {
  {
    const std::lock_guard guard(store_.lock);
    if (Block* const block = take_at_once(bytes, options)) [[likely]] {
      return attach(*block);
    }
    if (Block* const block = take_at_home(bytes, options)) return attach_unused(*block);
  }
  return make_handle_slowly(bytes, options);
}

[[gnu::noinline]] Handle Engine::make_handle_slowly(std::size_t bytes, const AllocateOptions& options) {
  std::optional<Transits::Scope> transit;
  if (options.zeroed || store_.device.is_watched()) transit.emplace(store_.transits);
  Lock lock(store_.lock, std::defer_lock);
  Block* const block = take_slowly(lock, bytes, options);
  if (block == nullptr) {
    if (lock) lock.unlock();
    if (bytes != 0) throw_out_of_memory(bytes);
    return {};
  }
  if (store_.order != nullptr) {
    try {
      store_.order->uses().end_raw_uses(*block);
    } catch (...) {
      free_block(*block);
      throw;
    }
  }
  if (store_.recorder != nullptr) store_.recorder->bind(*block);
  return attach_unused(*block);
}

Handle Engine::attach_unused(Block& block) noexcept {
  block.users.store(0, std::memory_order_relaxed);  // No one has had its address yet.
  return attach(block);
}

void Engine::do_bind(void* pointer, Handle& handle) {
  if (handle)
    store_.reporter.throw_misuse(ErrorCode::handle_not_empty,
                                 "the Handle already holds a block: reset it first");
  if (pointer == nullptr) return;
  const std::lock_guard guard(store_.lock);
  store_.device.require_usable();
  Block& block = live_block(pointer);
  if (block.kind == Block::Kind::bound) {
    store_.reporter.throw_misuse(ErrorCode::already_bound,
                                 format_pointer(pointer) + " is already bound to a Handle");
  }
  if (block.is_in_stream_pool()) {
    store_.reporter.throw_misuse(
        ErrorCode::foreign_pointer,
        format_pointer(pointer) + " belongs to a runtime's stream, and cannot be bound");
  }
  if (store_.order != nullptr) store_.order->uses().end_raw_uses(block);
  if (store_.recorder != nullptr) store_.recorder->bind(block);
  handle = attach(block);
}

Handle Engine::attach(Block& block) noexcept {
  ++bound_blocks_;
  block.kind = Block::Kind::bound;
  block.engine = this;
  const std::uint64_t generation = store_.bindings.load(std::memory_order_relaxed) + 1;
  store_.bindings.store(generation, std::memory_order_relaxed);
  block.generation.store(generation, std::memory_order_release);
  block.state.store(generation << Binding::generation_shift | binding_flags_, std::memory_order_release);
  return HandleAccess::adopt(&block);
}

void* Engine::do_unbind(Handle& handle) {
  Block* const block = HandleAccess::block(handle);
  if (block == nullptr) return nullptr;

  std::shared_ptr<AllocatorInterface> wrapper;  // Declared first, so that it ends unlocked.
  Pin own = handle.pin();                       // Waits for any move, and keeps the next one away.
  Lock lock(store_.lock);
  std::uint64_t word = block->state.load(std::memory_order_relaxed);
  do {
    if ((word & Binding::pin_mask) != 1) {
      store_.reporter.throw_misuse(ErrorCode::block_pinned, "the block at " + format_pointer(block->address) +
                                                                " cannot be unbound while it has a pin");
    }
  } while (
      !block->state.compare_exchange_weak(word, (word - 1) | Binding::released, std::memory_order_acq_rel));
  HandleAccess::release(handle);  // Both are out of the state already.
  HandleAccess::release(own);
  if (store_.recorder != nullptr) {
    store_.recorder->unpin(*block);
    store_.recorder->unbind(*block);
  }
  if (block->has(Binding::tracked)) store_.residences->forget(*block);
  wrapper = make_raw(*block);
  --bound_blocks_;  // Never the last hold on the engine: the caller has another.
  lock.unlock();
  Trails::end(*block);
  return block->address;
}

std::shared_ptr<AllocatorInterface> Engine::make_raw(Block& block) noexcept {
  block.kind = Block::Kind::raw;
  block.is_unusual = false;
  return std::move(block.wrapper);
}

// NOLINTNEXTLINE(misc-no-recursion): see free_unusual.
void Engine::free_abandoned(Block& block) noexcept {
  if (block.is_unusual) [[unlikely]] {
    return free_unusual(block);
  }
  bool is_last = false;
  try {
    const std::lock_guard guard(store_.lock);
    free_block(block);
    is_last = --bound_blocks_ == 0 && orphaned_;
  } catch (...) {
    report_failed_free();
    return drop_bound_block();
  }
  if (is_last) end();
}

// NOLINTNEXTLINE(misc-no-recursion): the block is usual by the second call.
[[gnu::noinline]] void Engine::free_unusual(Block& block) noexcept {
  Trails::end(block);
  if (block.wrapper != nullptr) return free_through_wrapper(block);
  block.is_unusual = false;
  free_abandoned(block);
}

void Engine::free_through_wrapper(Block& block) noexcept {
  // Leaving this to the rebalance would call the wrapper from a thread that may be inside it.
  Lock lock(store_.lock);
  for (Backoff backoff; block.is_moving();) {
    const Unlocked unlocked(lock);
    backoff.pause();
  }
  std::shared_ptr<AllocatorInterface> wrapper = make_raw(block);
  if (!block.is_placed()) {
    block.kind = Block::Kind::vacant;
  } else if (block.has(Binding::tracked)) {
    store_.residences->forget(block);
  }
  {
    const Transits::Scope transit(store_.transits);
    void* const address = block.address;
    lock.unlock();
    wrapper->deallocate(address);
  }
  wrapper.reset();
  drop_bound_block();
}

void Engine::wait_for_move(const Block& block) const {
  for (Backoff backoff; block.is_moving();) backoff.pause();
  store_.device.require_usable();
}

ForeignUse* Engine::finish_pin(Block& block, Stream stream, Access access) {
  wait_for_move(block);
  if (block.has(Binding::tracked)) attend(block, stream, access);
  const KnownStream known = store_.resolve(stream);
  ForeignUse* use = nullptr;
  if (store_.order != nullptr && !BlockUses::try_add_pin(block, known)) {
    const std::lock_guard guard(store_.lock);
    use = store_.order->uses().add_pin(block, known);
  }
  return store_.recorder != nullptr ? record_pin(block, known.id, use) : use;
}

ForeignUse* Engine::finish_host_pin(Block& block, Access access) {
  wait_for_move(block);
  if (block.has(Binding::tracked)) attend(block, {}, access);
  if (store_.order != nullptr) {
    if (!BlockUses::is_settled(block)) {
      Lock lock(store_.lock);
      const std::shared_ptr<Fence> arrival = store_.order->uses().arrival(block);
      lock.unlock();
      if (arrival != nullptr) store_.device.call([&](Backend& /*backend*/) { arrival->wait(); });
    }
    BlockUses::mark_settled(block);
    if (store_.device.traits().host_needs_idle_device)
      store_.device.call([](Backend& backend) { backend.synchronize_device(); });
  }
  return store_.recorder != nullptr ? record_pin(block, 0, nullptr) : nullptr;
}

void Engine::end_foreign_use(Block& block, ForeignUse& use) noexcept {
  try {
    const std::lock_guard guard(store_.lock);
    if (store_.recorder != nullptr && block.kind == Block::Kind::bound) store_.recorder->unpin(block);
    if (&use != &recorded_use_ && store_.device.is_usable()) store_.order->uses().end_pin(use);
  } catch (...) {
    // Work that can be neither fenced nor waited for, such as a graph's, may touch the block at any time.
    // So it stays pinned for good, which loses its room but harms no one.
    if (store_.device.is_usable())
      block.kind == Block::Kind::bound ? void(block.state.fetch_add(1)) : store_.device.mark_lost();
    report_failed_free();
  }
}

ForeignUse* finish_pin(Binding& binding, Stream stream, Access access) {
  auto& block = static_cast<Block&>(binding);
  return block.engine->finish_pin(block, stream, access);
}

ForeignUse* finish_host_pin(Binding& binding, Access access) {
  auto& block = static_cast<Block&>(binding);
  return block.engine->finish_host_pin(block, access);
}

void end_foreign_use(Binding& binding, ForeignUse& use) noexcept {
  auto& block = static_cast<Block&>(binding);
  block.engine->end_foreign_use(block, use);
}

void free_abandoned(Binding& binding) noexcept {
  auto& block = static_cast<Block&>(binding);
  block.engine->free_abandoned(block);
}

}  // namespace berth::detail
