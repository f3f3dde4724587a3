#include "api/check/model.hpp"

#include <algorithm>

#include <berth/pin_all.hpp>

#include "api/check/trial.hpp"
#include "core/internal/allocator_access.hpp"

// How a step is chosen and judged. model_calls.cpp and model_pools.cpp make the calls, and model_audit.cpp
// looks at the result.

namespace berth::detail {

Model::Model(AllocatorInterface& memory, std::uint64_t number, Fault* fault)
    : memory_(memory),
      backend_(*memory.backend()),
      is_alone_(number == 0),
      fault_(fault),
      has_pages_(pools_have_pages(memory)),
      last_seed_(number << 40U) {
  for (std::size_t i = 1; i < streams_.size(); ++i) streams_.at(i) = backend_.make_stream();
  for (std::size_t i = 1; i < pools_.size(); ++i)
    pools_.at(i).name = std::to_string(number * Step::pools + i);
}

Model::~Model() {
  // After a failure the allocator may refuse, and the first complaint is the one that counts.
  static_cast<void>(verdict_of([&] {
    if (has_pressure_callback_) memory_.set_pressure_callback(nullptr);
    if (tally_ != nullptr) memory_.remove_observer(tally_);
    for (Item& item : items_) {
      memory_.deallocate(item.raw);
      item = {};
    }
    for (const std::shared_ptr<void>& stream : streams_) {
      if (stream != nullptr) memory_.detach_stream(stream.get());
    }
  }));
}

bool Model::take(Step step, std::vector<Step>* log) {
  Item& item = items_.at(step.slot);
  if (!suits(step, item) || !suits_pools(step, item)) return false;
  fit(step, item);
  Step& taken = log != nullptr ? log->emplace_back(step) : step;
  taken.has_thrown = false;
  if (step.call < Step::Call::rebalance) verify_if_resident(item);
  strikes_before_step_ = strikes();
  try {
    if (step.call < Step::Call::rebalance) make_pool(step.pool);
    taken.has_thrown = is_refused(step, item);
    if (!taken.has_thrown) call(step, item);
  } catch (...) {
    excuse_failure();
    taken.has_thrown = true;
    if (!was_struck()) verify_if_resident(item);
  }
  // A block may have been live for a moment, as a copy is whose source finds no room to come back.
  if (was_struck() || (taken.has_thrown && !item.handle.is_resident()))
    peak_live_bytes_ = std::max(peak_live_bytes_, memory_.stats().peak_live_bytes);
  return true;
}

void Model::excuse_failure() const {
  try {
    throw;
  } catch (const OutOfMemory&) {
    return;
  } catch (const std::bad_alloc&) {
    if (!was_struck()) throw;
  } catch (const Error& error) {
    if (!was_struck() ||
        (error.code() != ErrorCode::backend_failure && error.code() != ErrorCode::device_lost))
      throw;
  }
}

void Model::finish() {
  fault_ = nullptr;
  for (std::size_t pool = 1; pool < pools_.size(); ++pool) {
    for (const Step::Call call : {Step::Call::share_pages, Step::Call::wake})
      take({.call = call, .pool = pool});
  }
  for (std::size_t slot = 0; slot < items_.size(); ++slot) {
    if (!items_.at(slot).handle.is_resident()) take({Step::Call::use_on_host, slot});
    for (const Step::Call call : {Step::Call::deallocate, Step::Call::reset, Step::Call::unpin}) {
      while (take({call, slot})) {
      }
    }
  }
}

void Model::require_loss() {
  // No fence orders the streams any more, and their work must not outlast the segments.
  for (const std::shared_ptr<void>& stream : streams_) backend_.synchronize(stream.get());
  require_error(ErrorCode::device_lost, [&] { return memory_.allocate(1); });
  require_error(ErrorCode::device_lost, [&] { return memory_.rebalance(); });
  for (const Item& item : items_) {
    if (!item.handle) continue;
    require_error(ErrorCode::device_lost, [&] { return item.handle.pin(); });
    require_error(ErrorCode::device_lost, [&] { return item.reference.pin(item.stream); });
    require_error(ErrorCode::device_lost, [&] { return berth::pin_all({item.handle}); });
  }
}

bool Model::suits(const Step& step, const Item& item) const noexcept {
  using Call = Step::Call;
  const Call call = step.call;
  if ((call == Call::reallocate || call == Call::try_resize) && has_pressure_callback_ && step.slot % 2 == 1)
    return false;  // It may free it.
  if (call == Call::copy && !backend_.traits().holds_bytes) return false;
  if (call < Call::deallocate) return item.marks.bytes == 0;
  if (call < Call::reset) return item.raw != nullptr;
  if (call == Call::unbind || (call >= Call::deep_copy && call <= Call::copy))
    return item.handle && item.pins.empty();
  if (call < Call::unpin) return static_cast<bool>(item.handle);
  if (call == Call::unpin) return !item.pins.empty();
  if (call == Call::add_observer || call == Call::remove_observer)
    return (tally_ == nullptr) == (call == Call::add_observer);
  if (call == Call::reset_peaks || call >= Call::set_pressure_callback) return is_alone_;
  const auto is_pinned_there = [&](const Item& any) {
    return any.stream == stream_of(step) && !any.pins.empty();
  };
  return call != Call::detach_stream ||
         (!stream_of(step).is_default() && std::none_of(items_.begin(), items_.end(), is_pinned_there));
}

void Model::fit(Step& step, const Item& item) const noexcept {
  using Call = Step::Call;
  if (step.call == Call::copy || step.call == Call::prefetch)
    step = {step.call, step.slot, step.stream, item.marks.bytes, item.alignment};
  if (step.call >= Call::try_resize && step.call < Call::rebalance) step.pool = 0;
  step.reserve = has_pages_ && step.reserve != 0 && step.call < Call::try_resize
                     ? std::max(step.reserve, step.bytes)
                     : 0;
  // A pinned block stays with its stream.
  if ((step.call >= Call::pin && step.call <= Call::migrate) ||
      (step.call == Call::use_handle && !item.pins.empty())) {
    for (step.stream = 0; stream_of(step) != item.stream;) ++step.stream;
  }
}

void Model::call(const Step& step, Item& item) {
  using Call = Step::Call;
  const Stream stream = stream_of(step);
  // clang-format off
  switch (step.call) {
    case Call::allocate: case Call::try_allocate: case Call::make_handle: return create(step, item);
    case Call::deallocate: case Call::reset: case Call::unbind_and_deallocate: case Call::unpin: return let_go(step.call, item);
    case Call::reallocate: return reallocate(step, item);
    case Call::try_resize: return try_resize(step, item);
    case Call::bind: return bind(item);
    case Call::bind_again: return bind_again(item);
    case Call::unbind: return unbind(item);
    case Call::use_raw: case Call::use_handle: return use_on(stream, item);
    case Call::use_on_host: return use_on_host(item);
    case Call::pin: case Call::try_pin: case Call::pin_reference: return add_pin(step.call, item);
    case Call::pin_all: return pin_all(step, item);
    case Call::prefetch: return prefetch(step, item);
    case Call::hint_cold: return spill_as_cold(stream, item);
    case Call::hint_keep_resident: return hint(item, Hint::keep_resident);
    case Call::hint_none: return hint(item, Hint::none);
    case Call::deep_copy: return deep_copy(stream, item);
    case Call::copy: return copy(step, item);
    case Call::migrate: return migrate(item);
    case Call::rebalance: return rebalance(step);
    case Call::trim: armed([&] { return memory_.trim({step.bytes}); }); return;
    case Call::attach_stream: return armed([&] { memory_.attach_stream(stream); });
    case Call::detach_stream: return detach(stream);
    case Call::reset_peaks: memory_.reset_peaks(); peak_live_bytes_ = live_bytes_; return;
    case Call::mark_step: return armed([&] { memory_.mark_step(); });
    case Call::sleep: case Call::sleep_in_a_small_tier: case Call::discard: return sleep(step);
    case Call::wake: return wake(step);
    case Call::keep_pages: case Call::share_pages: return keep_pages(step.pool, step.call == Call::keep_pages);
    case Call::add_observer: return observe(std::make_shared<Tally>());
    case Call::remove_observer: return observe(nullptr);
    case Call::set_pressure_callback: return set_pressure_callback([this](const Pressure&) { return free_a_raw_block(); });
    case Call::remove_pressure_callback: return set_pressure_callback(nullptr);
  }
  // clang-format on
}

void Model::mark(Item& item, std::size_t bytes) {
  live_bytes_ = live_bytes_ - item.marks.bytes + bytes;
  note_peak(0);
  item.marks = {bytes, ++last_seed_};
  if (backend_.traits().asynchronous)
    item.marks.windows = 2;  // A driver's call costs far more than its bytes.
  with_address(item, [&](void* block) { item.marks.write(backend_, block, item.stream); });
}

void Model::verify(const Item& item) {
  with_address(
      item,
      [&](void* block) {
        require(memory_.owns(block) && memory_.size_of(block) == item.marks.bytes,
                "owns or size_of is wrong");
        require(item.handle ? memory_.is_bound(block, item.handle) : !memory_.is_bound(item.handle),
                "is_bound is wrong");
        require(item.pins.empty() || block == item.seen_at, "a pinned block moved");
        require(!backend_.traits().addressable || item.alignment == 0 ||
                    reinterpret_cast<std::uintptr_t>(block) % item.alignment == 0,
                "a block lost its alignment");
        if (!item.marks.are_in(memory_, block, item.stream))
          fail_rule("a block of " + std::to_string(item.marks.bytes) + " bytes lost its contents");
      },
      Access::read);
}

void Model::verify_if_resident(const Item& item) {
  if (item.marks.bytes != 0 && is_resident(item)) verify(item);
}

void Model::note_peak(std::size_t more_bytes) noexcept {
  peak_live_bytes_ = std::max(peak_live_bytes_, live_bytes_ + more_bytes);
}

}  // namespace berth::detail
