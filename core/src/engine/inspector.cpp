#include "core/src/engine/inspector.hpp"

#include <algorithm>
#include <map>
#include <stdexcept>
#include <tuple>

#include "core/internal/text.hpp"

namespace berth::detail {
namespace {

/// The blocks that have memory and for which `wanted` holds, by segment and offset.
template <class Predicate>
std::vector<const Block*> sorted_blocks(const BlockTable& table, const SegmentTable& segments,
                                        Predicate wanted) {
  std::vector<const Block*> blocks;
  table.for_each([&](const Block& block) {
    if (block.is_spare() || !block.is_placed() || !wanted(block)) return;
    // A tensor that spills in place may have only some of its pages.
    if (!block.is_paged_out() && segments.admits(block.placement, 1)) blocks.push_back(&block);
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

/// The main pool's blocks, with those that threads' heaps have cached.
class WithHeaps final : public BlockView {
 public:
  WithHeaps(const Pool& main, const ThreadHeaps& heaps) noexcept : main_(main), heaps_(heaps) {}

  [[nodiscard]] Mobility mobility(BlockId block) const override { return main_.mobility(block); }
  [[nodiscard]] std::size_t alignment(BlockId block) const override { return main_.alignment(block); }
  void for_each_cached(const std::function<void(const Placement&)>& visit) const override {
    main_.for_each_cached(visit);
    heaps_.for_each_cached([&](const Block& block) { visit(block.placement); });
  }

 private:
  const Pool& main_;
  const ThreadHeaps& heaps_;
};

/// For a spec.
std::string spell_at_least(std::size_t bytes) {
  if (bytes < 1_KiB) return std::to_string(bytes);
  return bytes < 2_MiB ? std::to_string(align_up(bytes, 1_KiB) / 1_KiB) + "KiB"
                       : std::to_string(align_up(bytes, 1_MiB) / 1_MiB) + "MiB";
}

}  // namespace

std::size_t Inspector::largest_free() const {
  if (!stream_pools_.has_any()) {
    std::optional<std::size_t> known = 0;
    pools_.for_each([&](const Pool& pool) {
      if (!known || (pool.named().is_asleep && pools_.has_pages())) return;
      const std::optional<std::size_t> own = &pool == &pools_.main()
                                                 ? pool.policy().largest_free(WithHeaps(pool, heaps_))
                                                 : pool.policy().largest_free(pool);
      known = own ? std::max(known, own) : own;
    });
    if (known) return *known;
  }
  const std::vector<const Block*> blocks =
      sorted_blocks(blocks_, segments_, [](const Block& block) { return block.occupies_its_place(); });
  std::size_t largest = 0;
  auto block = blocks.begin();
  for (SegmentId id = 0; id < segments_.entries().size(); ++id) {
    const SegmentTable::Entry* const entry = segments_.find(id);
    if (entry == nullptr) continue;
    segments_.for_each_mapped(entry->segment, [&](const Pages& pages) {
      const auto [segment, offset, bytes] = pages;
      std::size_t end = offset;
      for (; block != blocks.end() && starts_before(**block, segment, offset + bytes); ++block) {
        largest = std::max(largest, (*block)->placement.offset - end);
        end = (*block)->placement.offset + (*block)->placement.size;
      }
      largest = std::max(largest, offset + bytes - end);
    });
  }
  return largest;
}

std::size_t Inspector::bytes_in_use() const {
  std::size_t total = segments_.scratch().segment.size;
  Pages counted{};
  for (const Block* const block :
       sorted_blocks(blocks_, segments_, [](const Block& any) { return any.occupies_its_place(); })) {
    const Placement& place = block->placement;
    const PageTable* const pages = segments_.page_table(place.segment);
    const std::size_t page = pages != nullptr ? pages->page() : 0;
    const std::size_t whole = segments_.entries()[place.segment].segment.size;
    std::size_t begin = page != 0 ? align_down(place.offset, page) : 0;
    const std::size_t end = page != 0 ? std::min(whole, align_up(place.offset + place.size, page)) : whole;
    if (place.segment == counted.segment) begin = std::max(begin, counted.offset + counted.size);
    total += end - begin;
    counted = {place.segment, begin, end - begin};
  }
  return total;
}

std::string Inspector::raise_the_capacity(std::size_t bytes) const {
  // The request may get nothing of the pages and segments that other blocks keep.
  const std::size_t page = segments_.page();
  std::size_t enough = bytes_in_use() + pools_.kept_idle_bytes() +
                       align_up(bytes + blocks_.guard_bytes(), std::max(page, blocks_.default_alignment()));
  // With more room, the earlier blocks are placed otherwise, and a pool cuts other segments. In random runs
  // that hardly ever took more than this.
  const bool is_in_segments = page == 0 && segments_.entries().size() > 1;
  enough = std::min(enough + enough / (is_in_segments ? 4 : 8), segments_.traits().total_bytes);
  if (blocks_.limit() != segments_.capacity() || enough <= segments_.total_capacity())
    return "raise the capacity.";
  // The page that a small capacity has chosen would change with it.
  const bool names_page = page != 0 && page < 2_MiB;
  return "raise the capacity, as in capacity=" + spell_at_least(enough) +
         (names_page ? ",page=" + spell_at_least(page) : "") + ".";
}

std::string Inspector::advice_with_tiers(std::size_t bytes) const {
  if (bytes > blocks_.limit() && !runtime_remark_)
    return "What is pinned at once must fit the capacity: pin less at a time, or raise the capacity.";
  if (const std::optional<OutOfMemory>& refusal = tiering_->spiller().refusal();
      refusal && bytes <= blocks_.limit())
    return std::string("No more can be spilled: ") + refusal->what() + ".";
  if (segments_.backend_refused() && segments_.reserved_bytes() < bytes)
    return "The backend has no more: free memory wherever else it is in use.";
  if (runtime_remark_) {
    const std::size_t needed = bytes_in_use() + pools_.kept_idle_bytes() + bytes;
    return *runtime_remark_ +
           "What is left cannot spill: the running operator's own arguments and results, the tensors that "
           "the program holds, those of side streams, and any during a capture. Give the modules to "
           "berth.torch.spill_weights, or raise the capacity. The least that would do here is capacity=" +
           spell_at_least(needed + needed / 32 + 2 * segments_.page()) + ".";
  }
  return "Pinned, raw and keep_resident blocks cannot be spilled, and fill or split the room: drop pins, "
         "take them together with pin_all, bind raw blocks, or raise the capacity.";
}

std::string Inspector::advice(const Shortage& shortage, std::size_t raw_bytes) const {
  const std::size_t bytes = shortage.requested_bytes;
  if (blocks_.ledger().live_blocks() >= blocks_.max_blocks()) {
    return "All " + std::to_string(blocks_.max_blocks()) + " blocks are in use: raise max_blocks.";
  }
  if (bytes > segments_.traits().max_segment_bytes) {
    return "The backend gives at most " + format_size(segments_.traits().max_segment_bytes) +
           " in one piece.";
  }
  const std::size_t rounded = align_up(bytes, blocks_.default_alignment());
  if (in_place_ != nullptr)
    return in_place_->advice(rounded) +
           (tiering_->tiers().size() > 1 ? " Tensors go to the first tier alone." : "");
  if (tiering_ != nullptr) return advice_with_tiers(rounded);
  if (rounded > blocks_.available()) {
    const std::string missing = format_size(rounded - blocks_.available());
    return "The bytes are not there: free " + missing + " or more" +
           (blocks_.limit() == segments_.capacity() ? ", or " + raise_the_capacity(bytes) : ".");
  }
  if (!segments_.may_wait_for_device() && shortage.reserved_bytes - blocks_.ledger().placed_bytes >= rounded)
    return "No idle memory can change hands while a graph is being captured: give it back before the "
           "capture.";
  if (const std::size_t kept = pools_.kept_idle_bytes();
      kept != 0 && kept >= rounded - std::min(rounded, segments_.unreserved_bytes())) {
    return format_size(kept) +
           " is idle in pools that keep their pages: take that mark off, put them to sleep, or " +
           (segments_.backend_refused() ? "free memory elsewhere." : raise_the_capacity(bytes));
  }
  if (segments_.backend_refused() && moves_blocks_ && blocks_.available() != unlimited &&
      segments_.capacity() == unlimited) {
    return "The free bytes are split between segments: set a capacity, so that there is only one.";
  }
  // More than the odd ends of pages would explain.
  const std::size_t stranded = shortage.reserved_bytes - blocks_.ledger().placed_bytes;
  if (segments_.has_pieces() && stranded >= std::max(rounded / 4, shortage.reserved_bytes / 16)) {
    return format_size(stranded) +
           " is free inside large pieces that live blocks keep: give the policy a page, as in page=2MiB.";
  }
  if (segments_.backend_refused())
    return "The backend has no more: free blocks, here or wherever else its memory is in use.";
  return advice_on_holes(shortage, raw_bytes);
}

std::string Inspector::advice_on_holes(const Shortage& shortage, std::size_t raw_bytes) const {
  const std::size_t bytes = shortage.requested_bytes;
  const std::size_t rounded = align_up(bytes, blocks_.default_alignment());
  if (shortage.largest_free_bytes >= rounded && stream_pools_.has_any())
    return "A hole is large enough, but another stream's live blocks keep it: use fewer streams, or raise "
           "the capacity.";
  if (shortage.largest_free_bytes >= rounded && pools_.own_policy() != nullptr && !pools_.named().empty())
    return "A hole is large enough, but another pool keeps it: " + raise_the_capacity(bytes);
  if (shortage.largest_free_bytes >= rounded) {
    return "A hole is large enough, but its alignment, the policy's rules or a wrapper ruled it out.";
  }
  if (const std::size_t page = segments_.page(); page != 0) {
    return "The free bytes are only parts of pages of " + format_size(page) + ": choose a smaller page, or " +
           raise_the_capacity(bytes);
  }
  if (blocks_.limit() - std::min(blocks_.limit(), shortage.reserved_bytes) >= rounded)
    return "There is room, but the policy made no segment of it, and may need a larger one: raise the "
           "capacity.";
  if (stream_pools_.is_on())
    return "The free bytes are split: use the 'paged' policy, or " + raise_the_capacity(bytes);
  if (!moves_blocks_)
    return "The free bytes are split: use Handles with the 'compacting' policy, or " +
           raise_the_capacity(bytes);
  if (shortage.pinned_bytes + raw_bytes == 0)
    return "The free bytes are split: call rebalance, or " + raise_the_capacity(bytes);
  return std::string("Blocks that cannot move split the free bytes: ") +
         (shortage.pinned_bytes != 0 ? "drop pins, " : "") +
         (raw_bytes != 0 ? "bind the " + format_size(raw_bytes) + " of raw blocks, " : "") + "or " +
         raise_the_capacity(bytes);
}

std::string Inspector::advice_on_pools() const {
  const NamedPool* largest = nullptr;
  std::size_t asleep = 0;
  for (const std::unique_ptr<NamedPool>& pool : pools_.named()) {
    asleep += pool->is_asleep ? pool->live_bytes : 0;
    if (pool->reserved_bytes > (largest != nullptr ? largest->reserved_bytes : 0)) largest = pool.get();
  }
  std::string text = asleep != 0 ? " Of the live bytes, " + format_size(asleep) + " is asleep." : "";
  if (largest == nullptr) return text;
  return text + " The largest pool that is awake, " + quote(largest->name) + ", holds " +
         format_size(largest->reserved_bytes) + ".";
}

Stats Inspector::stats() const {
  Stats stats = counts();
  stats.largest_free_bytes = largest_free();
  pools_.for_each([&](const Pool& pool) {
    stats.planned_allocations += pool.policy().plan_counts().planned;
    stats.unplanned_allocations += pool.policy().plan_counts().unplanned;
  });
  return stats;
}

Stats Inspector::counts() const noexcept {
  return {.live_bytes = blocks_.ledger().live_bytes,
          .reserved_bytes = segments_.reserved_bytes(),
          .live_blocks = blocks_.ledger().live_blocks(),
          .peak_live_bytes = blocks_.ledger().peak_live_bytes,
          .peak_reserved_bytes = segments_.peak_reserved_bytes(),
          .moved_bytes = blocks_.ledger().moved_bytes,
          .backend_calls = segments_.backend_calls(),
          .misuses = reporter_.misuses(),
          .remapped_bytes = segments_.remapped_bytes(),
          .spilled_bytes = blocks_.ledger().spilled_bytes,
          .restored_bytes = blocks_.ledger().restored_bytes,
          .nonresident_bytes = blocks_.ledger().nonresident_bytes,
          .driver_calls = segments_.driver_cost().calls,
          .host_waits = segments_.driver_cost().host_waits,
          .copied_bytes = blocks_.ledger().copied_bytes};
}

Snapshot Inspector::snapshot(const std::string& spec) const {
  Snapshot snapshot{segments_.traits().kind,
                    spec,
                    segments_.total_capacity(),
                    stats(),
                    describe_segments(),
                    tiering_ != nullptr ? tiering_->describe_tiers() : std::vector<TierSnapshot>()};
  sleep_tiers_.for_each([&](const Tier& tier) { snapshot.tiers.push_back(tier.describe()); });
  for (const std::unique_ptr<NamedPool>& pool : pools_.named()) snapshot.pools.push_back(pool->stats());
  return snapshot;
}

std::vector<SegmentSnapshot> Inspector::describe_segments() const {
  const std::vector<const Block*> blocks =
      sorted_blocks(blocks_, segments_, [](const Block& block) { return block.is_live(); });
  std::vector<SegmentSnapshot> segments;
  auto next = blocks.begin();
  segments_.for_each_mapped([&](const Pages& pages) {
    const auto [id, offset, bytes] = pages;
    void* const base = segments_.entries()[id].base;
    const SegmentOwner* const owner = segments_.owner_of(id);
    segments.push_back({id,
                        static_cast<std::byte*>(base) + offset,
                        bytes,
                        base == segments_.scratch().base,
                        {},
                        owner != nullptr ? owner->name : ""});
    for (; next != blocks.end() && starts_before(**next, id, offset + bytes); ++next) {
      const Block& block = **next;
      segments.back().blocks.push_back({block.address, block.placement.offset - offset, block.size,
                                        block.placement.size, block.alignment(), block.is_bound(),
                                        block.pins(), block.id, pools_.named_of(block).name});
    }
  });
  return segments;
}

void Inspector::verify() const {
  const auto require = [](bool holds, const char* otherwise) {
    if (!holds) throw std::logic_error(std::string("the core's bookkeeping is wrong: ") + otherwise);
  };
  std::map<const Pool*, std::vector<Placement>> held;
  std::map<const NamedPool*, std::size_t> live_bytes;
  std::size_t placed_bytes = 0;
  std::size_t blocks = 0;
  blocks_.for_each([&](const Block& block) {
    if (block.is_spare()) return;
    const NamedPool& named = pools_.named_of(block);
    require(blocks_.find(block.address) == &block, "a block is not found by its address");
    require(!block.is_claimed(), "a block is still claimed by a move");
    require(block.is_placed() != block.is_spilled(), "a block is in two places, or in none");
    require(block.is_placed() || tracked_.of(block).copy != nullptr, "a spilled block is in no tier");
    require(!block.is_live() || block.is_asleep() == named.is_asleep, "a block sleeps apart from its pool");
    if (block.is_placed()) {
      require(named.is_asleep && pools_.has_pages() ? segments_.is_away(block.placement)
                                                    : segments_.admits(block.placement, 1),
              "a block stands where there is no memory");
      held[&pools_.placer_of(block)].push_back(block.placement);
    }
    placed_bytes += block.is_live() && block.has_memory() ? block.placement.size : 0;
    live_bytes[&named] += block.is_live() ? block.size : 0;
    ++blocks;
  });
  require(placed_bytes == blocks_.ledger().placed_bytes, "the ledger does not match the blocks");
  require(blocks == blocks_.count_records_in_use(), "a block was lost");
  for (const std::unique_ptr<NamedPool>& named : pools_.named())
    require(live_bytes[named.get()] == named->live_bytes, "a pool's figures do not match its blocks");
  pools_.for_each([&](const Pool& pool) {
    std::vector<Placement>& own = held[&pool];
    std::ranges::sort(own, {}, [](const Placement& place) { return std::pair(place.segment, place.offset); });
    pool.policy().verify(own);
  });
}

OutOfMemory Inspector::explain_shortage(std::size_t bytes) const {
  Shortage shortage{.requested_bytes = bytes,
                    .live_bytes = blocks_.ledger().live_bytes,
                    .reserved_bytes = segments_.reserved_bytes(),
                    .largest_free_bytes = largest_free()};
  std::size_t raw_bytes = 0;
  blocks_.for_each([&](const Block& block) {
    if (block.is_unbound() && block.has_memory()) raw_bytes += block.size;
    if (block.is_bound() && block.is_placed() && block.pins() != 0) shortage.pinned_bytes += block.size;
  });
  const std::size_t capacity = segments_.total_capacity();
  return OutOfMemory("out of memory: asked for " + format_size(bytes) + " with " +
                         format_size(shortage.live_bytes) + " live (" + format_size(shortage.pinned_bytes) +
                         " pinned) and " + format_size(shortage.reserved_bytes) + " reserved" +
                         (capacity == unlimited ? "" : " of a capacity of " + format_size(capacity)) +
                         "; the largest hole is " + format_size(shortage.largest_free_bytes) + ". " +
                         advice(shortage, raw_bytes) + advice_on_pools(),
                     shortage);
}

}  // namespace berth::detail
