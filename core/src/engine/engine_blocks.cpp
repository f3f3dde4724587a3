#include <bit>

#include "core/internal/succession.hpp"
#include "core/src/engine/engine.hpp"
#include "core/src/engine/inspection.hpp"

namespace berth::detail {

// A cache hit is a leaf: all else is a tail call, so that it saves no registers and needs no stack.

void* Engine::do_allocate(std::size_t bytes, const AllocateOptions& options) {
  if (!store_.lock.try_lock()) return allocate_contended(bytes, options);
  Block* const block =
      store_.heap.caches(bytes) && is_plain(options) ? store_.heap.take_cached(bytes) : nullptr;
  if (block == nullptr) return allocate_and_unlock(bytes, options);
  make_live(*block, bytes);
  void* const address = block->address;
  store_.lock.unlock();
  return address;
}

std::size_t Engine::do_deallocate(void* pointer) noexcept {
  if (!store_.lock.try_lock()) return deallocate_contended(pointer);
  Block* const block = store_.heap.find(pointer);
  const bool is_cached = block != nullptr && block->kind == Block::Kind::raw && store_.device.is_plain() &&
                         !block->is_in_stream_pool() && store_.heap.try_cache(*block);
  if (!is_cached) return deallocate_and_unlock(pointer, block);
  store_.ledger.remove(*block);
  const std::size_t bytes = block->size;
  store_.lock.unlock();
  return bytes;
}

[[gnu::noinline]] void* Engine::allocate_contended(std::size_t bytes, const AllocateOptions& options) {
  store_.lock.lock_after_failing();
  return allocate_and_unlock(bytes, options);
}

[[gnu::noinline]] void* Engine::allocate_and_unlock(std::size_t bytes, const AllocateOptions& options) {
  {
    const std::lock_guard guard(store_.lock, std::adopt_lock);
    if (const Block* const block = take_at_once(bytes, options)) [[likely]] {
      return block->address;
    }
    if (const Block* const block = take_at_home(bytes, options)) return block->address;
  }
  return allocate_slowly(bytes, options);
}

[[gnu::noinline]] std::size_t Engine::deallocate_contended(void* pointer) noexcept {
  store_.lock.lock_after_failing();
  return deallocate_and_unlock(pointer, store_.heap.find(pointer));
}

[[gnu::noinline]] std::size_t Engine::deallocate_and_unlock(void* pointer, Block* block) noexcept {
  std::size_t bytes = 0;
  try {
    const std::lock_guard guard(store_.lock, std::adopt_lock);
    if (block == nullptr || (block->kind != Block::Kind::raw && block->kind != Block::Kind::vacant))
        [[unlikely]] {
      if (pointer != nullptr) deallocate_stranger(pointer);
      return 0;
    }
    bytes = block->size;
    free_block(*block);
  } catch (...) {
    report_failed_free();
  }
  return bytes;
}

[[gnu::cold, gnu::noinline]] void Engine::deallocate_stranger(void* pointer) {
  if (was_default_.load(std::memory_order_relaxed)) {
    const Unlocked unlocked(store_.lock);
    if (Succession::send_home(pointer, other_home_of(pointer))) return;
  }
  throw_bad_pointer(pointer);
}

std::shared_ptr<AllocatorInterface> Engine::other_home_of(const void* pointer) const {
  if (!was_default_.load(std::memory_order_relaxed) || owns(pointer)) return nullptr;
  return Succession::owner_of(pointer);
}

[[gnu::noinline]] void* Engine::allocate_slowly(std::size_t bytes, const AllocateOptions& options) {
  Lock lock(store_.lock, std::defer_lock);
  const Block* const block = take_slowly(lock, bytes, options);
  if (block == nullptr) return nullptr;
  void* const address = block->address;
  lock.unlock();
  try {
    wait_if_for_host(options);
  } catch (...) {
    do_deallocate(address);
    throw;
  }
  return address;
}

Block* Engine::take_at_home(std::size_t bytes, const AllocateOptions& options) {
  const Device& device = store_.device;
  if (!device.is_streaming() || bytes - 1 >= largest_size || !is_simple(options)) return nullptr;
  const StreamOrder& order = *store_.order;
  const bool is_for_host = !options.stream && device.traits().host_accessible;
  if (is_for_host || !order.is_home(options.stream.value_or(Stream()))) return nullptr;
  Block* const block = store_.heap.take(bytes, order.home_id(), store_.ledger.live_bytes);
  if (block == nullptr) return nullptr;
  BlockUses::arrive_raw(*block, order.home());
  make_live(*block, bytes);
  return block;
}

void Engine::wait_if_for_host(const AllocateOptions& options) {
  if (options.stream || store_.order == nullptr || !store_.device.traits().host_accessible) return;
  store_.device.call([](Backend& backend) { backend.synchronize({}); });
}

Block* Engine::take_slowly(Lock& lock, std::size_t bytes, const AllocateOptions& options) {
  check_request(bytes, options.alignment);
  const KnownStream stream = store_.resolve(options.stream.value_or(Stream()));
  if (bytes == 0) return nullptr;

  lock.lock();
  const Request request{store_.rounded(bytes), std::max(options.alignment, store_.heap.default_alignment()),
                        stream.id};
  const Pressure pressure{.requested_bytes = bytes, .stream = options.stream.value_or(Stream())};
  Block* block = store_.order != nullptr ? take_for_stream(lock, pressure, request, stream)
                                         : take_from_heap(bytes, request);
  if (block == nullptr && store_.order == nullptr) block = ladder_->climb(lock, pressure, request, stream);
  if (block == nullptr) {
    if (store_.is_watched) tell_shortage(bytes);
    return nullptr;
  }
  store_.is_watched ? make_live_watched(*block, bytes, stream) : make_live(*block, bytes);
  if (!options.zeroed) return block;
  try {
    const Unlocked unlocked(lock);
    zero_block(block->address, 0, stream.stream);
  } catch (...) {
    free_block(*block);
    throw;
  }
  return block;
}

Block* Engine::take_from_heap(std::size_t bytes, const Request& request) {
  if (request.alignment != store_.heap.default_alignment() || guard_bytes_ != 0 || !store_.device.is_usable())
    return nullptr;
  return store_.heap.take(bytes, request.stream, store_.ledger.live_bytes);
}

Block* Engine::take_for_stream(Lock& lock, const Pressure& pressure, const Request& request,
                               const KnownStream& stream) {
  StreamOrder& order = *store_.order;
  Block* const held = order.take_held(stream, request);
  Block* block = held != nullptr ? held : take_from_heap(pressure.requested_bytes, request);
  if (block == nullptr) block = ladder_->climb(lock, pressure, request, stream);
  if (block == nullptr) return nullptr;
  try {
    if (held == nullptr) order.wait_for_free_space(stream);
    BlockUses::arrive_raw(*block, stream);
  } catch (...) {
    held != nullptr ? order.retire(*block) : store_.heap.release(*block);
    throw;
  }
  return block;
}

bool Engine::do_resize(void* pointer, std::size_t bytes) {
  const std::lock_guard guard(store_.lock);
  Block& block = raw_block(pointer);
  // On a stream the bytes that are added or shed would need fences, and a sub-buffer cannot change size.
  if (store_.order != nullptr || !store_.device.is_usable() || !store_.device.traits().addressable)
    return false;
  if (block.is_in_stream_pool()) return false;
  if (guard_bytes_ != 0) return false;  // A block that always moves shows the pointers that were kept to it.
  const std::size_t size = store_.rounded(bytes);
  Policy& policy = store_.heap.policy();
  std::optional<Placement> placement =
      size == block.placement.size ? block.placement : policy.resize(block.placement, size);
  // A cached neighbour may be all that is in the way. For a large block, a flush is cheaper than a copy.
  if (!placement && !store_.heap.caches(bytes) && store_.heap.flush_cache()) {
    if (store_.recorder != nullptr) store_.recorder->flush();
    placement = policy.resize(block.placement, size);
  }
  if (placement) resize_block(block, *placement, bytes);
  return placement.has_value();
}

void Engine::truncate(const void* pointer, std::size_t bytes) {
  const std::lock_guard guard(store_.lock);
  Block& block = raw_block(pointer);
  resize_block(block, block.placement, bytes);
}

void Engine::copy_block(const void* to, const void* from, std::size_t bytes, Stream stream) {
  const KnownStream known = store_.resolve(stream);
  Lock lock(store_.lock);
  Block& source = live_block(from);
  const Location source_location = store_.segments.locate(source.placement);
  const Location target_location = store_.segments.locate(live_block(to).placement);
  if (store_.order != nullptr && source.kind == Block::Kind::raw) {
    store_.order->uses().wait_for_all_uses(known, source);
    BlockUses::add_raw_use(source, known);
  }
  lock.unlock();
  store_.device.call(
      [&](Backend& backend) { backend.copy(target_location, source_location, bytes, stream); });
}

void Engine::zero_block(const void* pointer, std::size_t offset, Stream stream) {
  Lock lock(store_.lock);
  const Block& block = raw_block(pointer);
  const Location location = store_.segments.locate(block.placement) + offset;
  const std::size_t bytes = block.size - offset;
  lock.unlock();
  store_.device.call([&](Backend& backend) { backend.clear(location, bytes, stream); });
}

void Engine::check_request(std::size_t bytes, std::size_t alignment) {
  if (bytes > largest_size) {
    store_.reporter.throw_misuse(ErrorCode::size_overflow, "no block can have " + std::to_string(bytes) +
                                                               " bytes; was a negative number converted?");
  }
  if (alignment != 0 && (!std::has_single_bit(alignment) || alignment > 1_GiB)) {
    store_.reporter.throw_misuse(ErrorCode::bad_alignment, "alignment " + std::to_string(alignment) +
                                                               " is not a power of two up to 1 GiB");
  }
}

Block& Engine::live_block(const void* pointer) {
  Block* const block = store_.heap.find(pointer);
  if (block == nullptr || !block->is_live()) throw_bad_pointer(pointer);
  return *block;
}

Block& Engine::raw_block(const void* pointer) {
  Block& block = live_block(pointer);
  if (block.kind != Block::Kind::raw) throw_bad_pointer(pointer);
  return block;
}

[[gnu::cold, gnu::noinline]] void Engine::throw_bad_pointer(const void* pointer) {
  const Misuse misuse = explain_bad_pointer(store_, pointer);
  store_.reporter.throw_misuse(misuse.code, misuse.message);
}

}  // namespace berth::detail
