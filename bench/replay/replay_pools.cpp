#include "bench/replay/replay_pools.hpp"

#include "core/internal/allocator_access.hpp"

namespace berth::bench {

ReplayPools::ReplayPools(const Trace& trace, AllocatorInterface& allocator, const ReplayOptions& options)
    : trace_(trace),
      allocator_(allocator),
      is_ignored_(options.ignores_pools),
      has_pages_(detail::pools_have_pages(allocator)),
      may_sleep_(has_pages_ || !options.stands_for_raw_pointers),
      is_asleep_(trace.pools.size()) {}

void ReplayPools::play(const Event& event) {
  using Op = Event::Op;
  if (is_ignored_) return;
  if (event.op == Op::grows_to) {
    reserve_ = has_pages_ ? event.bytes : 0;
    return;
  }
  const std::string& name = trace_.pools[event.slot];
  const bool sets_mark = has_pages_ && (event.op == Op::keep_pages || event.op == Op::share_pages);
  // This also makes a pool that has had no block yet.
  PoolScope scope =
      allocator_.pool(name, {sets_mark ? std::optional(event.op == Op::keep_pages) : std::nullopt});
  if (event.op == Op::pool) {
    current_ = event.slot;
    scope_ = current_ != 0 ? std::move(scope) : PoolScope();
  } else if (event.op == Op::wake) {
    allocator_.wake(name);
    is_asleep_[event.slot] = false;
  } else if (event.op >= Op::sleep && may_sleep_) {
    sleep(event.slot, event.op == Op::sleep);
  }
}

void ReplayPools::sleep(std::uint32_t pool, bool keeps) try {
  allocator_.sleep(trace_.pools[pool], {.keep = keeps});
  is_asleep_[pool] = true;
} catch (const Error& error) {
  if (error.code() != ErrorCode::unsupported) throw;
}

}  // namespace berth::bench
