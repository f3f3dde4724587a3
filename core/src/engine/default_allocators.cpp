#include "core/internal/default_allocators.hpp"

#include <algorithm>
#include <vector>

#include "core/internal/failure_note.hpp"
#include "core/internal/idle_bound.hpp"
#include "core/internal/process_lock.hpp"
#include "core/src/engine/engine.hpp"

namespace berth::detail {
namespace {

/// An engine is held as a bound block holds it, so that it still learns when its last owner has gone. A
/// wrapper has no such way, and is simply owned.
struct Default {
  std::shared_ptr<AllocatorInterface> held;
  std::weak_ptr<AllocatorInterface> owners;
  std::shared_ptr<IdleBound> idle = std::make_shared<IdleBound>();

  [[nodiscard]] bool is_wrapper() const noexcept { return held.get() != &HandleAccess::engine(*held); }
  /// `copies` of this exist, besides that in the list.
  [[nodiscard]] bool is_owned(long copies) const noexcept {
    return owners.use_count() > (is_wrapper() ? 1 + copies : 0);
  }

  /// An engine's Handles need no help to find it. A wrapper's own it.
  [[nodiscard]] bool has_raw_blocks() const {
    Engine& engine = HandleAccess::engine(*held);
    const Lock lock = lock_or_visit(engine.lock());
    bool is_found = false;
    engine.blocks().for_each([&](const Block& block) { is_found |= block.is_unbound(); });
    return is_found;
  }
};

/// Oldest first, and guarded by the process lock. Never destroyed: frees may come during exit.
std::vector<Default>& defaults() {
  static auto* const all = new std::vector<Default>;
  return *all;
}

void drop_the_unneeded() {
  std::vector<Default> unowned;  // Declared first, so that they end unlocked.
  std::unique_lock lock(process_lock());
  for (const Default& one : defaults()) {
    if (!one.is_owned(0)) unowned.push_back(one);
  }
  for (const Default& one : unowned) {
    lock.unlock();
    const bool is_needed = one.has_raw_blocks();
    if (is_needed) one.idle->keep(*one.held, 0, IdleBound::when_replaced);
    lock.lock();
    if (!is_needed && !one.is_owned(1))
      std::erase_if(defaults(), [&](const Default& any) { return any.held == one.held; });
  }
}

}  // namespace

std::shared_ptr<AllocatorInterface> DefaultAllocators::add(
    const std::shared_ptr<AllocatorInterface>& allocator) {
  Engine& engine = HandleAccess::engine(*allocator);
  engine.raw_blocks().note_being_a_default();
  Default added{allocator, allocator};
  if (!added.is_wrapper()) {
    engine.bound_blocks().add_hold();
    added.held = {&engine, [](Engine* held) { held->end_if(held->bound_blocks().drop_hold()); }};
  }
  const std::lock_guard guard(process_lock());
  for (const Default& known : defaults()) {
    if (known.held == allocator) return known.owners.lock();
  }
  defaults().push_back(added);
  return allocator;
}

void DefaultAllocators::prune() noexcept {
  try {
    drop_the_unneeded();
  } catch (const std::bad_alloc&) {
    return;  // A later one will do it.
  }
}

std::shared_ptr<AllocatorInterface> DefaultAllocators::prune_after(
    std::shared_ptr<AllocatorInterface> allocator) {
  if (allocator == nullptr) return nullptr;
  AllocatorInterface* const pointer = allocator.get();
  auto let_go = [held = std::move(allocator)](void* /*pointer*/) mutable noexcept {
    held.reset();
    prune();
  };
  return {std::shared_ptr<void>(nullptr, std::move(let_go)), pointer};
}

std::shared_ptr<AllocatorInterface> DefaultAllocators::owner_of(const void* pointer) {
  std::unique_lock lock(process_lock());
  const std::vector<Default> all = defaults();
  lock.unlock();
  const auto owner =
      std::find_if(all.rbegin(), all.rend(), [&](const Default& one) { return one.held->owns(pointer); });
  return owner != all.rend() ? owner->held : nullptr;
}

bool DefaultAllocators::free_in(std::shared_ptr<AllocatorInterface> owner, void* pointer) {
  if (owner == nullptr) return false;
  if (HandleAccess::deallocate(*owner, pointer) != 0) FailureNote::latest().code = 0;
  owner.reset();
  prune();
  return true;
}

}  // namespace berth::detail
