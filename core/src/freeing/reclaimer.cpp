#include "core/src/freeing/reclaimer.hpp"

namespace berth::detail {

void Reclaimer::free(Block& block) noexcept {
  const bool was_raw = block.is_unbound();
  watchers_.recorder().deallocate(block);
  blocks_.count_out(block);
  // While the observers hear of it, the block can neither be claimed nor go to anyone else.
  if (watchers_.has_any())
    watchers_.observers().tell(&Observer::on_free, watchers_.observers().describe(block));
  try {
    dispose_or_queue(block, was_raw);
    if (lock_.is_guest()) return;  // What is left to tell is the owner's.
  } catch (...) {
    reporter_.defer_failed_free();
  }
  watchers_.tell_what_is_left();
}

void Reclaimer::dispose_or_queue(Block& block, bool was_raw) {
  if (!lock_.is_guest() && !block.is_claimed()) return dispose(block);
  // An unattached stream may be destroyed as soon as this call returns.
  if (was_raw && device_.is_usable()) order_.uses().end_raw_uses_or_wait(block);
  queue_.push_back(block);
  lock_.add_chore();
}

bool Reclaimer::finish_queued_frees() noexcept {
  bool has_finished_any = false;
  for (std::size_t left = queue_.size(); left != 0; --left) {
    Block& block = queue_.front();
    queue_.pop_front();
    if (block.is_claimed()) {
      queue_.push_back(block);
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
  untrack(block);
  if (!block.is_placed() || !device_.is_usable()) return blocks_.drop(block);
  // A runtime's program may still be reading the block on any stream, and it may be poisoned or released
  // here.
  std::optional<SegmentTable::InOrderOf> any_stream;
  if (stream_pools_.is_on()) any_stream.emplace(segments_, whole_device());
  if (watchers_.has_any()) watchers_.checker().retire(block);
  block.pool != main_pool ? stream_pools_.retire(block) : order_.retire(block);
}

void Reclaimer::take_back(Block& block, std::size_t bytes) {
  block.size = bytes;
  if (block.pool != main_pool) return stream_pools_.retire(block);
  order_.is_asynchronous() ? order_.retire(block) : pool_.release(block);
}

void Reclaimer::gather_free_space() {
  finish_queued_frees();
  pool_.flush_cache();
  order_.take_all();
}

std::size_t Reclaimer::trim(std::size_t keep_bytes) {
  const std::size_t before = segments_.reserved_bytes();
  // As after `cudaFree`, a runtime's program may count on any stream being done with what goes back.
  std::optional<SegmentTable::InOrderOf> any_stream;
  if (stream_pools_.is_on() && before > keep_bytes) {
    stream_pools_.reclaim();
    any_stream.emplace(segments_, whole_device());
  }
  trim_main_pool(keep_bytes);
  stream_pools_.trim_all_but(nullptr, keep_bytes);
  if (before >= keep_bytes) segments_.drop_idle_objects_and_driver_memory();
  return before - std::min(before, segments_.reserved_bytes());
}

bool Reclaimer::trim_other_pools(const StreamPool* asking) {
  const std::size_t before = segments_.reserved_bytes();
  const SegmentTable::InOrderOf any_stream(segments_, whole_device());
  stream_pools_.trim_all_but(asking, 0);
  if (asking != nullptr) trim_main_pool(0);
  return segments_.reserved_bytes() < before;
}

void Reclaimer::trim_main_pool(std::size_t keep_bytes) {
  if (segments_.reserved_bytes() > keep_bytes) gather_free_space();
  if (segments_.reserved_bytes() > keep_bytes) pool_.policy().trim(segments_.reserved_bytes() - keep_bytes);
}

}  // namespace berth::detail
