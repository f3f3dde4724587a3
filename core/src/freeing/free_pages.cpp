#include "core/src/freeing/free_pages.hpp"

#include "core/src/freeing/taken_places.hpp"

namespace berth::detail {
namespace {

/// Requests sleep while pages go back, so the timer gives back this much at a time, with a pause between.
constexpr std::size_t slice_bytes = 128_MiB;
constexpr PageableMemory::Duration pause_between_slices{1};
/// A child is not made to sort its blocks for less than this share of them.
constexpr std::size_t least_share_in_child = 64;

}  // namespace

template <class Predicate, class Work>
bool FreePages::with_taken_places(Predicate wanted, Work work) noexcept {
  const std::span<const Move> moves = moves_ ? moves_() : std::span<const Move>();
  const SlowWork slow(lock_);
  TakenPlaces taken(blocks_.slab()->size() + moves.size());
  if (!taken.has_room()) return false;
  // A cached block counts too, since it is handed out again with no preparing.
  blocks_.for_each([&](const Block& block) {
    if (!block.is_spare() && block.is_placed() && wanted(block.placement)) taken.add(block.placement);
  });
  for (const Move& move : moves) taken.add(move.to);
  taken.sort();
  work(taken);
  return true;
}

void FreePages::trim(std::size_t keep_bytes) noexcept {
  if (granules_.memory() != nullptr) {
    const SlowWork slow(lock_);
    granules_.memory()->follow_address_limit();
  }
  if (is_on()) discard_all(keep_bytes, true);
}

void FreePages::after_fork_in_child() noexcept {
  if (!is_on()) return;
  granules_.forget_news();
  const std::size_t placed = blocks_.ledger().placed_bytes;
  discard_all(placed + placed / least_share_in_child, false);
}

void FreePages::discard_all(std::size_t keep_bytes, bool closes) noexcept {
  const std::size_t placed = blocks_.ledger().placed_bytes;
  if (segments_.reserved_bytes() <= std::max(keep_bytes, placed)) return;
  std::size_t spared = closes ? keep_bytes - std::min(keep_bytes, placed) : 0;
  const auto discard = [&](const Pages& run) {
    if (is_kept(run)) return;
    const std::size_t kept = std::min(spared, run.size);
    spared -= kept;
    granules_.discard({run.segment, run.offset + kept, run.size - kept}, closes);
  };
  with_taken_places(
      [](const Placement& /*place*/) { return true; },
      [&](const TakenPlaces& taken) {
        segments_.for_each_mapped([&](const Pages& area) { taken.for_each_free_run(area, discard); });
      });
}

void FreePages::return_when_idle(PageableMemory::Duration period) {
  if (period == PageableMemory::never || !is_on()) return;
  auto alarm = std::make_unique<Alarm>([this] { on_alarm(); });
  const Lock lock(lock_);
  if (alarm_ != nullptr) return;
  alarm_ = std::move(alarm);
  period_ = period;
  granules_.start_periods();
}

void FreePages::set_alarm() noexcept {
  if (granules_.take_news()) set_alarm(period_);
}

void FreePages::set_alarm(PageableMemory::Duration delay) noexcept {
  if (alarm_ == nullptr) return;
  const SlowWork slow(lock_);
  if (!alarm_->set(delay)) granules_.forget_news();
}

void FreePages::stop() noexcept {
  Lock lock(lock_);
  const std::unique_ptr<Alarm> alarm = std::move(alarm_);
  lock.unlock();  // The timer may be waiting for it.
}

void FreePages::on_alarm() noexcept {
  const Lock lock(lock_);
  if (!is_on()) return;
  heaps_.reunite();
  // A loop that keeps using its pages leaves none stale, and so loses only this look at the bitmaps.
  if (!granules_.settle_stale()) {
    if (granules_.end_period()) set_alarm(period_);
    return;
  }
  const auto discard = [&](const Pages& run) {
    if (!is_kept(run)) granules_.discard(run, false);
  };
  const bool has_swept = with_taken_places([&](const Placement& place) { return granules_.is_stale(place); },
                                           [&](const TakenPlaces& taken) {
                                             granules_.take_stale(slice_bytes, [&](const Pages& stale) {
                                               segments_.for_each_mapped(stale, [&](const Pages& area) {
                                                 taken.for_each_free_run(area, discard);
                                               });
                                             });
                                           });
  set_alarm(has_swept ? pause_between_slices : period_);
}

}  // namespace berth::detail
