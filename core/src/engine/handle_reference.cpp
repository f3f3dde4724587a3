#include <berth/handle_reference.hpp>

#include "core/src/engine/engine.hpp"
#include "core/src/engine/migrations.hpp"

namespace berth {

HandleReference::HandleReference(const Handle& handle) noexcept {
  detail::Block* const block = detail::Block::of(handle);
  if (block == nullptr) return;
  if (block->has_migrated()) {
    *this = detail::Migrations::first_of(*block);
    return;
  }
  binding_ = {block->engine().blocks().slab(), block};
  generation_ = block->generation();
}

bool HandleReference::expired() const noexcept {
  if (binding_ == nullptr) return true;
  bool is_live = is_current();
  if (!is_live)
    detail::Migrations::with_latest(*this,
                                    [&](const HandleReference& latest) { is_live = latest.is_current(); });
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

bool HandleReference::is_current() const noexcept {
  return static_cast<const detail::Block&>(*binding_).has_handle_of(generation_);
}

HandleReference::Count HandleReference::try_add_pin() const noexcept {
  const std::optional<std::uint64_t> word =
      static_cast<detail::Block&>(*binding_).try_add_pin_to(generation_);
  return word ? Count{binding_.get(), *word} : Count{.is_leaving = is_current()};
}

HandleReference::Count HandleReference::add_pin() const noexcept {
  if (binding_ == nullptr) return {};
  for (detail::Backoff backoff;; backoff.pause()) {
    Count count = try_add_pin();
    if (count.binding == nullptr && !count.is_leaving)
      detail::Migrations::with_latest(*this,
                                      [&](const HandleReference& latest) { count = latest.try_add_pin(); });
    if (!count.is_leaving) return count;
  }
}

}  // namespace berth
