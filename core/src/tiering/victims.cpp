#include "core/src/tiering/victims.hpp"

#include <algorithm>
#include <chrono>
#include <map>
#include <span>
#include <thread>
#include <tuple>

namespace berth::detail {
namespace {

/// Each search looks at every block, so one that needs little takes small blocks up to this share of the
/// room.
constexpr std::size_t batch_share = 256;
/// Looking at this many takes some tenths of a millisecond.
constexpr std::size_t most_blocks_surveyed = 4096;
/// The lock's waiters nap.
constexpr std::chrono::microseconds time_to_get_the_lock{100};
constexpr std::size_t least_sample = 256;
/// Of a sample, only this share goes.
constexpr std::size_t share_of_a_sample = 16;

struct Survey {
  std::vector<Victim> victims;
  std::vector<Placement> barriers;  ///< Blocks that can be neither spilled nor moved.
  std::vector<Placement> stayers;   ///< Those that can only be moved.
};

void put_coldest_first(std::vector<Victim>& victims) {
  std::ranges::sort(victims, [](const Victim& one, const Victim& other) {
    return std::tie(other.time_to_next_use, one.generation) <
           std::tie(one.time_to_next_use, other.generation);
  });
}

/// `for_each_block(visit, found)` chooses the blocks to look at. The victims are in no order.
template <class ForEach>
Survey survey(const Pools& pools, TrackedBlocks& tracked, ForEach for_each_block) {
  tracked.note_shortage();
  const std::uint64_t now = tracked.now();
  Survey found;
  const auto visit = [&](Block& block) {
    if (block.is_spare() || !block.is_placed() || &pools.placer_of(block) != &pools.main()) return;
    if (!block.is_bound()) return found.barriers.push_back(block.placement);
    const Tracking& tracking = tracked.track(block);
    if (block.pins() != 0) return found.barriers.push_back(block.placement);
    if (tracking.is_kept || tracking.is_gathered || block.is_asleep())
      return found.stayers.push_back(block.placement);
    const Tracking::Outlook outlook = tracking.outlook.load(std::memory_order_relaxed);
    std::uint64_t time = outlook == Tracking::Outlook::cold ? UINT64_MAX : 0;
    if (outlook == Tracking::Outlook::usual) time = tracking.history.time_to_next_use(now) + 1;
    found.victims.push_back({&block, block.generation(), time, block.placement});
  };
  for_each_block(visit, found);
  return found;
}

Survey survey(const BlockTable& blocks, const Pools& pools, TrackedBlocks& tracked) {
  return survey(pools, tracked, [&](const auto& visit, Survey& found) {
    blocks.for_each(visit);
    put_coldest_first(found.victims);
  });
}

/// Has several times `bytes` to choose from, if there are so many. It looks at whole chunks of records, from
/// all over the table, and at the blocks that have been hinted to be cold.
Survey sample(const BlockTable& blocks, const Pools& pools, TrackedBlocks& tracked, std::size_t bytes) {
  return survey(pools, tracked, [&](const auto& visit, Survey& found) {
    std::size_t counted = 0;
    std::size_t sum = 0;
    const auto is_enough = [&] {
      for (; counted < found.victims.size(); ++counted) sum += found.victims[counted].placement.size;
      return counted >= least_sample && sum / share_of_a_sample >= bytes;
    };
    const std::vector<BlockId> cold = tracked.take_cold(bytes);
    for (const BlockId id : cold) visit(*blocks.by_id(id));
    const std::size_t chunks = blocks.slab()->size() / BlockSlab::chunk_size;
    for (std::size_t left = chunks; left != 0 && !is_enough(); --left) {
      const auto first = static_cast<BlockId>(tracked.next_chunk_to_sample(chunks) * BlockSlab::chunk_size);
      for (BlockId id = first; id != first + BlockSlab::chunk_size; ++id) {
        if (!std::ranges::binary_search(cold, id)) visit(*blocks.by_id(id));
      }
    }
    put_coldest_first(found.victims);
  });
}

bool lies_in(const Placement& block, const Placement& stretch) noexcept {
  return block.segment == stretch.segment && block.offset - stretch.offset < stretch.size;
}

/// The longest stretch with no barrier, from where the request's alignment lets it begin.
Placement longest_stretch(const SegmentTable& segments, std::vector<Placement>& barriers,
                          std::size_t alignment) {
  std::sort(barriers.begin(), barriers.end(), [](const Placement& one, const Placement& other) {
    return std::tie(one.segment, one.offset) < std::tie(other.segment, other.offset);
  });
  Placement longest;
  auto barrier = barriers.begin();
  for (SegmentId id = 0; id < segments.entries().size(); ++id) {
    const SegmentTable::Entry* const entry = segments.find(id);
    if (entry == nullptr) continue;
    const auto consider = [&](std::size_t begin, std::size_t end) {
      const std::size_t usable = end - std::min(end, entry->segment.aligned(begin, alignment));
      if (usable > longest.size) longest = {usable, end - usable, id};
    };
    std::size_t begin = 0;
    for (; barrier != barriers.end() && barrier->segment == id; ++barrier) {
      consider(begin, barrier->offset);
      begin = barrier->offset + barrier->size;
    }
    consider(begin, entry->segment.size);
  }
  return longest;
}

/// Puts the coldest first that add up to `bytes`, without those that a larger one after them makes needless.
/// Returns their sum.
std::size_t put_needed_first(std::vector<Victim>& victims, std::size_t bytes) {
  std::size_t sum = 0;
  auto end = victims.begin();
  for (; end != victims.end() && sum < bytes; ++end) sum += end->placement.size;
  for (auto victim = end; victim != victims.begin() && sum > bytes;) {
    --victim;
    if (victim->placement.size > sum - bytes) continue;
    sum -= victim->placement.size;
    std::rotate(victim, victim + 1, end--);
  }
  return sum;
}

std::size_t sum_of_small_first(std::span<const Victim> victims, std::size_t most) noexcept {
  std::size_t sum = 0;
  for (const Victim& victim : victims) {
    if (victim.placement.size > most - sum) break;
    sum += victim.placement.size;
  }
  return sum;
}

/// The free runs of mapped bytes, as more and more places are taken for free.
class FreeRuns {
 public:
  FreeRuns(const SegmentTable& segments, std::vector<Placement> taken) {
    std::ranges::sort(taken, {}, start_of);
    auto next = taken.begin();
    segments.for_each_mapped([&](const Pages& pages) {
      if (segments.owner_of(pages.segment) != nullptr) return;
      std::size_t begin = pages.offset;
      const Start end{pages.segment, pages.offset + pages.size};
      for (; next != taken.end() && start_of(*next) < end; ++next) {
        if (next->offset > begin) add({next->offset - begin, begin, pages.segment});
        begin = next->offset + next->size;
      }
      if (end.second > begin) add({end.second - begin, begin, pages.segment});
    });
  }

  /// Returns the run that the place is now a part of.
  Placement add(Placement place) {
    auto after = runs_.lower_bound(start_of(place));
    if (after != runs_.end() && after->first == Start(place.segment, place.offset + place.size)) {
      place.size += after->second.size;
      after = runs_.erase(after);
    }
    if (after != runs_.begin()) {
      Placement& before = std::prev(after)->second;
      if (Start(before.segment, before.offset + before.size) == start_of(place)) {
        before.size += place.size;
        return before;
      }
    }
    return runs_.emplace_hint(after, start_of(place), place)->second;
  }

  template <class Predicate>
  [[nodiscard]] std::optional<Placement> shortest(Predicate suits) const {
    std::optional<Placement> best;
    for (const auto& [start, run] : runs_) {
      if (suits(run) && (!best || run.size < best->size)) best = run;
    }
    return best;
  }

 private:
  using Start = std::pair<SegmentId, std::size_t>;

  [[nodiscard]] static Start start_of(const Placement& place) noexcept {
    return {place.segment, place.offset};
  }

  std::map<Start, Placement> runs_;
};

/// Returns the bytes that are taken in the stretch.
std::size_t put_those_in_the_way_first(Survey& found, const Placement& stretch) {
  std::size_t taken = 0;
  for (const Victim& victim : found.victims)
    taken += lies_in(victim.placement, stretch) ? victim.placement.size : 0;
  for (const Placement& stayer : found.stayers) taken += lies_in(stayer, stretch) ? stayer.size : 0;
  std::stable_partition(found.victims.begin(), found.victims.end(),
                        [&](const Victim& victim) { return lies_in(victim.placement, stretch); });
  return taken;
}

SpillPlan plan_from_sample(const BlockTable& blocks, const Pools& pools, TrackedBlocks& tracked,
                           const Request& request, std::size_t missing) {
  std::vector<Victim> victims = sample(blocks, pools, tracked, missing).victims;
  const std::size_t batch = sum_of_small_first(std::span(victims).first(victims.size() / share_of_a_sample),
                                               blocks.limit() / batch_share);
  if (batch < missing && put_needed_first(victims, missing) < missing && request.size > blocks.available())
    return {};
  return {std::move(victims), std::max(batch, missing)};
}

}  // namespace

std::optional<Clearing> plan_clearing(const SegmentTable& segments, const BlockTable& blocks,
                                      const Pools& pools, TrackedBlocks& tracked, const Request& request,
                                      bool spares_expected) {
  Survey found = survey(blocks, pools, tracked);
  std::vector<Placement> taken = std::move(found.barriers);
  taken.insert(taken.end(), found.stayers.begin(), found.stayers.end());
  for (const Victim& victim : found.victims) taken.push_back(victim.placement);
  FreeRuns runs(segments, std::move(taken));
  const auto place_in = [&](const Placement& run) {
    return Placement{request.size, segments.find(run.segment)->segment.aligned(run.offset, request.alignment),
                     run.segment};
  };
  const auto suits = [&](const Placement& run) {
    return segments.origin_of(run.segment).stream.is_default() &&
           place_in(run).offset + request.size <= run.offset + run.size;
  };
  std::optional<Placement> run = runs.shortest(suits);
  for (auto victim = found.victims.begin(); !run && victim != found.victims.end(); ++victim) {
    if (spares_expected && victim->time_to_next_use == 0) break;
    if (const Placement joined = runs.add(victim->placement); suits(joined)) run = joined;
  }
  if (!run) return std::nullopt;
  const Placement place = place_in(*run);
  std::erase_if(found.victims, [&](const Victim& victim) {
    return !lies_in(victim.placement, *run) || victim.placement.offset >= place.offset + place.size;
  });
  return Clearing{place, std::move(found.victims)};
}

SpillPlan plan_spilling(const BlockTable& blocks, const Pools& pools, TrackedBlocks& tracked,
                        std::size_t bytes, Mover& mover) {
  if (blocks.ledger().live_blocks() <= most_blocks_surveyed)
    return {survey(blocks, pools, tracked).victims, bytes};
  Survey all = survey(pools, tracked, [&](const auto& visit, Survey& found) {
    const std::size_t records = blocks.slab()->size();
    found.victims.reserve(records);
    for (BlockId id = 0; id != records; ++id) {
      if (id % most_blocks_surveyed == 0)
        mover.stand_aside([] { std::this_thread::sleep_for(time_to_get_the_lock); });
      visit(*blocks.by_id(id));
    }
  });
  mover.stand_aside([&] { put_coldest_first(all.victims); });
  return {std::move(all.victims), bytes};
}

SpillPlan plan_room_for(const SegmentTable& segments, const BlockTable& blocks, const Pools& pools,
                        TrackedBlocks& tracked, const Request& request, Search search) {
  if (request.size > segments.traits().max_segment_bytes) return {};
  std::size_t missing = request.size - std::min(request.size, blocks.available());
  if (search != Search::all && blocks.ledger().live_blocks() > most_blocks_surveyed)
    return plan_from_sample(blocks, pools, tracked, request, missing != 0 ? missing : request.size);
  Survey found = survey(blocks, pools, tracked);
  // With no capacity, segments come and go, so their present layout says nothing.
  const bool is_bounded = segments.capacity() != unlimited;
  if (is_bounded) {
    const Placement stretch = longest_stretch(segments, found.barriers, request.alignment);
    if (stretch.size < request.size) return {};
    if (missing == 0 && search == Search::quick && stretch.size / 2 >= request.size) {
      missing = request.size;  // Joining the bytes would take too many moves, until there are more of them.
    } else if (missing == 0) {
      // The bytes are there, but no move can join them. So those in the way go.
      const std::size_t taken = put_those_in_the_way_first(found, stretch);
      missing = std::max(request.size + taken, stretch.size + 1) - stretch.size;
    }
  } else if (missing == 0) {
    missing = request.size;
  }
  const std::size_t batch = is_bounded ? sum_of_small_first(found.victims, blocks.limit() / batch_share) : 0;
  if (batch >= missing) return {std::move(found.victims), batch};
  if (put_needed_first(found.victims, missing) < missing && request.size > blocks.available()) return {};
  return {std::move(found.victims), missing};
}

}  // namespace berth::detail
