#include <berth/allocator_interface.hpp>
#include <berth/forwarding_allocator.hpp>

#include "core/internal/allocator_access.hpp"
#include "core/src/engine/engine.hpp"
#include "core/src/engine/inspection.hpp"

namespace berth {

using detail::Block;
using detail::HandleAccess;
using detail::Store;

void* AllocatorInterface::try_allocate(std::size_t bytes, const AllocateOptions& options) noexcept {
  try {
    return do_allocate(bytes, options);
  } catch (const std::bad_alloc&) {
    return nullptr;
  } catch (...) {
    engine_.reporter().report_current_exception();
    return nullptr;
  }
}

// NOLINTNEXTLINE(misc-no-recursion): a block has one home.
void* AllocatorInterface::reallocate(void* pointer, std::size_t bytes, const AllocateOptions& options) {
  if (pointer == nullptr) return allocate(bytes, options);
  if (const auto home = engine_.other_home_of(pointer)) return home->reallocate(pointer, bytes, options);
  engine_.check_request(bytes, options.alignment);
  detail::Lock lock(engine_.store().lock);
  const Block& block = engine_.raw_block(pointer);
  const std::size_t old_bytes = block.size;
  const std::size_t old_alignment = block.alignment();
  lock.unlock();

  const Stream stream = options.stream.value_or(Stream());
  const bool zeroes_tail = options.zeroed && bytes > old_bytes;
  const bool may_stay = bytes != 0 && options.alignment <= old_alignment;
  if (may_stay && (!zeroes_tail || backend()->traits().has(Feature::copy)) && do_resize(pointer, bytes)) {
    try {
      if (zeroes_tail) engine_.zero_block(pointer, old_bytes, stream);
    } catch (...) {
      engine_.truncate(pointer, old_bytes);
      throw;
    }
    return pointer;
  }
  void* const fresh = do_allocate(bytes, {std::max(options.alignment, old_alignment), stream});
  if (fresh == nullptr && bytes != 0) {
    // Shrinking need not fail, unless a wrapper would have to be told.
    if (!may_stay || bytes > old_bytes || as_wrapper() != nullptr) throw_out_of_memory(bytes);
    engine_.truncate(pointer, bytes);
    return pointer;
  }
  try {
    if (fresh != nullptr) engine_.copy_block(fresh, pointer, std::min(bytes, old_bytes), stream);
    if (zeroes_tail) engine_.zero_block(fresh, old_bytes, stream);
    engine_.wait_if_for_host(options);
  } catch (...) {
    deallocate(fresh);
    throw;
  }
  deallocate(pointer);
  return fresh;
}

bool AllocatorInterface::owns(const void* pointer) const noexcept {
  const std::lock_guard guard(engine_.store().lock);
  const Block* const block = engine_.store().heap.find(pointer);
  return block != nullptr && block->is_live();
}

// NOLINTNEXTLINE(misc-no-recursion): a block has one home.
std::size_t AllocatorInterface::size_of(const void* pointer) const {
  if (pointer == nullptr) return 0;
  if (const auto home = engine_.other_home_of(pointer)) return home->size_of(pointer);
  const std::lock_guard guard(engine_.store().lock);
  return engine_.live_block(pointer).size;
}

void AllocatorInterface::bind(void* pointer, Handle& handle) {
  do_bind(pointer, handle);
  Block* const block = HandleAccess::block(handle);
  std::shared_ptr<AllocatorInterface> wrapper = as_wrapper();
  if (block == nullptr || wrapper == nullptr) return;
  // Nested wrappers get here innermost first, so the outermost has the last word.
  block->wrapper = std::move(wrapper);
  block->is_unusual = true;
}

void* AllocatorInterface::unbind(Handle& handle) {
  if (handle && !is_bound(handle)) {
    engine_.reporter().throw_misuse(ErrorCode::foreign_handle, "the Handle belongs to another allocator");
  }
  return do_unbind(handle);
}

bool AllocatorInterface::is_bound(const Handle& handle) const noexcept {
  const Block* const block = HandleAccess::block(handle);
  if (block == nullptr) return false;
  const AllocatorInterface* layer = block->wrapper.get();
  while (layer != this && layer != nullptr && layer != block->engine) {
    layer = static_cast<const ForwardingAllocator*>(layer)->upstream().get();
  }
  return layer == this || block->engine == this;
}

bool AllocatorInterface::is_bound(const void* pointer, const Handle& handle) const noexcept {
  if (!is_bound(handle)) return false;
  const std::lock_guard guard(engine_.store().lock);
  return HandleAccess::block(handle)->address == pointer;
}

std::size_t AllocatorInterface::available() const noexcept {
  const std::lock_guard guard(engine_.store().lock);
  return engine_.store().available();
}

// NOLINTNEXTLINE(misc-no-recursion): a block has one home.
void AllocatorInterface::record_stream(const void* pointer, Stream stream) {
  if (pointer == nullptr) return;
  if (const auto home = engine_.other_home_of(pointer)) return home->record_stream(pointer, stream);
  const Store& store = engine_.store();
  const detail::KnownStream known = store.resolve(stream);
  const std::lock_guard guard(store.lock);
  Block& block = engine_.raw_block(pointer);
  const bool is_its_own = store.stream_pools != nullptr && store.stream_pools->is_from(block, known.id);
  if (store.order != nullptr && !is_its_own) detail::BlockUses::add_raw_use(block, known);
}

void AllocatorInterface::attach_stream(Stream stream) {
  const Store& store = engine_.store();
  const detail::KnownStream known = store.resolve(stream);
  const std::lock_guard guard(store.lock);
  if (store.order != nullptr && known.is_foreign()) store.order->attach(known);
}

void AllocatorInterface::detach_stream(Stream stream) {
  Store& store = engine_.store();
  const detail::KnownStream known = store.resolve(stream);
  if (store.order == nullptr || known.lane == detail::default_lane) return;
  // The long wait is unlocked. `detach` waits again, for what the allocator has enqueued meanwhile.
  store.device.call([&](Backend& backend) { backend.synchronize(stream); });
  const std::lock_guard guard(store.lock);
  store.order->detach(known);
}

void AllocatorInterface::mark_step() {
  Store& store = engine_.store();
  const std::lock_guard guard(store.lock);
  store.device.require_usable();
  if (store.recorder != nullptr) store.recorder->mark();
  store.for_each_policy([](Policy& policy) { policy.end_step(); });
}

Stats AllocatorInterface::stats() const {
  const std::lock_guard guard(engine_.store().lock);
  return detail::stats_of(engine_.store(), engine_.reporter().misuses());
}

void AllocatorInterface::reset_peaks() noexcept {
  Store& store = engine_.store();
  const std::lock_guard guard(store.lock);
  store.ledger.peak_live_bytes = store.ledger.live_bytes;
  store.segments.reset_peak();
  if (store.residences == nullptr) return;
  for (const std::shared_ptr<detail::Tier>& tier : store.residences->tiers()) tier->reset_peak();
}

Snapshot AllocatorInterface::snapshot() const {
  const Store& store = engine_.store();
  const std::lock_guard guard(store.lock);
  return {store.device.traits().kind,
          engine_.spec(),
          store.segments.total_capacity(),
          detail::stats_of(store, engine_.reporter().misuses()),
          detail::segments_of(store),
          store.residences != nullptr ? store.residences->describe_tiers() : std::vector<TierSnapshot>()};
}

const std::shared_ptr<Backend>& AllocatorInterface::backend() const noexcept {
  return engine_.store().device.backend();
}

void AllocatorInterface::set_pressure_callback(PressureCallback callback) {
  engine_.replace_pressure_callback(callback ? std::make_shared<PressureCallback>(std::move(callback))
                                             : nullptr);
}

void AllocatorInterface::set_error_handler(ErrorHandler handler) {
  engine_.reporter().set_handler(std::move(handler));
}

void AllocatorInterface::add_observer(const std::shared_ptr<Observer>& observer) {
  if (observer == nullptr) throw Error(ErrorCode::invalid_argument, "the observer is null");
  engine_.set_observing(observer, true);
}

void AllocatorInterface::remove_observer(const std::shared_ptr<Observer>& observer) {
  engine_.set_observing(observer, false);
}

void AllocatorInterface::throw_out_of_memory(std::size_t bytes) const {
  const std::lock_guard guard(engine_.store().lock);
  throw detail::explain_shortage(engine_.store(), bytes, engine_.moves_blocks());
}

void detail::report_current_exception(const AllocatorInterface& allocator) noexcept {
  HandleAccess::engine(allocator).reporter().report_current_exception();
}

void detail::verify_records(const AllocatorInterface& allocator) {
  verify_records(HandleAccess::engine(allocator).store());
}

bool detail::has_usable_device(const AllocatorInterface& allocator) noexcept {
  return HandleAccess::engine(allocator).store().device.is_usable();
}

}  // namespace berth
