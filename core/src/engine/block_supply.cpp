#include "core/src/engine/block_supply.hpp"

#include <bit>

namespace berth::detail {

void BlockSupply::check_request(std::size_t bytes, std::size_t alignment) const {
  if (bytes > largest_size) {
    reporter_.throw_misuse(ErrorCode::size_overflow, "no block can have " + std::to_string(bytes) +
                                                         " bytes; was a negative number converted?");
  }
  if (alignment != 0 && (!std::has_single_bit(alignment) || alignment > 1_GiB)) {
    reporter_.throw_misuse(ErrorCode::bad_alignment,
                           "alignment " + std::to_string(alignment) + " is not a power of two up to 1 GiB");
  }
}

Block* BlockSupply::take_on_main_lane(std::size_t bytes, const AllocateOptions& options) {
  if (!device_.allows_stream_path()) return nullptr;
  const bool is_for_host = !options.stream && device_.traits().host_accessible;
  if (is_for_host || !order_.is_main(options.stream.value_or(Stream()))) return nullptr;
  Block* const block = pool_.take(bytes, order_.main_id());
  if (block != nullptr) BlockUses::arrive_raw(*block, order_.main_lane());
  return block;
}

[[gnu::noinline]] void* BlockSupply::allocate_slowly(std::size_t bytes, const AllocateOptions& options) {
  Lock lock(lock_, std::defer_lock);
  Block* const block = take_slowly(lock, bytes, options);
  if (block == nullptr) return nullptr;
  lock.unlock();
  try {
    wait_if_for_host(options);
  } catch (...) {
    lock.lock();
    reclaimer_.free(*block);
    throw;
  }
  return block->address;
}

void BlockSupply::wait_if_for_host(const AllocateOptions& options) {
  if (options.stream || !order_.is_asynchronous() || !device_.traits().host_accessible) return;
  device_.call([](Backend& backend) { backend.synchronize({}); });
}

Block* BlockSupply::take_slowly(Lock& lock, std::size_t bytes, const AllocateOptions& options) {
  check_request(bytes, options.alignment);
  const KnownStream stream = order_.resolve(options.stream.value_or(Stream()));
  if (bytes == 0) return nullptr;

  lock.lock();
  const Request request{blocks_.rounded(bytes), std::max(options.alignment, blocks_.default_alignment()),
                        stream.id};
  const Pressure pressure{.requested_bytes = bytes, .stream = options.stream.value_or(Stream())};
  Block* const block = hand_out(take_for_stream(pressure, request, stream), bytes, stream);
  if (block == nullptr) return nullptr;
  lock_.become_owner();
  if (!options.zeroed) return block;
  try {
    const Location location = segments_.locate(block->placement);
    const Unlocked unlocked(lock_);
    device_.call([&](Backend& backend) { backend.clear(location, bytes, stream.stream); });
  } catch (...) {
    reclaimer_.free(*block);
    throw;
  }
  return block;
}

Block* BlockSupply::take_for_stream(const Pressure& pressure, const Request& request,
                                    const KnownStream& stream) {
  Block* const held = order_.take_held(stream, request);
  Block* block = held;
  // As on the fast path, since a watched run must place blocks as an unwatched one does.
  if (block == nullptr && request.alignment == blocks_.default_alignment() && blocks_.guard_bytes() == 0 &&
      device_.is_usable())
    block = pool_.take(pressure.requested_bytes, request.stream);
  if (block == nullptr) block = recovery_.find_block(pressure, request, stream);
  if (block == nullptr || !order_.is_asynchronous()) return block;
  try {
    if (held == nullptr) order_.wait_for_free_space(stream);
    BlockUses::arrive_raw(*block, stream);
  } catch (...) {
    held != nullptr ? order_.retire(*block) : pool_.release(*block);
    throw;
  }
  return block;
}

void* BlockSupply::allocate_for_runtime(std::size_t bytes, const ResolvedStream& stream) {
  {
    const Lock lock(lock_);
    if (Block* const block = take_for_runtime(bytes, stream)) [[likely]] {
      blocks_.count_in(*block, bytes);
      if (lock_.has_chores()) watchers_.tell_what_is_left();
      return block->address;
    }
  }
  return allocate_for_runtime_slowly(bytes, stream.stream);
}

[[gnu::always_inline]] inline Block* BlockSupply::take_for_runtime(std::size_t bytes,
                                                                   const ResolvedStream& stream) {
  if (bytes - 1 >= largest_size || !device_.allows_either_path()) return nullptr;
  if (stream.stream.is_default()) {
    if (order_.main_lane() != default_lane) return nullptr;
    Block* const block = pool_.take(bytes, 0);
    if (block != nullptr) BlockUses::arrive_raw(*block, default_lane);
    return block;
  }
  StreamPool* const own = stream_pools_.find(stream.id);
  const std::size_t alignment = blocks_.default_alignment();
  return own != nullptr ? stream_pools_.take(*own, bytes, {align_up(bytes, alignment), alignment, stream.id})
                        : nullptr;
}

[[gnu::noinline]] void* BlockSupply::allocate_for_runtime_slowly(std::size_t bytes, Stream native) {
  if (native.is_default()) return allocate_slowly(bytes, {.stream = native});
  check_request(bytes, 0);
  const KnownStream stream = order_.resolve(native);
  if (bytes == 0) return nullptr;
  const Lock lock(lock_);
  const Request request{blocks_.rounded(bytes), blocks_.default_alignment(), stream.id};
  Block* const block =
      recovery_.find_block_for_runtime({.requested_bytes = bytes, .stream = native}, request, stream);
  return hand_out(block, bytes, stream) != nullptr ? block->address : nullptr;
}

Block* BlockSupply::hand_out(Block* block, std::size_t bytes, const KnownStream& stream) {
  if (block == nullptr) {
    tell_shortage(bytes);
    return nullptr;
  }
  try {
    watchers_.checker().admit(*block, bytes, stream.stream);
  } catch (...) {
    reclaimer_.take_back(*block, bytes);
    throw;
  }
  watchers_.recorder().allocate(*block, bytes, stream.id);
  blocks_.count_in(*block, bytes);
  Observers& observers = watchers_.observers();
  if (watchers_.has_any()) observers.tell(&Observer::on_allocate, observers.describe(*block, stream.stream));
  watchers_.tell_what_is_left();
  return block;
}

void BlockSupply::throw_shortage(std::size_t bytes) const {
  const Lock lock(lock_);
  throw inspector_.explain_shortage(bytes);
}

void BlockSupply::tell_shortage(std::size_t bytes) {
  if (!watchers_.observers().is_empty())
    watchers_.observers().tell_shortage(inspector_.explain_shortage(bytes));
  watchers_.tell_what_is_left();
}

}  // namespace berth::detail
