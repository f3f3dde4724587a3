#include <berth/copy.hpp>
#include <berth/handle.hpp>
#include <berth/pin_all.hpp>

#include "core/internal/text.hpp"
#include "core/src/engine/engine.hpp"
#include "core/src/engine/trails.hpp"

namespace berth {
namespace {

using detail::Binding;
using detail::Block;

/// Adds a pin unless the block is being moved, and returns the state that it was added to.
std::optional<std::uint64_t> add_pin_at_rest(Binding* binding) noexcept {
  if (binding == nullptr) return std::nullopt;
  std::uint64_t word = binding->state.load(std::memory_order_acquire);
  do {
    if ((word & Binding::moving) != 0) return std::nullopt;
  } while (!binding->state.compare_exchange_weak(word, word + 1, std::memory_order_acquire));
  return word;
}

AllocatorInterface& allocator_of(const Block& block) noexcept {
  return block.wrapper != nullptr ? *block.wrapper : *block.engine;
}

void require_unpinned(const Block& block, std::uint64_t word, std::size_t own_pins = 0) {
  if ((word & Binding::pin_mask) == own_pins) return;
  block.engine->reporter().throw_misuse(ErrorCode::block_pinned, "a block cannot migrate while it has a pin");
}

/// From here on no reference can pin the block, and so none can write what would be left behind.
void mark_leaving(Block& block, std::size_t own_pins) {
  std::uint64_t word = block.state.load(std::memory_order_relaxed);
  do {
    require_unpinned(block, word, own_pins);
  } while (!block.state.compare_exchange_weak(word, word | Binding::leaving, std::memory_order_acquire));
}

}  // namespace

Location Pin::region() const noexcept {
  if (binding_ == nullptr) return {};
  const auto& block = static_cast<const Block&>(*binding_);
  const detail::Store& store = block.engine->store();
  const std::lock_guard guard(store.lock);
  return store.segments.locate(block.placement);
}

Pin Handle::try_pin(Stream stream, Access access) const {
  const std::optional<std::uint64_t> word = add_pin_at_rest(binding_);
  return word ? Pin(*binding_, *word, stream, access) : Pin();
}

Pin Handle::try_pin(Access access) const {
  const std::optional<std::uint64_t> word = add_pin_at_rest(binding_);
  return word ? Pin(*binding_, *word, access) : Pin();
}

void Handle::prefetch() const {
  if (Block* const block = detail::HandleAccess::block(*this)) block->engine->prefetch(*block);
}

void Handle::hint(Hint hint) const {
  if (Block* const block = detail::HandleAccess::block(*this)) block->engine->hint(*block, hint);
}

Handle Handle::deep_copy(Stream stream) const {
  const Block* const block = detail::HandleAccess::block(*this);
  if (block == nullptr) return {};
  // The source is pinned only afterwards: making room for the copy may have to move it.
  Handle copy = allocator_of(*block).make_handle(size(), {.alignment = block->alignment(), .stream = stream});
  const detail::Transits::Scope transit(block->engine->store().transits);
  const std::vector<Pin> pins = pin_all({copy, {*this, Access::read}}, stream);
  block->engine->copy_block(pins[0].get(), pins[1].get(), size(), stream);
  return copy;
}

void Handle::migrate(AllocatorInterface& allocator, Stream stream) {
  Block* const block = detail::HandleAccess::block(*this);
  if (block == nullptr || &allocator_of(*block) == &allocator) return;
  const BackendTraits& from = block->engine->backend()->traits();
  const BackendTraits& to = allocator.backend()->traits();
  if (from.holds_bytes && !to.holds_bytes) {
    throw Error(ErrorCode::unsupported,
                "backend " + detail::quote(to.kind) + " has no bytes to keep a block's contents in");
  }
  require_unpinned(*block, block->state.load(std::memory_order_relaxed));
  // A backend of objects may be unable to give the old backend's own alignment, which no one asked for.
  const std::size_t alignment =
      to.addressable || block->alignment() > from.alignment ? block->alignment() : 0;
  Handle arrival = allocator.make_handle(size(), {.alignment = alignment, .stream = stream});

  // Bringing it back may call observers and the pressure callback, whose pins would wait for good once it is
  // leaving.
  std::vector<Pin> holds;
  if (block->engine->spills_blocks()) holds = block->engine->gather([&] { return std::vector{block}; }, {});
  const detail::ForkDelay delay;
  mark_leaving(*block, holds.size());
  try {
    if (from.holds_bytes) {
      detail::copy_elements({.binding = arrival.binding_, .bytes = size(), .stream = stream},
                            {.binding = binding_, .bytes = size(), .after_all_uses = true}, size(), {}, {})
          .wait();
    }
    detail::Trails::extend(*this, arrival);
  } catch (...) {
    block->state.fetch_and(~Binding::leaving, std::memory_order_release);
    throw;
  }
  holds.clear();
  *this = std::move(arrival);
}

}  // namespace berth
