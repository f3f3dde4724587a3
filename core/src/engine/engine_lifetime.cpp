#include "core/internal/default_allocators.hpp"
#include "core/internal/process_lock.hpp"
#include "core/src/blocks/placement_guard.hpp"
#include "core/src/engine/engine.hpp"

// How an engine begins, passes through a fork, and ends.

namespace berth::detail {
namespace {

/// The guard is left out for a policy that `is_trusted`.
std::unique_ptr<Policy> make_guarded_policy(const PolicyInfo& info, const Options& options, bool is_trusted,
                                            SegmentTable& segments, BlockTable& blocks) {
  if (is_trusted) return info.make(options, segments);
  return std::make_unique<PlacementGuard>(info, options, segments, blocks);
}

}  // namespace

std::shared_ptr<AllocatorInterface> Engine::create(Recipe recipe) {
  // The policy may make an allocator of its own, which would wait for a fork that waits for this one.
  const ForkDelay delay;
  const auto let_go = [](Engine* engine) {
    // The callback may own Handles, which would keep the engine, and so the callback, alive for good.
    engine->recovery_.set_pressure_callback(nullptr);
    if (engine->raw_blocks_.was_default()) DefaultAllocators::prune();
    engine->heaps_.stop();
    engine->end_if(engine->bound_blocks_.drop_hold());
  };
  const std::shared_ptr<Engine> engine(new Engine(std::move(recipe)), let_go);
  if (const PageableMemory* const memory = engine->segments_.pageable().memory())
    engine->free_pages_.return_when_idle(memory->idle_time().value_or(PageableMemory::never));
  return engine;
}

Engine::Engine(Recipe recipe)
    : AllocatorInterface(*this),
      lock_([this] { do_chores(); }, [this] { heaps_.recall(); }),
      // Every later pin then asks the allocator, and so learns that the device is lost.
      device_(std::move(recipe.backend), lock_,
              [this] { blocks_.for_each([](Block& block) { block.supervise(); }); }),
      segments_(lock_, device_, recipe.capacity),
      inspector_(segments_, blocks_, pools_, heaps_, stream_pools_, tracked_, tiering_, in_place_,
                 sleeper_.tiers(), reporter_, recipe.policy.moves_blocks),
      spec_(std::move(recipe.spec)) {
  try {
    const Lock lock(lock_);
    const SlowWork slow(lock_);
    if (order_.is_asynchronous() || !device_.traits().survives_fork) bound_blocks_.supervise_pins();
    if (recipe.policy.uses_backend_pool) segments_.use_driver_pool();
    start_moving(recipe);
    start_main_pool(recipe);
    start_named_pools(recipe);
    start_thread_heaps(recipe.options);
    // Last, so that a spec which fails leaves an old file as it is.
    if (recipe.options.has("record")) start_recording(recipe.options.text("record"), {});
    watchers_.update();
  } catch (...) {
    release_segments();
    throw;
  }
}

void Engine::start_moving(Recipe& recipe) {
  if (recipe.policy.moves_blocks) {
    // The policy is not there to be asked yet, since it may take all that is left.
    const bool only_spills =
        recipe.policy.spills_blocks() && recipe.options.flag("pages") && segments_.least_page() != 0;
    if (!device_.traits().overlapping_copies && !only_spills) segments_.reserve_scratch();
    rebalancer_ = std::make_unique<Rebalancer>(
        lock_, blocks_.ledger(), pools_.main(), reclaimer_, mover_,
        MoveBatch(device_, segments_, blocks_, pools_.main(), mover_, watchers_.checker()));
    recovery_.allow_moving(*rebalancer_);
    free_pages_.set_moves([this] { return rebalancer_->begun_moves(); });
  }
  if (!recipe.policy.spills_blocks()) return;
  const std::chrono::milliseconds patience(
      std::min<std::uint64_t>(recipe.options.count("wait_ms"), INT32_MAX));
  const auto place_again = [this](Block& block, const KnownStream& stream, bool is_a_prefetch) {
    return recovery_.place_again(block, stream, is_a_prefetch);
  };
  tiering_ = std::make_unique<Tiering>(std::move(recipe.tiers), patience, place_again, lock_, device_,
                                       segments_, blocks_, pools_, tracked_, order_, mover_);
  recovery_.allow_spilling(tiering_->spiller());
  pins_.allow_spilling(*tiering_);
}

void Engine::start_main_pool(const Recipe& recipe) {
  const Options& options = recipe.options;
  watchers_.checker().start(options.has("check") ? std::optional(options.flag("check")) : std::nullopt);
  blocks_.set_guard_bytes(watchers_.checker().guard_bytes());
  Pool& pool = pools_.main();
  pool.start(make_guarded_policy(recipe.policy, options, recipe.is_trusted, segments_, blocks_));
  blocks_.set_max_blocks(pool.traits().max_blocks);
  if (pool.traits().allows_reuse && !device_.traits().addressable) segments_.keep_objects();
}

void Engine::start_named_pools(const Recipe& recipe) {
  const PoolParts* const parts = RegistryAccess::pool_parts(recipe.registry);
  sleeper_.start(parts, RegistryAccess::link_to(recipe.registry),
                 tiering_ != nullptr ? tiering_->tiers() : Tiers());
  reclaimer_.set_untracker([this](Block& block) {
    if (block.is_tracked()) tracked_.forget(block);
    sleeper_.forget(block);
  });
  const PolicyInfo& policy = recipe.policy;
  const bool holds_all = policy.needs_capacity || compacts() || segments_.room() == 0;
  if (parts == nullptr) return pools_.set_lodging("the allocator's registry lacks the built-in policies");
  if (policy.uses_backend_pool)
    return pools_.set_lodging("the policy takes all memory from the driver's own pool");
  if (device_.traits().is_region || (holds_all && recipe.capacity != unlimited))
    return pools_.set_lodging(
        "the policy holds the whole capacity in one piece, as 'paged' and 'caching' do not");
  pools_.set_own_policy(
      [this, parts] { return parts->make_policy(Spec::parse(spec_), device_.traits(), segments_); });
}

void Engine::start_thread_heaps(const Options& options) {
  if (tiering_ != nullptr || bound_blocks_.are_pins_supervised() ||
      Lessor::of(pools_.main().policy()) == nullptr ||
      (options.has("thread_heaps") && !options.flag("thread_heaps")))
    return;
  heaps_.allow(*this, bound_blocks_.holders(), mover_.turn(),
               options.has("peak_slack") ? options.size("peak_slack") : 0);
}

void Engine::start_recording(const std::string& pattern, std::string_view warning) {
  Spec spec = Spec::parse(spec_);
  std::erase_if(spec.options, [](const auto& option) { return option.first == "record"; });
  watchers_.recorder().start(
      pattern, {device_.traits(), to_string(spec), segments_.total_capacity(), moves_blocks(), warning});
  bound_blocks_.supervise_pins();
  blocks_.for_each([](Block& block) {
    if (block.is_bound()) block.supervise();
  });
  watchers_.update();
}

void Engine::keep_memory_with_streams(const PolicyInfo& policy) {
  const Lock lock(lock_);
  const bool wants_all_memory = policy.needs_capacity || compacts() || segments_.reserved_bytes() != 0;
  if (wants_all_memory || policy.uses_backend_pool) return stream_pools_.turn_on(nullptr);
  stream_pools_.turn_on([this, policy, options = Options(Spec::parse(spec_), policy.options)] {
    const SlowWork slow(lock_);
    return make_guarded_policy(policy, options, policy.trusted, segments_, blocks_);
  });
}

std::string Engine::start_spilling_in_place(const RuntimeThreads& threads) {
  const ForkDelay delay;
  const std::lock_guard turn(mover_.turn());
  const Lock lock(lock_);
  if (in_place_ != nullptr) return {};
  if (tiering_ == nullptr || compacts()) return "the policy lacks the option pages=on";
  if (blocks_.guard_bytes() != 0) return "the option 'check' reads the blocks";
  try {
    const SlowWork slow(lock_);
    in_place_ =
        std::make_unique<InPlace>(tiering_->tiers().front()->make_page_keeper(*backend()), threads, lock_,
                                  mover_.turn(), segments_, blocks_, pools_.main(), reclaimer_);
  } catch (const Error& error) {
    return error.what();
  }
  watchers_.checker().forbid_nothing_more();
  recovery_.allow_spilling(*in_place_);
  started_in_place_ = in_place_.get();
  return {};
}

void Engine::wind_down() noexcept {
  mover_.turn().lock();
  lock_.lock();
  segments_.returns().wait_until_sent();  // The child must not find the backend in the middle of a call.
  wait_for_fork_.emplace(lock_);
}

void Engine::before_fork() noexcept {
  wait_for_fork_.reset();
  if (tiering_ != nullptr) tiering_->before_fork();
  sleeper_.before_fork();
}

void Engine::after_fork(bool is_child) noexcept {
  if (tiering_ != nullptr) tiering_->after_fork(is_child);
  sleeper_.after_fork(is_child);
  if (is_child) {
    lock_.forget_waiters();
    heaps_.reunite();
    if (!device_.traits().survives_fork) device_.mark_forked();
    watchers_.recorder().after_fork_in_child();
    brief_holds_.forget_all();
    if (in_place_ != nullptr) in_place_->after_fork_in_child();
    scopes_.forget_other_threads();
    free_pages_.after_fork_in_child();
  }
  lock_.unlock_at_once();  // Other allocators are still locked, and a chore might call one.
  is_child ? mover_.turn().unlock_and_forget_queue() : mover_.turn().unlock();
}

Engine::~Engine() {
  free_pages_.stop();
  in_place_.reset();
  segments_.set_passer(nullptr);
  if (tiering_ != nullptr) tiering_->prefetcher().stop();
  try {
    if (const std::size_t leaked = blocks_.ledger().live_blocks(); leaked != 0) {
      reporter_.throw_misuse(ErrorCode::leak, "the allocator ended with " + std::to_string(leaked) +
                                                  (leaked == 1 ? " raw block of " : " raw blocks of ") +
                                                  format_size(blocks_.ledger().live_bytes) + " still live");
    }
  } catch (...) {
    reporter_.report_current_exception();
  }
  try {
    const Lock lock(lock_);
    if (device_.is_usable()) watchers_.checker().check_free_memory();
    watchers_.tell_what_is_left();
    lock_.become_owner();
    if (device_.is_usable()) order_.take_all();
    if (stream_pools_.has_any() && device_.is_usable() && !stream_pools_.reclaim())
      segments_.wait_for_device();
    finish_call();
  } catch (...) {
    // At exit a driver may have gone first, and has then freed everything.
    if (device_.is_usable()) reporter_.report_current_exception();
  }
  release_segments();
}

void Engine::release_segments() noexcept {
  try {
    const Lock lock(lock_);
    // HandleReferences may keep the blocks, so they must hold nothing of the backend's.
    blocks_.for_each([&](Block& block) {
      block.drop_fenced();
      reclaimer_.untrack(block);
      if (!block.is_spare()) blocks_.drop(block);
    });
    {
      const SlowWork slow(lock_);
      pools_.stop();
    }
    // A pool's last stream may be gone by now. So may an attached one, which a lost device could not detach.
    if (segments_.has_driver_pool() || !device_.is_usable()) segments_.set_stream({});
    for (const auto& [base, segment] : segments_.entries()) {
      if (base != nullptr) segments_.release(segment.id);
    }
    segments_.returns().send();
  } catch (...) {
    if (device_.is_usable()) reporter_.report_current_exception();
  }
}

}  // namespace berth::detail
