#include <algorithm>
#include <chrono>
#include <thread>

#include <berth/berth.hpp>

#include "api/check/contents.hpp"
#include "api/check/model.hpp"
#include "api/check/trial.hpp"

// The model changes its account only once a call has returned, so one that throws must have changed nothing.

namespace berth::detail {

void Model::create(const Step& step, Item& item) {
  const AllocateOptions options = options_of(step);
  const PoolScope scope =
      step.uses_scope() ? armed([&] { return memory_.pool(pools_.at(step.pool).name); }) : PoolScope();
  if (step.call == Step::Call::make_handle) {
    item.reference = item.handle = armed([&] { return memory_.make_handle(step.bytes, options); });
  } else {
    item.raw = armed([&] {
      return step.call == Step::Call::allocate ? memory_.allocate(step.bytes, options)
                                               : memory_.try_allocate(step.bytes, options);
    });
    if (item.raw == nullptr) return;
  }
  item.alignment = step.alignment;
  item.pool = step.pool;
  item.reserve = step.reserve;
  item.stream = stream_of(step);
  with_address(item, [&](void* block) {
    require(!step.zeroed || is_all(memory_, {block}, std::min(step.bytes, 64_KiB), 0, item.stream),
            "a zeroed block is not zero");
  });
  mark(item, step.bytes);
}

void Model::reallocate(const Step& step, Item& item) {
  void* const old = item.raw;
  item.raw = armed([&] { return memory_.reallocate(old, step.bytes, options_of(step)); });
  item.stream = stream_of(step);
  item.alignment = std::max(item.alignment, step.alignment);
  if (step.pool != 0) item.pool = step.pool;
  item.reserve = std::max(step.reserve, step.bytes <= item.reserve ? item.reserve : 0);
  // A block that takes its pages along is never live twice.
  const std::size_t least_peak = std::max(peak_live_bytes_, live_bytes_ - item.marks.bytes + step.bytes);
  if (item.raw != old && (!has_pages_ || memory_.stats().peak_live_bytes > least_peak)) note_peak(step.bytes);
  if (item.raw == old) memory_.record_stream(item.raw, item.stream);
  require(item.marks.are_in(memory_, item.raw, item.stream, step.bytes), "reallocate lost the contents");
  const std::size_t added = step.bytes - std::min(step.bytes, item.marks.bytes);
  require(!step.zeroed || added == 0 ||
              is_all(memory_, {item.raw, item.marks.bytes}, std::min(added, 64_KiB), 0, item.stream),
          "the added bytes are not zero");
  mark(item, step.bytes);
}

void Model::bind(Item& item) {
  armed([&] { memory_.bind(item.raw, item.handle); });
  item.raw = nullptr;
  item.reference = item.handle;
}

void Model::bind_again(Item& item) {
  Handle second;
  with_address(item, [&](void* block) {
    require_error(ErrorCode::already_bound, [&] { memory_.bind(block, second); });
    require(*item.handle == block && *item.reference == block,
            "a Handle or its reference has another address");
  });
  ++misuses_;
}

void Model::unbind(Item& item) {
  item.raw = armed([&] { return memory_.unbind(item.handle); });
  item.hint = Hint::none;
  memory_.record_stream(item.raw, item.stream);
  require(item.reference.expired(), "a reference outlived unbind");
}

void Model::add_pin(Step::Call call, Item& item) {
  Pin pin = armed([&] {
    if (call == Step::Call::pin_reference) return item.reference.pin(item.stream);
    return call == Step::Call::pin ? item.handle.pin(item.stream) : item.handle.try_pin(item.stream);
  });
  if (!pin && call == Step::Call::try_pin && !is_alone_) return;
  require(static_cast<bool>(pin), "a live block could not be pinned");
  if (item.pins.empty()) item.seen_at = pin.get();
  item.pins.push_back(std::move(pin));
}

void Model::pin_all(const Step& step, Item& item) {
  const Item& partner = items_.at(step.partner());
  verify_if_resident(partner);
  const std::vector<PinRequest> requests{item.handle, {partner.handle, Access::read}, item.handle};
  const std::vector<Pin> pins = armed([&] { return berth::pin_all(requests, stream_of(step)); });
  require(pins.size() == 3 && pins[0].get() == pins[2].get() && pins[1].size() == partner.handle.size(),
          "pin_all gave the wrong pins");
  require(item.marks.are_in(memory_, pins[0].get(), stream_of(step)) &&
              (!partner.handle || partner.marks.are_in(memory_, pins[1].get(), stream_of(step))),
          "a block had not arrived when pin_all returned");
}

void Model::prefetch(const Step& step, Item& item) {
  if (!is_alone_ || item.handle.is_resident()) return armed([&] { item.handle.prefetch(); });
  // An audit must wait for the work that this starts, and only the block's arrival shows that it has ended.
  // So it must be sure to succeed: there is room, and no fault has left an earlier prefetch undone.
  if (strikes() != 0) return;
  memory_.make_handle(step.bytes, options_of(step)).reset();
  note_peak(step.bytes);
  armed([&] { item.handle.prefetch(); });
  if (was_struck()) return;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  for (; !item.handle.is_resident(); std::this_thread::sleep_for(std::chrono::microseconds(20)))
    require(std::chrono::steady_clock::now() < deadline,
            "a prefetch did not bring back a block that had room");
  verify(item);
}

void Model::hint(Item& item, Hint hint) {
  armed([&] { item.handle.hint(hint); });
  item.hint = hint;
}

void Model::spill_as_cold(Stream stream, Item& item) {
  hint(item, Hint::cold);
  const bool has_spilled = armed([&] { return memory_.rebalance({0, stream, 1}); }).freed_bytes != 0;
  if (!item.handle.is_resident()) item.hint = Hint::none;
  if (!has_spilled || !item.handle.is_resident() || !is_alone_ || was_struck() || item.pool != 0 ||
      item.reserve != 0)
    return;
  // Another block went first. That is right only if it was cold too, or a full tier refused this one.
  const auto is_cold = [](const Item& any) { return any.hint == Hint::cold; };
  require(std::count_if(items_.begin(), items_.end(), is_cold) > 1 ||
              std::ranges::any_of(memory_.snapshot().tiers,
                                  [](const TierSnapshot& tier) { return tier.limit != unlimited; }),
          "another block was spilled before the cold one");
}

void Model::copy(const Step& step, Item& item) {
  const std::size_t bytes = step.bytes;
  const Stream stream = stream_of(step);
  Handle target = memory_.make_handle(bytes, options_of(step));
  note_peak(bytes);
  armed([&] {
    Completion done = berth::copy<char, char>(target, item.handle, bytes, stream);
    if (done.destructor_waits()) done.wait();
  });
  item.stream = stream;
  replace(item, std::move(target));
}

void Model::deep_copy(Stream stream, Item& item) {
  const std::size_t most = live_bytes_ + item.marks.bytes;
  Handle copy = armed([&] { return item.handle.deep_copy(stream); });
  // The pressure callback may have freed blocks once the copy was live, for its source to come back.
  peak_live_bytes_ = std::max(peak_live_bytes_, std::min(most, memory_.stats().peak_live_bytes));
  replace(item, std::move(copy));
}

void Model::replace(Item& item, Handle copy) {
  note_peak(item.marks.bytes);
  armed([&] { item.handle = std::move(copy); });
  require(item.reference.expired(), "a reference outlived its Handle");
  item.reference = item.handle;
  item.hint = Hint::none;
  item.pool = item.reserve = 0;
}

void Model::migrate(Item& item) {
  if (elsewhere_ == nullptr)
    elsewhere_ = make_allocator(backend_.traits().holds_bytes ? "host" : "sim", "caching");
  armed([&] { item.handle.migrate(*elsewhere_); });
  item.hint = Hint::none;
  item.pool = item.reserve = 0;
  live_bytes_ -= item.marks.bytes;
  try {
    armed([&] { item.handle.migrate(memory_, item.stream); });
    live_bytes_ += item.marks.bytes;
  } catch (...) {
    require(item.marks.are_in(*elsewhere_, *item.reference, {}), "a failed migration lost the contents");
    item = {};
    throw;
  }
}

void Model::use_on(Stream stream, Item& item) {
  const bool is_unchecked = !item.handle.is_resident();
  const Pin pin = armed([&] {
    memory_.record_stream(item.raw, stream);
    return item.handle.pin(stream);
  });
  item.stream = stream;
  require(!is_unchecked || item.marks.are_in(memory_, pin.get(), stream),
          "a spilled block lost its contents");
  mark(item, item.marks.bytes);
}

void Model::use_on_host(Item& item) {
  const Pin pin = armed([&] { return item.handle.pin(Access::read); });
  require(item.marks.are_in(memory_, pin.get(), {}), "a block had not arrived when the host pinned it");
  require(
      item.reference.pin(Access::read).region() == pin.region() && item.marks.end_in(memory_, pin.region()),
      "a pin's region is not its block");
  require(!is_alone_ || item.handle.try_pin(Access::read).get() == pin.get(),
          "a second pin has another address");
}

void Model::let_go(Step::Call call, Item& item) {
  const std::size_t holders = item.pins.size() + (item.handle || item.raw != nullptr ? 1 : 0);
  if (holders > 1)
    return armed([&] { call == Step::Call::unpin ? item.pins.pop_back() : item.handle.reset(); });
  if (call == Step::Call::unbind_and_deallocate) {
    armed([&] { memory_.unbind_and_deallocate(item.handle); });
  } else if (backend_.traits().asynchronous && is_resident(item)) {
    // A last write is still to come when the block is freed. It must not reach the next owner.
    with_address(item, [&](void* block) {
      backend_.fill({block}, std::byte{0xdd}, std::min(item.marks.bytes, 64_KiB), item.stream);
    });
  }
  const HandleReference reference = item.reference;
  live_bytes_ -= item.marks.bytes;
  armed([&] {
    memory_.deallocate(item.raw);
    item = {};
  });
  require(reference.expired(), "a reference outlived its Handle");
}

void Model::rebalance(const Step& step) {
  const std::uint64_t moved_before = is_alone_ ? memory_.stats().moved_bytes : 0;
  const RebalanceResult result = armed([&] {
    return memory_.rebalance({step.bytes, stream_of(step), step.free_bytes});
  });
  require(result.moved_bytes <= step.bytes || result.moved_blocks == 1,
          "a rebalance moved more than its max_bytes");
  if (!is_alone_) return;
  require_equal(memory_.stats().moved_bytes - moved_before, result.moved_bytes, "the growth of moved_bytes");
  require(step.bytes != unlimited || result.complete,
          "a rebalance with no limit did not come to an end: the policy keeps planning moves that are "
          "refused, or that undo each other");
}

void Model::detach(Stream stream) {
  armed([&] { memory_.detach_stream(stream); });
  for (Item& item : items_) {
    if (item.raw == nullptr || item.stream != stream) continue;
    item.stream = {};
    memory_.record_stream(item.raw, item.stream);
  }
}

void Model::observe(const std::shared_ptr<Tally>& next) {
  if (next != nullptr) next->live_bytes = live_bytes_;
  armed([&] { next != nullptr ? memory_.add_observer(next) : memory_.remove_observer(tally_); });
  tally_ = next;
}

void Model::set_pressure_callback(const PressureCallback& callback) {
  armed([&] { memory_.set_pressure_callback(callback); });
  has_pressure_callback_ = callback != nullptr;
}

bool Model::free_a_raw_block() {
  const Fault::Armed disarmed(nullptr);
  for (std::size_t slot = 1; slot < items_.size(); slot += 2) {
    Item& item = items_.at(slot);
    if (item.raw == nullptr) continue;
    memory_.deallocate(item.raw);
    live_bytes_ -= std::exchange(item, {}).marks.bytes;
    return true;
  }
  return false;
}

}  // namespace berth::detail
