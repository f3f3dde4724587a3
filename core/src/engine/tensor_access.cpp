#include "core/internal/tensor_access.hpp"

#include "core/src/engine/engine.hpp"

namespace berth::detail {
namespace {

/// Calls `add`, and frees the new block if that throws.
template <class Add>
void* add_or_free(Engine& engine, Block& block, Add add) try {
  add();
  return block.address;
} catch (...) {
  engine.in_place()->forget(block, nullptr);
  engine.reclaimer().free(block);
  throw;
}

void* take_tensor(Engine& engine, std::size_t bytes, Operation* running) {
  InPlace* const in_place = engine.in_place();
  const bool may_spill = in_place != nullptr && in_place->takes(bytes);
  // A mapping has whole pages of the system, and none of them may be a neighbour's too.
  const AllocateOptions options{.alignment = may_spill ? engine.device().traits().least_page : 0};
  Lock lock(engine.lock(), std::defer_lock);
  Block* const block = engine.supply().take_slowly(lock, bytes, options, BlockSupply::Use::tensor);
  engine.lock().become_owner();
  if (block == nullptr) throw engine.inspector().explain_shortage(bytes);
  if (!may_spill || block->pool() != main_pool) return block->address;
  return add_or_free(engine, *block, [&] { in_place->add(*block, running); });
}

void record_uses(Engine& engine, Operation& operation, std::span<const TensorUse> uses) {
  Recorder& recorder = engine.watchers().recorder();
  for (const TensorUse& use : uses) {
    const Block* block = engine.blocks().find(use.block);
    if (block == nullptr && engine.in_place() != nullptr) block = engine.in_place()->block_at(use.start);
    if (block == nullptr || !block->is_live() || block->size < least_spillable_bytes) continue;
    const std::size_t offset =
        reinterpret_cast<std::uintptr_t>(use.start) - reinterpret_cast<std::uintptr_t>(block->address);
    if (offset >= block->size) continue;
    operation.is_recorded = true;
    recorder.use(*block, offset, std::min(use.bytes, block->size - offset), use.writes);
  }
}

}  // namespace

SpillFigures spill_figures(const AllocatorInterface& allocator) noexcept {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock(engine.lock());
  return {engine.blocks().ledger().waited, engine.blocks().ledger().missed_uses};
}

std::string start_spilling_in_place(const AllocatorInterface& allocator, const RuntimeThreads& threads) {
  return HandleAccess::engine(allocator).start_spilling_in_place(threads);
}

void* allocate_tensor(AllocatorInterface& allocator, std::size_t bytes, Operation* running) {
  Engine& engine = HandleAccess::engine(allocator);
  const auto take = [&] {
    return bytes < least_spillable_bytes ? allocator.allocate(bytes) : take_tensor(engine, bytes, running);
  };
  while (true) {
    try {
      return take();
    } catch (const OutOfMemory&) {
      if (running == nullptr || engine.in_place() == nullptr) throw;
      const Lock lock(engine.lock());
      if (!engine.in_place()->run_on_too_large(*running, bytes)) throw;
    }
  }
}

void* map_tensor_file(AllocatorInterface& allocator, const std::string& path, std::size_t bytes) {
  Engine& engine = HandleAccess::engine(allocator);
  if (engine.in_place() == nullptr || !engine.in_place()->takes(bytes)) return nullptr;
  InPlace& in_place = *engine.in_place();
  const Lock lock(engine.lock());
  Block& block = engine.supply().take_without_memory(bytes, in_place.page());
  return add_or_free(engine, block, [&] { in_place.add_file(block, path); });
}

std::size_t free_tensor(AllocatorInterface& allocator, void* block, Operation* running) noexcept {
  Engine& engine = HandleAccess::engine(allocator);
  if (InPlace* const in_place = engine.in_place()) {
    const Lock lock(engine.lock());
    Block* const found = engine.blocks().find(block);
    if (found != nullptr && found->is_raw() && found->size >= least_spillable_bytes) {
      const std::size_t bytes = found->size;
      in_place->forget(*found, running);
      engine.reclaimer().free(*found);
      return bytes;
    }
  }
  return HandleAccess::deallocate(allocator, block);
}

void use_tensors(const AllocatorInterface& allocator, Operation& operation, std::span<const TensorUse> uses) {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock(engine.lock());
  if (engine.watchers().recorder().is_started()) record_uses(engine, operation, uses);
  if (InPlace* const in_place = engine.in_place()) in_place->use(operation, uses);
}

void end_operation(const AllocatorInterface& allocator, const Operation& operation) {
  Engine& engine = HandleAccess::engine(allocator);
  if (operation.id == 0 && !operation.is_recorded) return;
  const Lock lock(engine.lock());
  if (operation.is_recorded) engine.watchers().recorder().end_operation();
  if (operation.id != 0) engine.in_place()->end(operation);
}

void bind_for_runtime(const AllocatorInterface& allocator, std::function<void()> bind_more,
                      std::string remark) {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock(engine.lock());
  engine.recovery().set_binder(std::move(bind_more));
  engine.inspector().advise_for_runtime(std::move(remark));
  engine.watchers().recorder().bind_for_runtime();
}

Handle try_bind_tensor(AllocatorInterface& allocator, void* block) {
  Engine& engine = HandleAccess::engine(allocator);
  {
    const Lock lock(engine.lock());
    const Block* const found = engine.blocks().find(block);
    // Binding may record an event, which a capture does not survive.
    if (found == nullptr || !found->is_raw() || found->pool() != main_pool || engine.captures().any())
      return {};
  }
  Handle handle;
  allocator.bind(block, handle);
  return handle;
}

bool is_capturing(const AllocatorInterface& allocator) noexcept {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock = lock_or_visit(engine.lock());
  return engine.captures().any();
}

void write_ahead(const Handle& handle) {
  if (Block* const block = Block::of(handle)) block->engine().pins().write_ahead(*block);
}

}  // namespace berth::detail
