#include <berth/handle.hpp>
#include <berth/handle_reference.hpp>

#include "core/src/engine.hpp"

namespace berth {
namespace {

using detail::Binding;
using detail::Block;

/// Adds a pin if `allows` the block's state, and returns that state.
template <class Predicate>
std::optional<std::uint64_t> add_pin_if(Binding* binding, Predicate allows) noexcept {
  if (binding == nullptr) return std::nullopt;
  std::uint64_t word = binding->state.load(std::memory_order_acquire);
  do {
    if (!allows(word)) return std::nullopt;
  } while (!binding->state.compare_exchange_weak(word, word + 1, std::memory_order_acquire));
  return word;
}

bool is_at_rest(std::uint64_t word) noexcept { return (word & Binding::moving) == 0; }

}  // namespace

Location Pin::region() const noexcept {
  if (binding_ == nullptr) return {};
  const auto& block = static_cast<const Block&>(*binding_);
  const detail::Store& store = block.engine->store();
  const std::lock_guard guard(store.lock);
  return store.segments.locate(block.placement);
}

Pin Handle::try_pin(Stream stream, Access /*access*/) const {
  const std::optional<std::uint64_t> word = add_pin_if(binding_, is_at_rest);
  return word ? Pin(*binding_, *word, stream) : Pin();
}

Pin Handle::try_pin(Access /*access*/) const {
  const std::optional<std::uint64_t> word = add_pin_if(binding_, is_at_rest);
  return word ? Pin(*binding_, *word) : Pin();
}

Handle Handle::deep_copy(Stream stream) const {
  const Block* const block = detail::HandleAccess::block(*this);
  if (block == nullptr) return {};
  AllocatorInterface& allocator = block->has_wrapper ? *block->wrapper : *block->engine;
  // The source is pinned only afterwards: making room for the copy may have to move it.
  Handle copy = allocator.make_handle(size(), {.alignment = block->alignment(), .stream = stream});
  const detail::Transits::Scope transit(block->engine->store().transits);
  block->engine->copy_block(copy.pin(stream).get(), pin(stream, Access::read).get(), size(), stream);
  return copy;
}

HandleReference::HandleReference(const Handle& handle) noexcept {
  Block* const block = detail::HandleAccess::block(handle);
  if (block == nullptr) return;
  binding_ = {block->engine->store().heap.records(), block};
  generation_ = block->generation.load(std::memory_order_relaxed);
}

bool HandleReference::expired() const noexcept {
  return binding_ == nullptr || !is_current(binding_->state.load(std::memory_order_acquire));
}

Pin HandleReference::pin(Stream stream, Access /*access*/) const {
  const std::optional<std::uint64_t> word = add_pin();
  return word ? Pin(*binding_, *word, stream) : Pin();
}

Pin HandleReference::pin(Access /*access*/) const {
  const std::optional<std::uint64_t> word = add_pin();
  return word ? Pin(*binding_, *word) : Pin();
}

bool HandleReference::is_current(std::uint64_t word) const noexcept {
  // The word holds the generation's low bits too, so a rebinding after this check fails the pin's exchange.
  return (word & Binding::released) == 0 &&
         static_cast<const Block&>(*binding_).generation.load(std::memory_order_relaxed) == generation_;
}

std::optional<std::uint64_t> HandleReference::add_pin() const noexcept {
  return add_pin_if(binding_.get(), [this](std::uint64_t word) { return is_current(word); });
}

}  // namespace berth
