#include "core/src/blocks/runtime_ledger.hpp"

namespace berth::detail {
namespace {

constexpr std::array size_classes{&SizeClasses::all, &SizeClasses::small, &SizeClasses::large};

void follow(SizeClasses& figures, const SizeClasses& now) noexcept {
  for (const auto member : size_classes) (figures.*member).move_to((now.*member).current);
}

void add_waiting(SizeClasses& active, const SizeClasses& live, const SizeClasses& waiting) noexcept {
  for (const auto member : size_classes) {
    const Figure& own = live.*member;
    const std::int64_t waits = (waiting.*member).current;
    active.*member = {.current = own.current + waits,
                      .peak = std::max({(active.*member).peak, own.peak, own.current + waits}),
                      .added = own.added,
                      .removed = std::max<std::int64_t>(own.removed - waits, 0)};
  }
}

}  // namespace

RuntimeFigures RuntimeLedger::read(AllocatorLock& lock, bool may_have_waiting) {
  Survey found;
  if (may_have_waiting || pageless_segments_ != 0) {
    const SlowWork slow(lock);
    found = survey();
  }
  add_waiting(figures_.active_blocks, figures_.blocks, found.waiting_blocks);
  add_waiting(figures_.active_bytes, figures_.rounded_bytes, found.waiting_bytes);
  follow(figures_.split_segments, found.split_segments);
  follow(figures_.split_bytes, found.split_bytes);
  figures_.host_waits = static_cast<std::int64_t>(segments_.driver_cost().host_waits - earlier_waits_);
  return figures_;
}

RuntimeLedger::Survey RuntimeLedger::survey() const {
  Survey found;
  std::vector<std::size_t> used(segments_.entries().size());
  blocks_.for_each([&](const Block& block) {
    if (!block.occupies_its_place() || !block.is_placed()) return;
    used[block.placement.segment] += block.placement.size;
    if (block.is_live()) return;
    const bool is_small = block.size <= SizeClasses::largest_small;
    found.waiting_blocks.add(is_small, 1);
    found.waiting_bytes.add(is_small, rounded(block.size));
  });
  for (SegmentId id = 0; id < used.size(); ++id) {
    const std::size_t size = segments_.entries()[id].segment.size;
    if (used[id] == 0 || used[id] == size || segments_.page_table(id) != nullptr) continue;
    const bool is_small = describe({id, 0, size}).is_small;
    found.split_segments.add(is_small, 1);
    found.split_bytes.add(is_small, size - used[id]);
  }
  return found;
}

RuntimeRun RuntimeLedger::describe(const Pages& run) const noexcept {
  const SegmentTable::Origin& origin = segments_.origin_of(run.segment);
  return {.address = segments_.address_of({run.size, run.offset, run.segment}),
          .size = run.size,
          .stream = origin.stream,
          .pool = origin.owner != nullptr ? origin.owner->name.c_str() : "",
          .is_small = origin.request <= SizeClasses::largest_small,
          .is_paged = segments_.page_table(run.segment) != nullptr};
}

void RuntimeLedger::note(const Pages& part, bool is_taken) noexcept {
  const RuntimeRun run = describe(part);
  const auto count = [&](SizeClasses& figures, std::size_t amount, bool adds) {
    adds ? figures.add(run.is_small, amount) : figures.remove(run.is_small, amount);
  };
  count(figures_.reserved_bytes, run.size, is_taken);
  if (SegmentOwner* const owner = segments_.origin_of(part.segment).owner)
    count(owner->reserved_for_runtime, run.size, is_taken);
  // Pages make a run of their own, lengthen one, or join two.
  if (const std::size_t neighbours = resident_neighbours(part); neighbours != 1)
    count(figures_.runs, 1, is_taken == (neighbours == 0));
  if (!run.is_paged) is_taken ? ++pageless_segments_ : --pageless_segments_;
  ++(is_taken ? figures_.takes : figures_.returns);
  try {
    if (logs_) changes_.push_back({run, is_taken});
  } catch (const std::bad_alloc&) {
    return;  // A history may lack an entry.
  }
}

std::size_t RuntimeLedger::resident_neighbours(const Pages& part) const noexcept {
  const PageTable* const pages = segments_.page_table(part.segment);
  const std::size_t size = segments_.entries()[part.segment].segment.size;
  const auto count_at = [&](std::size_t offset) -> std::size_t {
    return pages != nullptr && offset < size && pages->are_all(PageState::resident, offset, 1) ? 1 : 0;
  };
  return count_at(part.offset - 1) + count_at(part.offset + part.size);
}

}  // namespace berth::detail
