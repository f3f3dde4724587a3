#include "core/src/engine/inspection.hpp"

#include <algorithm>
#include <stdexcept>
#include <tuple>

#include "core/internal/text.hpp"

namespace berth::detail {
namespace {

/// The blocks for which `wanted` holds, by segment and offset.
template <class Predicate>
std::vector<const Block*> sorted_blocks(const Store& store, Predicate wanted) {
  std::vector<const Block*> blocks;
  store.heap.records()->for_each([&](const Block& block) {
    if (wanted(block) && block.is_placed()) blocks.push_back(&block);
  });
  std::sort(blocks.begin(), blocks.end(), [](const Block* one, const Block* other) {
    return std::tie(one->placement.segment, one->placement.offset) <
           std::tie(other->placement.segment, other->placement.offset);
  });
  return blocks;
}

bool starts_before(const Block& block, SegmentId segment, std::size_t end) {
  return block.placement.segment == segment && block.placement.offset < end;
}

std::size_t largest_free(const Store& store) {
  if (!store.has_stream_pools()) {
    if (const std::optional<std::size_t> known = store.heap.policy().largest_free(store.heap)) return *known;
  }
  const std::vector<const Block*> blocks = sorted_blocks(
      store, [](const Block& block) { return block.is_live() || block.kind == Block::Kind::pending; });
  std::size_t largest = 0;
  auto block = blocks.begin();
  for (SegmentId id = 0; id < store.segments.entries().size(); ++id) {
    const SegmentTable::Entry* const entry = store.segments.find(id);
    if (entry == nullptr) continue;
    store.segments.for_each_mapped(entry->segment, [&](std::size_t offset, std::size_t bytes) {
      std::size_t end = offset;
      for (; block != blocks.end() && starts_before(**block, id, offset + bytes); ++block) {
        largest = std::max(largest, (*block)->placement.offset - end);
        end = (*block)->placement.offset + (*block)->placement.size;
      }
      largest = std::max(largest, offset + bytes - end);
    });
  }
  return largest;
}

std::string advice_with_tiers(const Store& store, std::size_t bytes) {
  if (bytes > store.limit())
    return "What is pinned at once must fit the capacity: pin less at a time, or raise the capacity.";
  if (const std::optional<OutOfMemory>& refusal = store.residences->refusal)
    return std::string("No more can be spilled: ") + refusal->what() + ".";
  if (store.segments.backend_refused() && store.segments.reserved_bytes() < bytes)
    return "The backend has no more: free memory wherever else it is in use.";
  return "Pinned, raw and keep_resident blocks cannot be spilled, and fill or split the room: drop pins, "
         "take them together with pin_all, bind raw blocks, or raise the capacity.";
}

std::string advice(const Store& store, const Shortage& shortage, std::size_t raw_bytes, bool moves_blocks) {
  const std::size_t bytes = shortage.requested_bytes;
  if (store.ledger.live_blocks() >= store.heap.max_blocks()) {
    return "All " + std::to_string(store.heap.max_blocks()) + " blocks are in use: raise max_blocks.";
  }
  if (bytes > store.device.traits().max_segment_bytes) {
    return "The backend gives at most " + format_size(store.device.traits().max_segment_bytes) +
           " in one piece.";
  }
  const std::size_t rounded = align_up(bytes, store.heap.default_alignment());
  if (store.residences != nullptr) return advice_with_tiers(store, rounded);
  if (rounded > store.available()) {
    const std::string missing = format_size(rounded - store.available());
    return "The bytes are not there: free " + missing +
           (store.limit() == store.segments.capacity() ? ", or raise the capacity by as much." : ".");
  }
  if (store.segments.backend_refused() && moves_blocks && store.available() != unlimited) {
    return "The free bytes are split between segments: set a capacity, so that there is only one.";
  }
  // More than the odd ends of pages would explain.
  const std::size_t stranded = shortage.reserved_bytes - store.ledger.placed_bytes;
  if (store.segments.has_pieces() && stranded >= std::max(rounded / 4, shortage.reserved_bytes / 16)) {
    return format_size(stranded) +
           " is free inside large pieces that live blocks keep: give the policy a page, as in page=2MiB.";
  }
  if (store.segments.backend_refused())
    return "The backend has no more: free blocks, here or wherever else its memory is in use.";
  if (shortage.largest_free_bytes >= rounded && store.has_stream_pools())
    return "A hole is large enough, but another stream's live blocks keep it: use fewer streams, or raise "
           "the capacity.";
  if (shortage.largest_free_bytes >= rounded) {
    return "A hole is large enough, but its alignment, the policy's rules or a wrapper ruled it out.";
  }
  if (const std::size_t page = store.segments.page(); page != 0) {
    return "The free bytes are only parts of pages of " + format_size(page) +
           ": choose a smaller page, or raise the capacity.";
  }
  if (store.limit() - std::min(store.limit(), shortage.reserved_bytes) >= rounded)
    return "There is room, but the policy made no segment of it, and may need a larger one: raise the "
           "capacity.";
  if (store.stream_pools != nullptr)
    return "The free bytes are split: use the 'paged' policy, or raise the capacity.";
  if (!moves_blocks)
    return "The free bytes are split: use Handles with the 'compacting' policy, or raise the capacity.";
  if (shortage.pinned_bytes + raw_bytes == 0)
    return "The free bytes are split: call rebalance, or raise the capacity.";
  return std::string("Blocks that cannot move split the free bytes: ") +
         (shortage.pinned_bytes != 0 ? "drop pins, " : "") +
         (raw_bytes != 0 ? "bind the " + format_size(raw_bytes) + " of raw blocks, " : "") +
         "or raise the capacity.";
}

}  // namespace

Stats stats_of(const Store& store, std::uint64_t misuses) {
  PlanCounts plans;
  store.for_each_policy([&](const Policy& policy) {
    plans.planned += policy.plan_counts().planned;
    plans.unplanned += policy.plan_counts().unplanned;
  });
  return {.live_bytes = store.ledger.live_bytes,
          .reserved_bytes = store.segments.reserved_bytes(),
          .live_blocks = store.ledger.live_blocks(),
          .peak_live_bytes = store.ledger.peak_live_bytes,
          .peak_reserved_bytes = store.segments.peak_reserved_bytes(),
          .largest_free_bytes = largest_free(store),
          .moved_bytes = store.ledger.moved_bytes,
          .backend_calls = store.segments.backend_calls(),
          .misuses = misuses,
          .remapped_bytes = store.segments.remapped_bytes(),
          .spilled_bytes = store.ledger.spilled_bytes,
          .restored_bytes = store.ledger.restored_bytes,
          .nonresident_bytes = store.residences != nullptr ? store.residences->nonresident_bytes : 0,
          .planned_allocations = plans.planned,
          .unplanned_allocations = plans.unplanned,
          .driver_calls = store.segments.driver_cost().calls,
          .host_waits = store.segments.driver_cost().host_waits};
}

std::vector<SegmentSnapshot> segments_of(const Store& store) {
  const std::vector<const Block*> blocks =
      sorted_blocks(store, [](const Block& block) { return block.is_live(); });
  std::vector<SegmentSnapshot> segments;
  auto next = blocks.begin();
  for (const SegmentTable::Entry& entry : store.segments.entries()) {
    if (entry.base == nullptr) continue;
    store.segments.for_each_mapped(entry.segment, [&](std::size_t offset, std::size_t bytes) {
      segments.push_back({entry.segment.id,
                          static_cast<std::byte*>(entry.base) + offset,
                          bytes,
                          entry.base == store.segments.scratch().base,
                          {}});
      for (; next != blocks.end() && starts_before(**next, entry.segment.id, offset + bytes); ++next) {
        const Block& block = **next;
        segments.back().blocks.push_back({block.address, block.placement.offset - offset, block.size,
                                          block.placement.size, block.alignment(),
                                          block.kind == Block::Kind::bound, block.pins(), block.id});
      }
    });
  }
  return segments;
}

void verify_records(const Store& store) {
  const auto require = [](bool holds, const char* otherwise) {
    if (!holds) throw std::logic_error(std::string("the core's records are wrong: ") + otherwise);
  };
  std::vector<Placement> held;
  std::size_t placed_bytes = 0;
  std::size_t placed_blocks = 0;
  for (const Block* const block :
       sorted_blocks(store, [](const Block& any) { return any.kind != Block::Kind::spare; })) {
    require(store.heap.find(block->address) == block, "a block is not found by its address");
    require(store.segments.admits(block->placement, 1), "a block stands where there is no memory");
    require(!block->is_moving(), "a block is still claimed by a move");
    placed_bytes += block->is_live() ? block->placement.size : 0;
    ++placed_blocks;
    if (!block->is_in_stream_pool() || block->is_unusual) held.push_back(block->placement);
  }
  require(placed_bytes == store.ledger.placed_bytes, "the ledger does not match the blocks");
  std::size_t spilled_blocks = 0;
  store.heap.records()->for_each([&](const Block& block) {
    if (block.kind == Block::Kind::spare) return;
    require(block.is_placed() != block.has(Binding::spilled), "a block is in two places, or in none");
    require(block.is_placed() || store.residences->of(block).copy != nullptr,
            "a spilled block is in no tier");
    spilled_blocks += block.is_placed() ? 0U : 1U;
  });
  require(placed_blocks + spilled_blocks + store.heap.records()->spare() == store.heap.records()->size(),
          "a record was lost");
  store.heap.policy().verify(held);
}

OutOfMemory explain_shortage(const Store& store, std::size_t bytes, bool policy_moves_blocks) {
  Shortage shortage{.requested_bytes = bytes,
                    .live_bytes = store.ledger.live_bytes,
                    .reserved_bytes = store.segments.reserved_bytes(),
                    .largest_free_bytes = largest_free(store)};
  std::size_t raw_bytes = 0;
  store.heap.records()->for_each([&](const Block& block) {
    if (block.kind == Block::Kind::raw) raw_bytes += block.size;
    if (block.kind == Block::Kind::bound && block.is_placed() && block.pins() != 0)
      shortage.pinned_bytes += block.size;
  });
  const std::size_t capacity = store.segments.total_capacity();
  return OutOfMemory("out of memory: asked for " + format_size(bytes) + " with " +
                         format_size(shortage.live_bytes) + " live (" + format_size(shortage.pinned_bytes) +
                         " pinned) and " + format_size(shortage.reserved_bytes) + " reserved" +
                         (capacity == unlimited ? "" : " of a capacity of " + format_size(capacity)) +
                         "; the largest hole is " + format_size(shortage.largest_free_bytes) + ". " +
                         advice(store, shortage, raw_bytes, policy_moves_blocks),
                     shortage);
}

Misuse explain_bad_pointer(const Store& store, const void* pointer) {
  const std::string name = format_pointer(pointer);
  const Block* const exact = store.heap.find(pointer);
  if (exact != nullptr && exact->kind == Block::Kind::bound) {
    return {ErrorCode::bound_pointer, name + " is bound to a Handle: reset the Handle, or unbind it first"};
  }
  const Block* around = nullptr;
  std::size_t depth = 0;
  if (exact == nullptr && store.device.traits().addressable) {
    store.heap.records()->for_each([&](const Block& block) {
      const std::size_t distance =
          reinterpret_cast<std::uintptr_t>(pointer) - reinterpret_cast<std::uintptr_t>(block.address);
      if (block.is_live() && distance < block.placement.size)
        std::tie(around, depth) = std::pair(&block, distance);
    });
  }
  if (around != nullptr) {
    return {ErrorCode::interior_pointer, name + " is " + std::to_string(depth) + " bytes into the block at " +
                                             format_pointer(around->address)};
  }
  if (exact != nullptr || store.segments.has_held(pointer))
    return {ErrorCode::already_free, name + " is already free"};
  return {ErrorCode::foreign_pointer, name + " did not come from this allocator"};
}

}  // namespace berth::detail
