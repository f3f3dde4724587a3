#include <berth/handle_reference.hpp>

#include "core/src/engine/engine.hpp"
#include "core/src/engine/trails.hpp"

namespace berth {

HandleReference::HandleReference(const Handle& handle) noexcept {
  detail::Block* const block = detail::HandleAccess::block(handle);
  if (block == nullptr) return;
  if ((block->state.load(std::memory_order_relaxed) & detail::Binding::migrated) != 0) {
    *this = detail::Trails::first_of(*block);
    return;
  }
  binding_ = {block->engine->store().heap.records(), block};
  generation_ = block->generation.load(std::memory_order_relaxed);
}

bool HandleReference::expired() const noexcept {
  if (binding_ == nullptr) return true;
  bool is_live = is_current();
  if (!is_live)
    detail::Trails::with_latest(*this, [&](const HandleReference& latest) { is_live = latest.is_current(); });
  return !is_live;
}

Pin HandleReference::pin(Stream stream, Access access) const {
  const Count count = add_pin();
  return count.binding != nullptr ? Pin(*count.binding, count.word, stream, access) : Pin();
}

Pin HandleReference::pin(Access access) const {
  const Count count = add_pin();
  return count.binding != nullptr ? Pin(*count.binding, count.word, access) : Pin();
}

bool HandleReference::is_current(std::uint64_t word) const noexcept {
  // The word holds the generation's low bits too, so a rebinding after this check fails the pin's exchange.
  return (word & detail::Binding::released) == 0 &&
         static_cast<const detail::Block&>(*binding_).generation.load(std::memory_order_acquire) ==
             generation_;
}

bool HandleReference::is_current() const noexcept {
  return is_current(binding_->state.load(std::memory_order_acquire));
}

HandleReference::Count HandleReference::try_add_pin() const noexcept {
  std::uint64_t word = binding_->state.load(std::memory_order_acquire);
  do {
    if (!is_current(word)) return {nullptr, detail::Binding::released};
    if ((word & detail::Binding::leaving) != 0) return {nullptr, detail::Binding::leaving};
  } while (!binding_->state.compare_exchange_weak(word, word + 1, std::memory_order_acquire));
  return {binding_.get(), word};
}

HandleReference::Count HandleReference::add_pin() const noexcept {
  if (binding_ == nullptr) return {};
  for (detail::Backoff backoff;; backoff.pause()) {
    Count count = try_add_pin();
    if (count.binding == nullptr && count.word == detail::Binding::released)
      detail::Trails::with_latest(*this,
                                  [&](const HandleReference& latest) { count = latest.try_add_pin(); });
    if (count.binding != nullptr || count.word == detail::Binding::released) return count;
  }
}

}  // namespace berth
