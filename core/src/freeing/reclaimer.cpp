#include "core/src/freeing/reclaimer.hpp"

namespace berth::detail {

void Reclaimer::free(Block& block) noexcept {
  const bool was_raw = block.is_unbound();
  watchers_.recorder().deallocate(block);
  if (block.is_paged_out()) blocks_.ledger().page_in(block);
  pools_.count_out(block);
  blocks_.count_out(block);
  // While the observers hear of it, the block can neither be claimed nor go to anyone else.
  if (watchers_.has_any()) watchers_.tell_free(block);
  try {
    dispose_or_queue(block, was_raw);
    if (lock_.is_guest()) return;  // What is left to tell is the owner's.
  } catch (...) {
    reporter_.defer_failed_free();
  }
  watchers_.tell_what_is_left();
}

bool Reclaimer::must_outlast_capture(const Block& block) const noexcept {
  // Freeing any of these would unmap, read the block, or record an event on a stream that may be captured.
  if (pools_.has_own_range(block) || watchers_.checker().is_on() || captures_.has_used(block)) return true;
  return block.fenced() != nullptr && (stream_pools_.is_on() || stream_pools_.has(block.pool()));
}

void Reclaimer::dispose_or_queue(Block& block, bool was_raw) {
  if (captures_.any() && must_outlast_capture(block)) [[unlikely]] {
    return after_capture_.push(block);
  }
  // A pool that is falling asleep may be fencing this block's streams just now.
  if (was_raw && block.fenced() != nullptr && pools_.named_of(block).is_changing) lock_.become_owner();
  if (!lock_.is_guest() && !block.is_claimed()) return dispose(block);
  // An unattached stream may be destroyed as soon as this call returns.
  if (was_raw && device_.is_usable()) order_.uses().end_raw_uses_or_wait(block);
  queue_.push(block);
  lock_.add_chore();
}

bool Reclaimer::finish_queued_frees() noexcept {
  while (!after_capture_.is_empty() && !captures_.any()) queue_.push(after_capture_.pop());
  bool has_finished_any = false;
  for (std::size_t left = queue_.size(); left != 0; --left) {
    Block& block = queue_.pop();
    if (block.is_claimed()) {
      queue_.push(block);
      continue;
    }
    has_finished_any = true;
    try {
      dispose(block);
    } catch (...) {
      reporter_.defer_failed_free();
    }
  }
  return has_finished_any;
}

void Reclaimer::dispose(Block& block) {
  assert(lock_.is_owned() && !block.is_live() && !block.is_claimed());
  const bool had_memory = block.has_memory();
  untrack(block);
  if (!block.is_placed() || !device_.is_usable()) return blocks_.drop(block);
  // A runtime's program may still be reading the block on any stream, and it may be poisoned or released
  // here.
  std::optional<SegmentTable::InOrderOf> any_stream;
  if (stream_pools_.is_on()) any_stream.emplace(segments_, whole_device());
  if (watchers_.has_any() && had_memory) watchers_.checker().retire(block);
  retire(block);
}

void Reclaimer::retire(Block& block) {
  if (heaps_.try_give_back(block)) return;
  if (stream_pools_.has(block.pool())) return stream_pools_.retire(block);
  block.set_pool(pools_.placer_of(block).id());
  order_.retire(block);
}

void Reclaimer::take_back(Block& block, std::size_t bytes) {
  block.size = bytes;
  if (stream_pools_.has(block.pool()) || order_.is_asynchronous()) return retire(block);
  block.set_pool(pools_.placer_of(block).id());
  pools_.of(block).release(block);
}

void Reclaimer::gather_free_space() {
  finish_queued_frees();
  heaps_.reunite();
  pools_.main().flush_cache();
  order_.take_all();
}

void Reclaimer::gather_all_free_space() {
  gather_free_space();
  stream_pools_.reclaim();
  std::optional<SegmentTable::InOrderOf> any_stream;
  if (stream_pools_.hide_uses()) any_stream.emplace(segments_, whole_device());
  pools_.for_each([](Pool& pool) { pool.flush_cache(); });
}

std::size_t Reclaimer::trim(std::size_t keep_bytes) {
  if (captures_.any()) return 0;
  heaps_.reunite();
  const std::size_t before = segments_.reserved_bytes();
  // As after `cudaFree`, a runtime's program may count on any stream being done with what goes back.
  std::optional<SegmentTable::InOrderOf> any_stream;
  if (stream_pools_.hide_uses() && before > keep_bytes) {
    stream_pools_.reclaim();
    any_stream.emplace(segments_, whole_device());
  }
  trim_main_pool(keep_bytes);
  if (segments_.reserved_bytes() > keep_bytes)
    release_idle(segments_.reserved_bytes() - keep_bytes, &pools_.main());
  if (before >= keep_bytes) segments_.drop_idle_objects_and_driver_memory();
  return before - std::min(before, segments_.reserved_bytes());
}

void Reclaimer::trim_pool(const NamedPool& named) {
  if (captures_.any() || named.reserved_bytes == 0 || !named.shares_idle_memory()) return;
  stream_pools_.reclaim();
  const SegmentTable::InOrderOf any_stream(segments_, whole_device());
  pools_.for_each([&](Pool& pool) {
    if (&pool.named() != &named) return;
    pool.flush_cache();
    pool.policy().trim(unlimited);
  });
}

bool Reclaimer::trim_stream_pools(const StreamPool* asking) {
  const std::size_t before = segments_.reserved_bytes();
  const SegmentTable::InOrderOf any_stream(segments_, whole_device());
  stream_pools_.trim_all_but(asking);
  if (asking != nullptr) trim_main_pool(0);
  return segments_.reserved_bytes() < before;
}

bool Reclaimer::release_idle(std::size_t bytes, const Pool* asking) {
  heaps_.reunite();
  const std::size_t before = segments_.reserved_bytes();
  std::optional<SegmentTable::InOrderOf> any_stream;
  if (stream_pools_.hide_uses()) any_stream.emplace(segments_, whole_device());
  const auto missing = [&] { return bytes - std::min(bytes, before - segments_.reserved_bytes()); };
  pools_.for_each([&](Pool& pool) {
    if (&pool == asking || !pool.named().shares_idle_memory()) return;
    if (missing() != 0) pool.flush_cache();
    if (missing() != 0) pool.policy().trim(missing());
  });
  return segments_.reserved_bytes() < before;
}

void Reclaimer::trim_main_pool(std::size_t keep_bytes) {
  if (segments_.reserved_bytes() > keep_bytes) gather_free_space();
  if (segments_.reserved_bytes() > keep_bytes)
    pools_.main().policy().trim(segments_.reserved_bytes() - keep_bytes);
}

}  // namespace berth::detail
