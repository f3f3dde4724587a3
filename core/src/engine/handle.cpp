#include <berth/copy.hpp>
#include <berth/handle.hpp>
#include <berth/pin_all.hpp>

#include "core/internal/process_lock.hpp"
#include "core/internal/text.hpp"
#include "core/src/engine/engine.hpp"
#include "core/src/engine/migrations.hpp"

namespace berth {
namespace {

using detail::Block;

[[noreturn]] void throw_pinned(const Block& block) {
  block.engine().reporter().throw_misuse(ErrorCode::block_pinned,
                                         "a block cannot migrate while it has a pin");
}

}  // namespace

detail::FencedUse* detail::finish_pin(Binding& binding, Stream stream, Access access) {
  auto& block = static_cast<Block&>(binding);
  return block.engine().pins().finish_pin(block, stream, access);
}

detail::FencedUse* detail::finish_host_pin(Binding& binding, Access access) {
  auto& block = static_cast<Block&>(binding);
  return block.engine().pins().finish_host_pin(block, access);
}

void detail::end_fenced_use(Binding& binding, FencedUse& use) noexcept {
  auto& block = static_cast<Block&>(binding);
  block.engine().pins().end_fenced_use(block, use);
}

void detail::free_abandoned(Binding& binding) noexcept {
  auto& block = static_cast<Block&>(binding);
  block.engine().free_abandoned(block);
}

Location Pin::region() const noexcept {
  if (binding_ == nullptr) return {};
  const Block& block = *Block::of(*this);
  const detail::Lock lock(block.engine().lock());
  return block.engine().segments().locate(block.placement);
}

Pin Handle::try_pin(Stream stream, Access access) const {
  const std::optional<std::uint64_t> word =
      binding_ != nullptr ? Block::of(*this)->try_add_pin() : std::nullopt;
  return word ? Pin(*binding_, *word, stream, access) : Pin();
}

Pin Handle::try_pin(Access access) const {
  const std::optional<std::uint64_t> word =
      binding_ != nullptr ? Block::of(*this)->try_add_pin() : std::nullopt;
  return word ? Pin(*binding_, *word, access) : Pin();
}

void Handle::prefetch() const {
  if (Block* const block = Block::of(*this)) block->engine().pins().prefetch(*block);
}

void Handle::hint(Hint hint) const {
  if (Block* const block = Block::of(*this)) block->engine().pins().hint(*block, hint);
}

Handle Handle::deep_copy(Stream stream) const {
  const Block* const block = Block::of(*this);
  if (block == nullptr) return {};
  // The source is pinned only afterwards: making room for the copy may have to move it.
  Handle copy = block->allocator().make_handle(size(), {.alignment = block->alignment(), .stream = stream});
  const detail::BriefHolds::Scope hold(block->engine().brief_holds());
  const std::vector<Pin> pins = pin_all({copy, {*this, Access::read}}, stream);
  block->engine().raw_blocks().copy(pins[0].get(), pins[1].get(), size(), stream,
                                    detail::RawBlocks::Purpose::deep_copy);
  return copy;
}

void Handle::migrate(AllocatorInterface& allocator, Stream stream) {
  Block* const block = Block::of(*this);
  if (block == nullptr || &block->allocator() == &allocator) return;
  const BackendTraits& from = block->engine().backend()->traits();
  const BackendTraits& to = allocator.backend()->traits();
  if (from.holds_bytes && !to.holds_bytes) {
    throw Error(ErrorCode::unsupported,
                "backend " + detail::quote(to.kind) + " has no bytes to keep a block's contents in");
  }
  if (block->pins() != 0) throw_pinned(*block);
  // A backend of objects may be unable to give the old backend's own alignment, which no one asked for.
  const std::size_t alignment =
      to.addressable || block->alignment() > from.alignment ? block->alignment() : 0;
  Handle arrival = allocator.make_handle(
      size(), {.alignment = alignment, .stream = stream, .user_word = user_word_of(*block)});

  // Bringing it back may call observers and the pressure callback, whose pins would wait for good once it is
  // leaving.
  std::vector<Pin> holds;
  if (block->engine().pins().spills_blocks())
    holds = block->engine().pins().gather([&] { return std::vector{block}; }, {});
  const detail::ForkDelay delay;
  // No reference may write what would be left behind.
  if (!block->try_leave(holds.size())) throw_pinned(*block);
  try {
    if (from.holds_bytes) {
      detail::copy_elements({.binding = arrival.binding_, .bytes = size(), .stream = stream},
                            {.binding = binding_, .bytes = size(), .after_all_uses = true}, size(), {}, {})
          .wait();
    }
    detail::Migrations::extend(*this, arrival);
  } catch (...) {
    block->stay();
    throw;
  }
  holds.clear();
  *this = std::move(arrival);
}

}  // namespace berth
