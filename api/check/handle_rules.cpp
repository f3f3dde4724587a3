#include <berth/handle_reference.hpp>

#include "api/check/contents.hpp"
#include "api/check/pattern.hpp"
#include "api/check/rules.hpp"

namespace berth::detail {
namespace {

void bind_and_unbind_keep_the_bytes(Trial& trial) {
  AllocatorInterface& memory = trial.memory();
  void* raw = memory.allocate(5000);
  fill(memory, raw, 5000, 1);
  Handle handle;
  require(!memory.is_bound(handle), "an empty Handle counts as bound");
  memory.bind(raw, handle);
  require(memory.is_bound(handle) && memory.is_bound(raw, handle), "the Handle does not count as bound");
  require(!memory.is_bound(&handle, handle), "the Handle counts as bound to another pointer");
  require(!trial.make_allocator()->is_bound(handle), "another allocator claims the Handle");
  require_equal(handle.size(), 5000, "the Handle's size");

  memory.rebalance();
  raw = memory.unbind(handle);
  require(!handle, "unbind did not empty the Handle");
  require(holds(memory, raw, 5000, 1), "the block lost its contents");
  memory.bind(raw, handle);
  memory.unbind_and_deallocate(handle);
  require(!handle, "unbind_and_deallocate did not empty the Handle");
}

void assigning_a_handle_frees_its_old_block(Trial& trial) {
  AllocatorInterface& memory = trial.memory();
  Handle first = filled_handle(memory, 100, 1);
  Handle second = filled_handle(memory, 200, 2);
  const HandleReference reference = first;
  second = std::move(first);
  require_equal(memory.stats().live_bytes, 100, "live_bytes");
  require(holds(memory, second, 1) && *reference == *second, "the block did not go with its Handle");

  Handle& same = second;
  second = std::move(same);
  require(second && holds(memory, second, 1), "assigning a Handle to itself lost its block");
}

void pins_nest_and_hold_the_block_still(Trial& trial) {
  AllocatorInterface& memory = trial.memory();
  std::vector<Handle> row(3);
  for (std::size_t i = 0; i < row.size(); ++i) row[i] = filled_handle(memory, 100_KiB, i);
  const Pin outer = row[2].pin();
  void* const address = outer.get();
  require(row[2].try_pin().get() == address, "a second pin has another address");
  row[2].pin().reset();
  row[0].reset();
  memory.rebalance();
  require(*row[2] == address, "a pinned block moved");
  require_equal(outer.size(), 100_KiB, "the pin's size");
  require(holds(memory, row[1], 1) && holds(memory, row[2], 2), "a block lost its contents");
}

void a_pins_region_names_the_same_bytes(Trial& trial) {
  AllocatorInterface& memory = trial.memory();
  const Handle first = filled_handle(memory, 1000, 1);
  const Pin pin = filled_handle(memory, 1000, 2).pin();
  memory.backend()->fill(pin.region(), std::byte{7}, pin.size(), {});
  require(is_all(memory, {pin.get()}, pin.size(), 7), "the region is not the block");
  require(holds(memory, first, 1), "another block lost its contents");
}

void a_pin_keeps_a_block_beyond_its_handle(Trial& trial) {
  AllocatorInterface& memory = trial.memory();
  Handle handle = filled_handle(memory, 1000, 1);
  const HandleReference reference = handle;
  Pin first = handle.pin();
  Pin second = reference.pin();
  handle.reset();
  require(reference.expired(), "a reference outlived its Handle");
  first.reset();
  const Handle other = filled_handle(memory, 1000, 2);
  require_equal(memory.stats().live_blocks, 2, "live_blocks");
  require(holds(memory, second.get(), 1000, 1), "the pinned block lost its contents");
  second.reset();
  require_equal(memory.stats().live_blocks, 1, "live_blocks after the last pin");
}

void references_expire_for_good(Trial& trial) {
  AllocatorInterface& memory = trial.memory();
  Handle handle = memory.make_handle(100);
  const HandleReference before_unbind = handle;
  memory.bind(memory.unbind(handle), handle);
  const HandleReference before_reset = handle;
  require(before_reset && !before_reset.expired(), "a new reference has expired");
  handle.reset();
  handle = memory.make_handle(100);  // Most likely the same record, at the same address.

  for (const HandleReference& reference : {before_unbind, before_reset, HandleReference()}) {
    require(reference.expired() && !reference && !reference.pin() && *reference == nullptr,
            "an expired reference came back to life");
  }
}

void handles_and_pins_keep_the_allocator_alive(Trial& trial) {
  const std::weak_ptr<Backend> backend = trial.memory().backend();
  // A subject may give the same backend each time, which then shows nothing.
  const bool is_own_backend = trial.make_allocator()->backend() != backend.lock();
  Handle handle = filled_handle(trial.memory(), 1000, 1);
  const HandleReference reference = handle;
  trial.drop_allocator();

  Pin pin = handle.deep_copy().pin();
  handle.reset();
  require(!backend.expired(), "the allocator ended under a pin");
  require(has_pattern(*backend.lock(), {pin.get()}, 1000, 1), "the block lost its contents");
  pin.reset();
  require(backend.expired() || !is_own_backend, "the allocator outlived its last pin");
  require(reference.expired() && !reference.pin(), "a reference outlived its allocator");
}

void a_deep_copy_has_bytes_of_its_own(Trial& trial) {
  AllocatorInterface& memory = trial.memory();
  const Handle original = filled_handle(memory, 70'000, 1);
  const Handle copy = original.deep_copy();
  fill(memory, *original, original.size(), 2);
  require_equal(copy.size(), 70'000, "the copy's size");
  require(memory.is_bound(copy), "the copy is not this allocator's");
  require(holds(memory, copy, 1), "the copy lacks the original's contents");
}

void a_handle_migrates_with_its_references(Trial& trial) {
  AllocatorInterface& memory = trial.memory();
  const std::shared_ptr<AllocatorInterface> other = trial.make_allocator();
  Handle handle = filled_handle(memory, 70'000, 1);
  const HandleReference reference = handle;
  for (AllocatorInterface* const home : {other.get(), &memory}) {
    handle.migrate(*home);
    require(home->is_bound(*reference, handle), "the Handle or its reference was left behind");
    require(holds(*home, handle, 1), "the block lost its contents");
  }
  require_equal(other->stats().live_blocks, 0, "live_blocks of the allocator that it left");
}

}  // namespace

std::vector<Rule> handle_rules() {
  return {
      BERTH_RULE(bind_and_unbind_keep_the_bytes),
      BERTH_RULE(assigning_a_handle_frees_its_old_block),
      BERTH_RULE(pins_nest_and_hold_the_block_still),
      BERTH_RULE(a_pins_region_names_the_same_bytes),
      BERTH_RULE(a_pin_keeps_a_block_beyond_its_handle),
      BERTH_RULE(references_expire_for_good),
      BERTH_RULE(handles_and_pins_keep_the_allocator_alive),
      BERTH_RULE(a_deep_copy_has_bytes_of_its_own),
      BERTH_RULE(a_handle_migrates_with_its_references),
  };
}

}  // namespace berth::detail
