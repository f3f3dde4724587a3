#include <algorithm>

#include "core/src/engine/engine.hpp"
#include "core/src/engine/inspection.hpp"

namespace berth::detail {

void Engine::start_checking(const Options& options) {
  const Checker::Ways ways = Checker::ways_for(
      options.has("check") ? std::optional(options.flag("check")) : std::nullopt, store_.device.traits());
  if (!ways.patterns && !ways.marks) return;
  store_.checker =
      std::make_unique<Checker>(ways, store_.device, store_.segments, store_.order.get(), store_.reporter);
  store_.segments.set_listener(store_.checker.get());
  guard_bytes_ = store_.checker->guard_bytes();
}

void Engine::start_recording(const Recipe& recipe) {
  if (!recipe.options.has("record")) return;
  Spec spec = Spec::parse(spec_);
  std::erase_if(spec.options, [](const auto& option) { return option.first == "record"; });
  store_.recorder = std::make_unique<Recorder>(
      recipe.options.text("record"),
      Recorder::Origin{store_.device.traits(), to_string(spec), recipe.capacity, moves_blocks()}, store_.heap,
      store_.reporter);
  binding_flags_ |= Binding::supervised;
}

void Engine::flush_cache() {
  const std::lock_guard guard(store_.lock);
  if (store_.heap.flush_cache() && store_.recorder != nullptr) store_.recorder->flush();
}

void Engine::set_observing(const std::shared_ptr<Observer>& observer, bool is_observing) {
  std::shared_ptr<const Observers::List> old;  // Declared first, so that it ends unlocked.
  const std::lock_guard guard(store_.lock);
  Observers::List list = store_.observers.list();
  std::erase(list, observer);
  if (is_observing) list.push_back(observer);
  old = store_.observers.replace(std::move(list));
  store_.update_watch();
}

void Engine::make_live_watched(Block& block, std::size_t bytes, const KnownStream& stream) {
  try {
    if (store_.checker != nullptr) store_.checker->admit(block, bytes, stream.stream);
  } catch (...) {
    block.size = bytes;
    if (block.is_in_stream_pool()) {
      store_.stream_pools->retire(block);
    } else {
      store_.order != nullptr ? store_.order->retire(block) : store_.heap.release(block);
    }
    throw;
  }
  if (store_.recorder != nullptr) store_.recorder->allocate(block, bytes, stream.id);
  make_live(block, bytes);
  store_.observers.tell(&Observer::on_allocate, store_.observers.describe(block, stream.stream));
  store_.reporter.report_deferred();
}

void Engine::resize_block(Block& block, const Placement& placement, std::size_t bytes) {
  if (store_.checker != nullptr) store_.checker->resize(block, placement, bytes);
  if (store_.recorder != nullptr) store_.recorder->resize(block, bytes);
  store_.ledger.remove(block);
  const BlockEvent before = store_.observers.describe(block);
  block.placement = placement;
  make_live(block, bytes);
  if (!store_.is_watched) return;
  const BlockEvent after = store_.observers.describe(block);
  store_.observers.tell(&Observer::on_free, before);
  store_.observers.tell(&Observer::on_allocate, after);
  store_.reporter.report_deferred();
}

void Engine::free_watched(Block& block) {
  if (store_.recorder != nullptr) store_.recorder->deallocate(block);
  store_.ledger.remove(block);
  // While the observers hear of it, the block can neither move nor go to anyone else.
  block.kind = Block::Kind::pending;
  const bool is_moving = block.is_moving();
  store_.observers.tell(&Observer::on_free, store_.observers.describe(block));
  if (!is_moving) store_.dispose(block);
  store_.reporter.report_deferred();
}

void Engine::tell_shortage(std::size_t bytes) {
  if (!store_.observers.is_empty())
    store_.observers.tell_shortage(explain_shortage(store_, bytes, moves_blocks()));
  store_.reporter.report_deferred();
}

void Engine::tell_what_is_left() noexcept {
  store_.observers.tell_moves();
  store_.reporter.report_deferred();
}

ForeignUse* Engine::record_pin(const Block& block, StreamId stream, ForeignUse* use) {
  const std::lock_guard guard(store_.lock);
  store_.recorder->pin(block, stream);
  return use != nullptr ? use : &recorded_use_;
}

}  // namespace berth::detail
