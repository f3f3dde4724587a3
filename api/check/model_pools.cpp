#include <algorithm>

#include "api/check/model.hpp"
#include "api/check/trial.hpp"
#include "core/internal/at_exit.hpp"

// The model's calls on named pools, and on blocks that grow in place.

namespace berth::detail {

bool Model::suits_pools(const Step& step, const Item& item) const noexcept {
  using Call = Step::Call;
  const Call call = step.call;
  if (call == Call::pin_all && is_asleep(items_.at(step.partner()))) return false;
  if (call < Call::rebalance && is_asleep(item))
    return call <= Call::pin || call == Call::unbind_and_deallocate;
  if (call < Call::sleep || call > Call::share_pages) return true;
  if (step.pool != 0 ? !pools_.at(step.pool).is_made : !is_alone_) return false;
  if (call >= Call::keep_pages) return has_pages_ && step.pool != 0;
  const auto keeps_it_awake = [&](const Item& any) {
    return is_among(any.pool, step) && (!any.pins.empty() || (any.raw != nullptr && !has_pages_));
  };
  return call == Call::wake ||
         (backend_.traits().has(Feature::copy) && std::ranges::none_of(items_, keeps_it_awake));
}

bool Model::is_refused(const Step& step, Item& item) {
  using Call = Step::Call;
  const Call call = step.call;
  const bool only_frees =
      call == Call::deallocate || call == Call::reset || call == Call::unbind_and_deallocate;
  if (call >= Call::rebalance || only_frees || !(is_asleep(item) || pools_.at(step.pool).is_asleep))
    return false;
  const AllocateOptions options{.pool = pools_.at(step.pool).name};
  require_error(ErrorCode::pool_asleep, [&] {
    if (call < Call::deallocate) return void(memory_.make_handle(step.bytes, options));
    if (call == Call::bind) return memory_.bind(item.raw, item.handle);
    if (call == Call::unbind) return void(memory_.unbind(item.handle));
    if (item.handle) return item.handle.pin(item.stream).reset();
    if (!is_asleep(item)) return void(memory_.reallocate(item.raw, step.bytes, options));
    call == Call::reallocate ? void(memory_.reallocate(item.raw, step.bytes))
                             : void(memory_.try_resize(item.raw, step.bytes));
  });
  ++misuses_;
  return true;
}

void Model::make_pool(std::size_t pool) {
  if (pool == 0 || pools_.at(pool).is_made) return;
  // It may be made even if the scope then fails.
  const AtExit look([&] {
    pools_.at(pool).is_made =
        std::ranges::count(memory_.snapshot().pools, pools_.at(pool).name, &PoolStats::name) != 0;
  });
  armed([&] { memory_.pool(pools_.at(pool).name).reset(); });
}

void Model::try_resize(const Step& step, Item& item) {
  const Stats before = memory_.stats();
  if (!armed([&] { return memory_.try_resize(item.raw, step.bytes); })) {
    require(item.reserve == 0 || step.bytes > item.marks.bytes, "a block with a reserve did not shrink");
    const bool has_ample_room = is_alone_ && !was_struck() && memory_.available() == unlimited;
    require(step.bytes > item.reserve || !has_ample_room, "a block did not grow within its reserve");
    return;
  }
  require(item.reserve == 0 || step.bytes <= item.reserve, "a block grew past its reserve");
  require(!is_alone_ || memory_.stats().copied_bytes == before.copied_bytes, "try_resize copied bytes");
  require(item.marks.are_in(memory_, item.raw, item.stream, step.bytes), "try_resize lost the contents");
  mark(item, step.bytes);
}

void Model::sleep(const Step& step) {
  const SleepOptions options{.keep = step.call != Step::Call::discard,
                             .tiers = step.call == Step::Call::sleep_in_a_small_tier ? "host@64KiB" : "host"};
  for (Item& item : items_) {
    if (has_pages_ && is_among(item.pool, step) && item.handle && !is_asleep(item))
      item.seen_at = *item.handle;
  }
  const PoolNames names = step.pool != 0 ? PoolNames(pools_.at(step.pool).name) : PoolNames();
  armed([&] { return memory_.sleep(names, options); });
  for (Item& item : items_) {
    if (is_among(item.pool, step) && !is_asleep(item) && !options.keep) item.marks.are_zeros = true;
  }
  for (std::size_t pool = 0; pool < pools_.size(); ++pool)
    pools_.at(pool).is_asleep |= is_among(pool, step) && pools_.at(pool).is_made;
}

void Model::wake(const Step& step) {
  const PoolNames names = step.pool != 0 ? PoolNames(pools_.at(step.pool).name) : PoolNames();
  armed([&] { return memory_.wake(names); });
  const std::array<Pool, Step::pools> before = pools_;
  for (std::size_t pool = 0; pool < pools_.size(); ++pool) pools_.at(pool).is_asleep &= !is_among(pool, step);
  for (const Item& item : items_) {
    if (item.marks.bytes == 0 || !before.at(item.pool).is_asleep || is_asleep(item)) continue;
    require(!has_pages_ || !item.handle || *item.handle == item.seen_at, "a block woke at another address");
    verify_if_resident(item);
  }
}

void Model::keep_pages(std::size_t pool, bool keeps) {
  armed([&] { memory_.pool(pools_.at(pool).name, {.keep_pages = keeps}).reset(); });
  pools_.at(pool).keeps_pages = keeps;
}

void Model::audit_pools(const Snapshot& snapshot) const {
  for (const PoolStats& found : snapshot.pools) {
    const auto* const own = std::ranges::find(pools_, found.name, &Pool::name);
    require(own != pools_.end() && own->is_asleep == found.asleep && own->keeps_pages == found.keeps_pages,
            "a pool is not in the state that it was left in");
    std::size_t live_bytes = 0;
    for (const Item& item : items_) live_bytes += &pools_.at(item.pool) == own ? item.marks.bytes : 0;
    require_equal(found.live_bytes, live_bytes, "a pool's live_bytes");
    std::size_t reserved_bytes = 0;
    for (const SegmentSnapshot& segment : snapshot.segments)
      reserved_bytes += segment.pool == found.name ? segment.size : 0;
    require_equal(found.reserved_bytes, reserved_bytes, "a pool's reserved_bytes");
    require(!found.asleep || !has_pages_ || reserved_bytes == 0, "a sleeping pool holds memory");
  }
}

}  // namespace berth::detail
