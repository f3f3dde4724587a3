#include "core/src/transfer/held_operand.hpp"

#include "core/src/transfer/outside_memory.hpp"

namespace berth::detail {
namespace {

bool host_can_address(const BackendTraits& traits) noexcept {
  return traits.host_accessible && traits.addressable;
}

Engine* engine_of(const Operand& operand) noexcept {
  if (operand.binding != nullptr) return &static_cast<Block*>(operand.binding)->engine();
  const AllocatorInterface* const allocator =
      operand.wrapped != nullptr ? operand.wrapped->allocator() : operand.allocator;
  return allocator != nullptr ? &HandleAccess::engine(*allocator) : nullptr;
}

}  // namespace

bool is_ordinary_host(const Backend& backend) noexcept {
  return host_can_address(backend.traits()) && !backend.traits().asynchronous;
}

Backend* device_of(const Operand& operand) noexcept {
  const Engine* const engine = engine_of(operand);
  Backend* const backend = engine != nullptr ? engine->backend().get() : operand.backend;
  return backend != nullptr && !is_ordinary_host(*backend) ? backend : nullptr;
}

void with_held_operand(const Operand& operand, Stream stream, const std::function<void(Location)>& enqueue) {
  enqueue(HeldOperand(operand, stream).location());
}

HeldOperand::HeldOperand(const Operand& operand, std::optional<Stream> stream, Access access)
    : device_(device_of(operand)),
      location_(operand.location),
      stream_(stream.value_or(Stream())),
      engine_(engine_of(operand)),
      wrapped_(operand.wrapped) {
  const bool after_all_uses = !stream || operand.after_all_uses;
  if (wrapped_ != nullptr) {
    if (engine_ != nullptr) engine_->device().require_usable();
    hold_.wrapped = wrapped_->use(stream_, after_all_uses);
  } else if (engine_ != nullptr) {
    hold_block(operand, after_all_uses, access);
  } else if (device_ != nullptr) {
    device_->check_outside_memory(location_.segment,
                                  operand.bytes == unlimited ? 1 : location_.offset + operand.bytes);
    static_cast<void>(device_->resolve(stream_));
  }
  // Only on request: the copies of one host block's parts must not wait for each other.
  if (operand.after_all_uses) wait_for_running_copies();
}

void HeldOperand::hold_block(const Operand& operand, bool after_all_uses, Access access) {
  if (operand.binding != nullptr) {
    block_ = static_cast<Block*>(operand.binding);
    brief_hold_.emplace(engine_->brief_holds());
    hold_.pin = HandleAccess::pin(*block_, stream_, access);
    location_.segment = hold_.pin.get();
  } else {
    hold_raw(operand);
  }
  StreamOrder& order = engine_->order();
  if (!order.is_asynchronous() || !after_all_uses) return;
  const KnownStream known = order.resolve(stream_);
  const Lock lock(engine_->lock());
  order.uses().wait_for_all_uses(known, *block_);
}

template <class Use>
void HeldOperand::with_running_copies(Use use) {
  if (wrapped_ != nullptr) return wrapped_->with_running_copies(use);
  if (block_ == nullptr) return;
  const Lock lock(engine_->lock());
  use(engine_->running_copies());
}

void HeldOperand::lend_until(const std::shared_ptr<Fence>& end) {
  with_running_copies([&](RunningCopies& copies) { copies.add(block_, end); });
}

void HeldOperand::wait_for_running_copies() {
  std::vector<std::shared_ptr<Fence>> ends;
  with_running_copies([&](const RunningCopies& copies) { ends = copies.in(block_); });
  for (const std::shared_ptr<Fence>& end : ends) end->wait();
}

void HeldOperand::hold_raw(const Operand& operand) {
  StreamOrder& order = engine_->order();
  const KnownStream known = order.resolve(stream_);
  Lock lock(engine_->lock());
  block_ = &engine_->blocks().raw_block(operand.location.segment);
  engine_->pools().require_open(*block_);
  // As a pin and not as `record_stream`, which would oblige the stream to last until the block is freed.
  FencedUse* const use = order.is_asynchronous() ? order.uses().add_pin(*block_, known) : nullptr;
  lock.unlock();
  if (use != nullptr)
    raw_use_ = {use, [this](FencedUse* ended) { engine_->pins().end_fenced_use(*block_, *ended); }};
}

bool HeldOperand::is_host_accessible() const noexcept {
  return device_ == nullptr || host_can_address(device_->traits());
}

std::byte* HeldOperand::settle() const {
  if (!is_host_accessible()) return nullptr;
  if (device_ != nullptr) device_->synchronize(stream_);
  return static_cast<std::byte*>(location_.segment) + location_.offset;
}

}  // namespace berth::detail
