#include "core/src/held_operand.hpp"

#include "core/src/outside_memory.hpp"

namespace berth::detail {
namespace {

bool host_can_address(const BackendTraits& traits) noexcept {
  return traits.host_accessible && traits.addressable;
}

Engine* engine_of(const Operand& operand) noexcept {
  if (operand.binding != nullptr) return static_cast<Block*>(operand.binding)->engine;
  const AllocatorInterface* const allocator =
      operand.wrapped != nullptr ? operand.wrapped->allocator() : operand.allocator;
  return allocator != nullptr ? &HandleAccess::engine(*allocator) : nullptr;
}

}  // namespace

bool is_plain_host(const Backend& backend) noexcept {
  return host_can_address(backend.traits()) && !backend.traits().asynchronous;
}

Backend* device_of(const Operand& operand) noexcept {
  const Engine* const engine = engine_of(operand);
  Backend* const backend = engine != nullptr ? engine->backend().get() : operand.backend;
  return backend != nullptr && !is_plain_host(*backend) ? backend : nullptr;
}

HeldOperand::HeldOperand(const Operand& operand, std::optional<Stream> stream)
    : device_(device_of(operand)),
      location_(operand.location),
      stream_(stream.value_or(Stream())),
      engine_(engine_of(operand)) {
  const bool after_all_uses = !stream || operand.after_all_uses;
  if (operand.wrapped != nullptr) {
    if (engine_ != nullptr) engine_->store().device.require_usable();
    hold_.wrapped = operand.wrapped->use(stream_, after_all_uses);
    return;
  }
  if (engine_ == nullptr) {
    if (device_ != nullptr) static_cast<void>(device_->resolve(stream_));
    return;
  }
  Store& store = engine_->store();
  if (operand.binding != nullptr) {
    block_ = static_cast<Block*>(operand.binding);
    transit_.emplace(store.transits);
    hold_.pin = HandleAccess::pin(*block_, stream_);
    location_.segment = hold_.pin.get();
  } else {
    hold_raw(operand);
  }
  if (store.order == nullptr || !after_all_uses) return;
  const KnownStream known = store.resolve(stream_);
  const std::lock_guard guard(store.lock);
  store.order->uses().wait_for_all_uses(known, *block_);
}

void HeldOperand::hold_raw(const Operand& operand) {
  Store& store = engine_->store();
  const KnownStream known = store.resolve(stream_);
  const std::lock_guard guard(store.lock);
  block_ = &engine_->raw_block(operand.location.segment);
  // As a pin and not as `record_stream`, which would oblige the stream to last until the block is freed.
  if (store.order != nullptr) raw_use_ = store.order->uses().add_pin(*block_, known);
}

HeldOperand::~HeldOperand() {
  if (raw_use_ != nullptr) engine_->end_foreign_use(*block_, *raw_use_);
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
