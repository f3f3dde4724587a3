#include "api/check/contents.hpp"
#include "api/check/faulty_backend.hpp"
#include "api/check/rules.hpp"

namespace berth::detail {
namespace {

constexpr std::size_t most_refusals = 1000;

/// Allocates raw blocks until one fails, or `most` are held.
std::vector<void*> exhaust(Trial& trial, std::size_t bytes, std::size_t most = unlimited) {
  std::vector<void*> blocks;
  while (void* const block = blocks.size() < most ? trial.memory().try_allocate(bytes) : nullptr)
    blocks.push_back(block);
  trial.require_no_report();
  // A policy may well round each size up to twice as much, and keep some of the capacity back.
  if (blocks.size() < std::min(most, Trial::usual_capacity / bytes / 4)) {
    fail_rule("only " + std::to_string(blocks.size()) + " blocks of " + format_size(bytes) + " fit in " +
              format_size(Trial::usual_capacity));
  }
  return blocks;
}

void deallocate_all(AllocatorInterface& memory, const std::vector<void*>& blocks) {
  for (void* block : blocks) memory.deallocate(block);
}

void the_capacity_holds_and_failure_is_clean(Trial& trial) {
  trial.need_capacity();
  AllocatorInterface& memory = trial.memory();
  const std::size_t available = memory.available();
  const std::vector<void*> blocks = exhaust(trial, 2_MiB);
  for (std::size_t i = 0; i < blocks.size(); ++i) fill(memory, blocks[i], 1000, i);
  require(memory.available() <= available - blocks.size() * 2_MiB, "available counts live bytes");

  try {
    static_cast<void>(memory.make_handle(2_MiB));
    fail_rule("a request that had just failed was served");
  } catch (const OutOfMemory& error) {
    require_equal(error.shortage().requested_bytes, 2_MiB, "the shortage's requested_bytes");
    require_equal(error.shortage().live_bytes, blocks.size() * 2_MiB, "the shortage's live_bytes");
  }
  require(memory.stats().peak_reserved_bytes <= Trial::usual_capacity, "more than the capacity was reserved");
  for (std::size_t i = 0; i < blocks.size(); ++i)
    require(holds(memory, blocks[i], 1000, i), "a block lost its contents");
  deallocate_all(memory, blocks);
  require_equal(memory.available(), available, "available after all is freed");
}

void memory_freed_in_small_blocks_serves_large_ones(Trial& trial) {
  AllocatorInterface& memory = trial.memory();
  const std::size_t large = trial.largest_fresh_block();
  require(large != 0, "no block of an eighth of the capacity fits");
  deallocate_all(memory, exhaust(trial, 32_KiB, 1500));
  memory.deallocate(memory.allocate(large));
}

void the_pressure_callback_can_make_room(Trial& trial) {
  trial.need_capacity();
  AllocatorInterface& memory = trial.memory();
  std::vector<void*> blocks = exhaust(trial, 2_MiB);
  std::size_t calls = 0;
  bool is_as_promised = true;
  memory.set_pressure_callback([&](const Pressure& pressure) {
    // It runs unlocked, and is not called again from within.
    const bool has_failed = memory.try_allocate(Trial::usual_capacity) == nullptr;
    is_as_promised &= has_failed && pressure.requested_bytes == 2_MiB && pressure.earlier_calls == calls++;
    if (blocks.empty()) return false;
    memory.deallocate(blocks.back());
    blocks.pop_back();
    return true;
  });
  const Handle handle = memory.make_handle(2_MiB);
  require(calls != 0 && is_as_promised, "the callback was not called as promised");
  deallocate_all(memory, blocks);
}

void the_pressure_callback_may_allocate_and_throw(Trial& trial) {
  struct Refusal {};
  trial.need_capacity();
  AllocatorInterface& memory = trial.memory();
  // NOLINTNEXTLINE(clang-analyzer-deadcode.DeadStores): it does not follow the catch.
  const Handle kept = filled_handle(memory, 1000, 1);
  Handle made_inside;
  memory.set_pressure_callback([&](const Pressure& /*pressure*/) -> bool {
    made_inside = filled_handle(memory, 1000, 2);
    memory.rebalance();
    throw Refusal();
  });
  try {
    static_cast<void>(memory.make_handle(Trial::usual_capacity + 1));
    fail_rule("a request for more than was free was served");
  } catch (const Refusal&) {
    memory.set_pressure_callback(nullptr);
  }
  require(holds(memory, kept, 1) && holds(memory, made_inside, 2), "a block lost its contents");
  require_equal(memory.stats().live_blocks, 2, "live_blocks");
}

void a_backend_may_refuse_while_memory_is_idle(Trial& outer) {
  outer.drop_allocator();  // A region has room for one.
  check::Subject subject = outer.subject();
  const auto account = make_backend_faulty(subject);
  Trial trial(subject);
  AllocatorInterface& memory = trial.memory();

  // Idle memory between live blocks, and after them.
  std::vector<void*> kept;
  std::vector<void*> freed;
  for (std::size_t i = 0; i < 7; ++i) {
    void* const block = memory.allocate(3_MiB);
    fill(memory, block, 1000, i / 2);
    (i % 2 != 0 ? kept : freed).push_back(block);
  }
  deallocate_all(memory, freed);
  account->limit = memory.stats().reserved_bytes;
  for (const std::size_t bytes : {30_MiB, 14_MiB, 7_MiB, 24_MiB}) {
    account->refusals_left = most_refusals;
    memory.deallocate(memory.try_allocate(bytes));
    trial.require_no_report();
  }

  for (std::size_t i = 0; i < kept.size(); ++i)
    require(holds(memory, kept[i], 1000, i), "a block lost its contents");
  deallocate_all(memory, kept);
  trial.require_room_for(3_MiB);
  trial.finish();
}

void trim_releases_only_what_is_idle(Trial& trial) {
  AllocatorInterface& memory = trial.memory();
  const Handle kept = filled_handle(memory, 1000, 1);
  memory.make_handle(12_MiB).reset();
  const std::size_t before = memory.stats().reserved_bytes;
  require_equal(memory.trim({.keep_bytes = before}), 0, "what a trim to the reserved bytes released");
  const std::size_t released = memory.trim();
  require_equal(memory.stats().reserved_bytes, before - released, "reserved_bytes");
  require_equal(memory.trim(), 0, "what a second trim released");
  require(holds(memory, kept, 1), "a block lost its contents");
}

void growing_and_trimming_again_leaves_no_more(Trial& outer) {
  outer.drop_allocator();
  check::Subject subject = outer.subject();
  const auto account = make_backend_faulty(subject);
  Trial trial(subject);
  AllocatorInterface& memory = trial.memory();
  const auto reserved_after_a_cycle = [&] {
    // Addresses are most easily lost by a request that gets them, and then no memory.
    account->limit = 0;
    account->refusals_left = most_refusals;
    for (const std::size_t bytes : {1_KiB, 7_MiB, Trial::usual_capacity + 1})
      memory.deallocate(memory.try_allocate(bytes));
    account->limit = unlimited;
    for (const std::size_t bytes : {1_KiB, 7_MiB}) memory.make_handle(bytes).reset();
    const Stats idle = memory.stats();
    require(idle.largest_free_bytes != 0 || idle.reserved_bytes < 7_MiB,
            "largest_free_bytes is 0 with nothing live");
    memory.trim();
    return memory.stats().reserved_bytes;
  };
  const std::size_t first = reserved_after_a_cycle();
  std::size_t settled_addresses = 0;
  for (int cycle = 1; cycle < 6; ++cycle) {
    require(reserved_after_a_cycle() <= first, "segments pile up that no trim releases");
    // A policy may keep a few ranges for good, since they hold no memory.
    if (cycle == 2) settled_addresses = account->addresses;
  }
  require(account->addresses <= settled_addresses, "reserved addresses pile up that no trim releases");
  trial.finish();
}

void shrinking_a_block_needs_no_room(Trial& trial) {
  trial.need_capacity();
  AllocatorInterface& memory = trial.memory();
  std::vector<void*> blocks = exhaust(trial, 4_MiB);
  fill(memory, blocks[0], 1000, 1);
  blocks[0] = memory.reallocate(blocks[0], 4_MiB - 1_KiB);
  require_equal(memory.size_of(blocks[0]), 4_MiB - 1_KiB, "size_of");
  require(holds(memory, blocks[0], 1000, 1), "the block lost its contents");
  deallocate_all(memory, blocks);
}

}  // namespace

std::vector<Rule> pressure_rules() {
  return {
      BERTH_RULE(the_capacity_holds_and_failure_is_clean),
      BERTH_RULE(memory_freed_in_small_blocks_serves_large_ones),
      BERTH_RULE(the_pressure_callback_can_make_room),
      BERTH_RULE(the_pressure_callback_may_allocate_and_throw),
      BERTH_RULE(a_backend_may_refuse_while_memory_is_idle),
      BERTH_RULE(trim_releases_only_what_is_idle),
      BERTH_RULE(growing_and_trimming_again_leaves_no_more),
      BERTH_RULE(shrinking_a_block_needs_no_room),
  };
}

}  // namespace berth::detail
