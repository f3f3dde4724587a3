#include "core/src/engine/engine.hpp"

#include "core/internal/process_lock.hpp"
#include "core/internal/succession.hpp"
#include "core/src/blocks/placement_guard.hpp"

namespace berth::detail {

std::shared_ptr<AllocatorInterface> Engine::create(Recipe recipe) {
  // The policy may make an allocator of its own, which would wait for a fork that waits for this one.
  const ForkDelay delay;
  return {new Engine(std::move(recipe)), [](Engine* engine) { engine->orphan(); }};
}

Engine::Engine(Recipe recipe)
    : AllocatorInterface(*this),
      store_(std::move(recipe.backend), recipe.capacity),
      binding_flags_(store_.order != nullptr || !store_.device.traits().survives_fork ? Binding::supervised
                                                                                      : 0),
      fork_guard_(store_),
      spec_(std::move(recipe.spec)) {
  try {
    // Locked, so that a fork cannot catch the backend in the middle of a call.
    const std::lock_guard guard(store_.lock);
    if (recipe.policy.uses_backend_pool) store_.segments.use_pool();
    if (recipe.policy.moves_blocks) {
      if (!store_.device.traits().overlapping_copies) store_.segments.reserve_scratch();
      rebalancer_ = std::make_unique<Rebalancer>(store_);
    }
    if (recipe.policy.spills_blocks()) {
      store_.residences = std::make_unique<Residences>(std::move(recipe.tiers), store_.heap, store_.bindings);
      spiller_ = std::make_unique<Spiller>(store_);
    }
    ladder_ = std::make_unique<Ladder>(store_, rebalancer_.get(), spiller_.get());
    if (spiller_ != nullptr) {
      const std::chrono::milliseconds patience(
          std::min<std::uint64_t>(recipe.options.count("wait_ms"), INT32_MAX));
      fetcher_ = std::make_unique<Fetcher>(store_, *ladder_, patience);
      prefetcher_ = std::make_unique<Prefetcher>(store_, *fetcher_);
    }
    start_checking(recipe.options);
    // The cache sorts blocks by their size alone, and guard bytes would put one in the wrong list.
    store_.heap.start(policy_for(recipe.policy, recipe.options, recipe.is_trusted), store_.limit(),
                      guard_bytes_ == 0);
    start_recording(recipe);  // Last, so that a spec which fails leaves an old file as it is.
    store_.update_watch();
  } catch (...) {
    release_segments();
    throw;
  }
}

std::unique_ptr<Policy> Engine::policy_for(const PolicyInfo& info, const Options& options, bool is_trusted) {
  if (is_trusted) return info.make(options, store_.segments);
  return std::make_unique<PlacementGuard>(info, options, store_.segments);
}

Engine::~Engine() {
  prefetcher_.reset();
  try {
    if (const std::size_t leaked = store_.ledger.live_blocks(); leaked != 0) {
      store_.reporter.throw_misuse(ErrorCode::leak, "the allocator ended with " + std::to_string(leaked) +
                                                        (leaked == 1 ? " raw block of " : " raw blocks of ") +
                                                        format_size(store_.ledger.live_bytes) +
                                                        " still live");
    }
  } catch (...) {
    store_.reporter.report_current_exception();
  }
  try {
    const std::lock_guard guard(store_.lock);
    if (store_.checker != nullptr && store_.device.is_usable()) store_.checker->check_free_memory();
    tell_what_is_left();
    if (store_.order != nullptr && store_.device.is_usable()) store_.order->take_all();
    if (store_.has_stream_pools() && store_.device.is_usable() && !store_.stream_pools->reclaim())
      store_.segments.wait_for_device();
  } catch (...) {
    // At exit a driver may have gone first, and has then freed everything.
    if (store_.device.is_usable()) store_.reporter.report_current_exception();
  }
  release_segments();
}

void Engine::release_segments() noexcept {
  Lock lock(store_.lock);
  // HandleReferences may keep the records, so they must hold nothing of the backend's.
  store_.heap.records()->for_each([&](Block& block) {
    block.foreign.reset();
    if (block.kind != Block::Kind::spare) store_.heap.drop(block);
  });
  store_.heap.stop();
  store_.stream_pools.reset();
  // A pool's last stream may be gone by now. So may an attached one, which a lost device could not detach.
  if (store_.segments.is_pooled() || !store_.device.is_usable()) store_.segments.set_stream({});
  for (const auto& [base, segment] : store_.segments.entries()) {
    try {
      if (base != nullptr) store_.segments.release(segment.id);
    } catch (...) {
      const Unlocked unlocked(lock);
      if (store_.device.is_usable()) store_.reporter.report_current_exception();
    }
  }
}

void Engine::orphan() noexcept {
  // The callback may own Handles, which would keep the engine, and so the callback, alive for good.
  replace_pressure_callback(nullptr);
  if (was_default_.load(std::memory_order_relaxed)) Succession::prune();
  Lock lock(store_.lock);
  orphaned_ = true;
  const bool is_last = bound_blocks_ == 0;
  lock.unlock();
  if (is_last) end();
}

void Engine::retain() noexcept {
  const std::lock_guard guard(store_.lock);
  ++bound_blocks_;
}

void Engine::give_up_on_device() noexcept {
  if (!store_.device.is_usable()) return;
  store_.device.mark_lost();
  store_.reporter.report_current_exception();
}

void Engine::report_failed_free() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    // A lost device has freed everything, as a driver that has shut down at exit has.
    if (error.code() != ErrorCode::device_lost) store_.reporter.report_current_exception();
  } catch (...) {
    store_.reporter.report_current_exception();
  }
}

void Engine::drop_bound_block() noexcept {
  Lock lock(store_.lock);
  const bool is_last = --bound_blocks_ == 0 && orphaned_;
  lock.unlock();
  if (is_last) end();
}

void Engine::end() noexcept {
  // In a forked child even destroying a fence or the backend would call a driver that belongs to the parent.
  if (!store_.device.is_forked()) delete this;
}

void Engine::replace_pressure_callback(std::shared_ptr<PressureCallback> callback) noexcept {
  const std::lock_guard guard(store_.lock);
  callback = ladder_->exchange_callback(std::move(callback));
}

RebalanceResult Engine::do_rebalance(const RebalanceOptions& options) {
  const KnownStream stream = store_.resolve(options.stream);
  std::unique_lock turn(store_.rebalancing, std::defer_lock);
  if (rebalancer_ != nullptr) turn.lock();
  Lock lock(store_.lock);
  store_.device.require_usable();
  if (store_.recorder != nullptr) store_.recorder->rebalance(options.max_bytes, stream.id);
  if (rebalancer_ == nullptr) return {.complete = true};
  const bool spills = spiller_ != nullptr && options.free_bytes != 0;
  const std::size_t freed_bytes = spills ? spiller_->spill_coldest(lock, options.free_bytes, stream) : 0;
  RebalanceResult result = rebalancer_->compact(lock, options.max_bytes, stream);
  result.freed_bytes = freed_bytes;
  if (spills && store_.segments.reserved_bytes() == store_.segments.scratch().segment.size)
    store_.segments.release_scratch();
  turn.unlock();
  tell_what_is_left();
  return result;
}

std::size_t Engine::do_trim(const TrimOptions& options) {
  if (spiller_ != nullptr) spiller_->trim_tiers();
  const std::lock_guard guard(store_.lock);
  store_.device.require_usable();
  if (store_.recorder != nullptr) store_.recorder->trim(options.keep_bytes);
  if (store_.checker != nullptr) store_.checker->check_free_memory();
  SegmentTable& segments = store_.segments;
  const std::size_t before = segments.reserved_bytes();
  // As after `cudaFree`, a runtime's program may count on any stream being done with what goes back.
  std::optional<SegmentTable::InOrderOf> any_stream;
  if (store_.stream_pools != nullptr && before > options.keep_bytes) {
    store_.stream_pools->reclaim();
    any_stream.emplace(segments, whole_device());
  }
  store_.trim_heap(options.keep_bytes);
  store_.trim_other_streams(options.keep_bytes, nullptr);
  if (before >= options.keep_bytes) segments.shed();
  const std::size_t released = before - std::min(before, segments.reserved_bytes());
  tell_what_is_left();
  return released;
}

}  // namespace berth::detail
