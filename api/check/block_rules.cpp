#include <algorithm>
#include <array>
#include <cstdint>

#include <berth/berth.hpp>

#include "api/check/contents.hpp"
#include "api/check/rules.hpp"

namespace berth::detail {
namespace {

void blocks_keep_their_own_bytes(Trial& trial) {
  AllocatorInterface& memory = trial.memory();
  const std::vector<std::size_t> sizes{1, 63, 64, 65, 1000, 32_KiB, 32_KiB + 1, 1_MiB, 1_MiB + 1, 5_MiB};
  std::vector<void*> blocks;
  for (const std::size_t size : sizes) {
    blocks.push_back(memory.allocate(size));
    fill(memory, blocks.back(), size, size);
  }
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    require(memory.owns(blocks[i]), "the allocator does not own its block");
    require_equal(memory.size_of(blocks[i]), sizes[i], "size_of");
    require(holds(memory, blocks[i], sizes[i], sizes[i]), "a block lost its contents");
    memory.deallocate(blocks[i]);
    require(!memory.owns(blocks[i]), "the allocator still owns a freed block");
  }
}

void zero_bytes_give_nothing(Trial& trial) {
  AllocatorInterface& memory = trial.memory();
  const Stats before = memory.stats();
  require(memory.allocate(0) == nullptr && memory.try_allocate(0) == nullptr, "zero bytes gave a block");
  Handle handle = memory.make_handle(0);
  require(!handle && !handle.pin() && !handle.deep_copy() && *handle == nullptr, "zero bytes gave a Handle");
  memory.bind(nullptr, handle);
  require(memory.unbind(handle) == nullptr, "an empty Handle gave a block");
  require(memory.size_of(nullptr) == 0 && !memory.owns(nullptr), "null is taken for a block");
  memory.deallocate(nullptr);
  require(memory.stats() == before, "the stats changed");
}

void require_aligned(const Trial& trial, const Handle& block, std::size_t alignment) {
  const Pin pin = block.pin();
  const std::size_t position =
      trial.backend().addressable ? reinterpret_cast<std::uintptr_t>(pin.get()) : pin.region().offset;
  if (position % std::max(alignment, trial.backend().alignment) != 0)
    fail_rule("a block lacks its alignment of " + std::to_string(alignment));
}

void blocks_are_aligned(Trial& trial) {
  AllocatorInterface& memory = trial.memory();
  // It takes the start of the first segment, where any alignment is easy.
  const Pin first = memory.make_handle(100).pin();
  for (const std::size_t alignment :
       {0_KiB, std::size_t{1}, 1_KiB / 2, 4_KiB, 64_KiB, 2_MiB, 4_MiB, 8_MiB, 16_MiB, 32_MiB, 1_GiB}) {
    // One block may be aligned by chance.
    std::array<Handle, 2> blocks;
    try {
      for (Handle& block : blocks) {
        block = memory.make_handle(100, {.alignment = alignment});
        require_aligned(trial, block, alignment);
      }
    } catch (const OutOfMemory&) {
      if (alignment <= 2_MiB) throw;  // A larger one may be refused, but not ignored.
    }
    blocks[0].reset();
    memory.rebalance();
    require_aligned(trial, blocks[1], alignment);
  }
}

void zeroed_blocks_are_zero_when_reused(Trial& trial) {
  AllocatorInterface& memory = trial.memory();
  for (const std::size_t size : {std::size_t{100}, 3_MiB}) {
    filled_handle(memory, size, 1).reset();
    const Handle zeroed = memory.make_handle(size, {.zeroed = true});
    require(is_all(memory, {zeroed.pin().get()}, size, 0), "a zeroed block is not zero");
  }
}

void reallocate_keeps_contents_and_alignment(Trial& trial) {
  AllocatorInterface& memory = trial.memory();
  void* block = memory.reallocate(nullptr, 1000, {.alignment = 4_KiB});
  void* const neighbour = memory.allocate(1000);
  fill(memory, block, 1000, 1);
  fill(memory, neighbour, 1000, 2);

  block = memory.reallocate(block, 3_MiB, {.zeroed = true});
  require_equal(memory.size_of(block), 3_MiB, "size_of");
  require(holds(memory, block, 1000, 1), "growing a block lost its contents");
  require(is_all(memory, {block, 1000}, 3_MiB - 1000, 0), "the added bytes are not zero");
  require(!trial.backend().addressable || reinterpret_cast<std::uintptr_t>(block) % 4_KiB == 0,
          "growing a block lost its alignment");

  block = memory.reallocate(block, 500);
  require(holds(memory, block, 500, 1), "shrinking a block lost its contents");
  require(holds(memory, neighbour, 1000, 2), "the next block lost its contents");
  require_equal(memory.stats().live_bytes, 1500, "live_bytes");
  require(memory.reallocate(block, 0) == nullptr, "zero bytes gave a block");
  memory.deallocate(neighbour);
}

void a_failed_reallocate_leaves_the_block(Trial& trial) {
  AllocatorInterface& memory = trial.memory();
  void* const block = memory.allocate(1000);
  fill(memory, block, 1000, 1);
  const std::size_t too_much = trial.subject().bounded ? Trial::usual_capacity + 1 : std::size_t{1} << 60U;
  require_error(ErrorCode::out_of_memory, [&] { return memory.reallocate(block, too_much); });
  require_equal(memory.size_of(block), 1000, "size_of");
  require(holds(memory, block, 1000, 1), "the block lost its contents");
  memory.deallocate(block);
}

void stats_are_exact(Trial& trial) {
  AllocatorInterface& memory = trial.memory();
  void* const first = memory.allocate(1001);
  memory.deallocate(memory.allocate(3_MiB + 7));
  Stats stats = memory.stats();
  require_equal(stats.live_bytes, 1001, "live_bytes");
  require_equal(stats.live_blocks, 1, "live_blocks");
  require_equal(stats.peak_live_bytes, 3_MiB + 1008, "peak_live_bytes");
  require(stats.peak_reserved_bytes >= stats.peak_live_bytes, "less was reserved than was live");
  require(stats.backend_calls != 0, "no backend call was counted");

  memory.reset_peaks();
  stats = memory.stats();
  require_equal(stats.peak_live_bytes, 1001, "peak_live_bytes after reset_peaks");
  require_equal(stats.peak_reserved_bytes, stats.reserved_bytes, "peak_reserved_bytes after reset_peaks");
  memory.deallocate(first);
}

void the_same_calls_give_the_same_offsets(Trial& trial) {
  const auto offsets_on = [](AllocatorInterface& memory) {
    std::vector<Handle> blocks(20);
    std::vector<std::size_t> offsets;
    for (std::size_t i = 0; i < 200; ++i) {
      Handle& block = blocks[i * 7 % blocks.size()];
      block = memory.make_handle(1 + i * i * 997 % 200_KiB);
      if (i % 50 == 49) memory.rebalance();
      offsets.push_back(block.pin().region().offset);
    }
    return offsets;
  };
  require(offsets_on(trial.memory()) == offsets_on(*trial.make_allocator()),
          "two allocators placed the same requests differently");
}

void blocks_are_aligned_in_a_region_that_is_not(Trial& trial) {
  if (trial.backend().kind != "host") skip_rule("it needs the host's memory");
  const std::shared_ptr<AllocatorInterface> source = make_allocator("host", "direct:check=off");
  const Pin buffer = source->make_handle(2 * Trial::usual_capacity, {.alignment = 4_KiB}).pin();
  check::Subject skewed = trial.subject();
  skewed.make_backend = [&] {
    return make_backend(Region{static_cast<std::byte*>(buffer.get()) + 192, buffer.size() - 192});
  };
  if (!works_on_its_backend(skewed)) skip_rule("the policy cannot work in a region");
  Trial in_region(skewed);
  for (const std::size_t alignment : {128_KiB, 1_KiB / 8, 4_KiB}) {
    const Handle block = in_region.memory().make_handle(1000, {.alignment = alignment});
    require(reinterpret_cast<std::uintptr_t>(*block) % alignment == 0,
            "a block lacks its alignment: see Segment::skew");
  }
  in_region.finish();
}

void raw_blocks_left_at_the_end_are_leaks(Trial& trial) {
  static_cast<void>(trial.memory().allocate(100));
  trial.drop_allocator();
  trial.require_report(ErrorCode::leak);
}

}  // namespace

std::vector<Rule> block_rules() {
  return {
      BERTH_RULE(blocks_keep_their_own_bytes),
      BERTH_RULE(zero_bytes_give_nothing),
      BERTH_RULE(blocks_are_aligned),
      BERTH_RULE(blocks_are_aligned_in_a_region_that_is_not),
      BERTH_RULE(zeroed_blocks_are_zero_when_reused),
      BERTH_RULE(reallocate_keeps_contents_and_alignment),
      BERTH_RULE(a_failed_reallocate_leaves_the_block),
      BERTH_RULE(stats_are_exact),
      BERTH_RULE(the_same_calls_give_the_same_offsets),
      BERTH_RULE(raw_blocks_left_at_the_end_are_leaks),
  };
}

}  // namespace berth::detail
