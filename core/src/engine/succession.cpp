#include "core/internal/succession.hpp"

#include <algorithm>
#include <vector>

#include "core/internal/process_lock.hpp"
#include "core/src/engine/engine.hpp"

namespace berth::detail {
namespace {

/// An engine is held as a bound block holds it, so that it still learns when its last owner has gone. A
/// wrapper has no such way, and is simply owned.
struct Successor {
  std::shared_ptr<AllocatorInterface> held;
  std::weak_ptr<AllocatorInterface> owners;

  [[nodiscard]] bool is_wrapper() const noexcept { return held.get() != &HandleAccess::engine(*held); }
  /// `copies` of this exist, besides that in the list.
  [[nodiscard]] bool is_owned(long copies) const noexcept {
    return owners.use_count() > (is_wrapper() ? 1 + copies : 0);
  }

  /// An engine's Handles need no help to get home. A wrapper's own it.
  [[nodiscard]] bool has_raw_blocks() const {
    const Store& store = HandleAccess::engine(*held).store();
    const std::lock_guard guard(store.lock);
    bool is_found = false;
    store.heap.records()->for_each([&](const Block& block) { is_found |= block.kind == Block::Kind::raw; });
    return is_found;
  }
};

/// Oldest first, and guarded by the process lock. Never destroyed: frees may come during exit.
std::vector<Successor>& successors() {
  static auto* const all = new std::vector<Successor>;
  return *all;
}

void drop_the_unneeded() {
  std::vector<Successor> unowned;  // Declared first, so that they end unlocked.
  Lock lock(process_lock());
  for (const Successor& one : successors()) {
    if (!one.is_owned(0)) unowned.push_back(one);
  }
  for (const Successor& one : unowned) {
    lock.unlock();
    const bool is_needed = one.has_raw_blocks();
    lock.lock();
    if (!is_needed && !one.is_owned(1))
      std::erase_if(successors(), [&](const Successor& any) { return any.held == one.held; });
  }
}

}  // namespace

std::shared_ptr<AllocatorInterface> Succession::add(const std::shared_ptr<AllocatorInterface>& allocator) {
  Engine& engine = HandleAccess::engine(*allocator);
  engine.join_succession();
  Successor added{allocator, allocator};
  if (!added.is_wrapper()) {
    engine.retain();
    added.held = {&engine, [](Engine* held) { held->drop_bound_block(); }};
  }
  const std::lock_guard guard(process_lock());
  for (const Successor& known : successors()) {
    if (known.held == allocator) return known.owners.lock();
  }
  successors().push_back(added);
  return allocator;
}

void Succession::prune() noexcept {
  try {
    drop_the_unneeded();
  } catch (const std::bad_alloc&) {
    return;  // A later one will do it.
  }
}

std::shared_ptr<AllocatorInterface> Succession::prune_after(std::shared_ptr<AllocatorInterface> allocator) {
  if (allocator == nullptr) return nullptr;
  AllocatorInterface* const pointer = allocator.get();
  auto let_go = [held = std::move(allocator)](void* /*pointer*/) mutable noexcept {
    held.reset();
    prune();
  };
  return {std::shared_ptr<void>(nullptr, std::move(let_go)), pointer};
}

std::shared_ptr<AllocatorInterface> Succession::owner_of(const void* pointer) {
  Lock lock(process_lock());
  const std::vector<Successor> all = successors();
  lock.unlock();
  const auto owner =
      std::find_if(all.rbegin(), all.rend(), [&](const Successor& one) { return one.held->owns(pointer); });
  return owner != all.rend() ? owner->held : nullptr;
}

bool Succession::send_home(void* pointer, std::shared_ptr<AllocatorInterface> home) {
  if (home == nullptr) return false;
  if (HandleAccess::deallocate(*home, pointer) != 0) FailureNote::latest().code = 0;
  home.reset();
  prune();
  return true;
}

}  // namespace berth::detail
