#include "core/src/engine/block_supply.hpp"

#include <bit>

namespace berth::detail {

void BlockSupply::check_request(std::size_t bytes, const AllocateOptions& options) const {
  const std::size_t alignment = options.alignment;
  if (const std::size_t most = std::max(bytes, options.reserve); most > largest_size) {
    reporter_.throw_misuse(ErrorCode::size_overflow, "no block can have " + std::to_string(most) +
                                                         " bytes; was a negative number converted?");
  }
  if (alignment != 0 && (!std::has_single_bit(alignment) || alignment > 1_GiB)) {
    reporter_.throw_misuse(ErrorCode::bad_alignment,
                           "alignment " + std::to_string(alignment) + " is not a power of two up to 1 GiB");
  }
  if (options.reserve == 0) return;
  if (options.reserve < bytes) {
    reporter_.throw_misuse(ErrorCode::invalid_argument, "a reserve of " + std::to_string(options.reserve) +
                                                            " bytes is less than the block's " +
                                                            std::to_string(bytes));
  }
  if (!pools_.has_pages())
    throw Error(ErrorCode::unsupported, "a block cannot have a reserve, because " + pools_.why_no_pages());
}

Block* BlockSupply::take_on_main_lane(std::size_t bytes, const AllocateOptions& options) {
  if (!device_.allows_stream_path()) return nullptr;
  const bool is_for_host = !options.stream && device_.traits().host_accessible;
  if (is_for_host || !order_.is_main(options.stream.value_or(Stream()))) return nullptr;
  Block* const block = pools_.main().take(bytes, order_.main_id());
  if (block == nullptr) return nullptr;
  BlockUses::arrive_raw(*block, order_.main_lane());
  if (RuntimeLedger* const ledger = pools_.runtime_ledger()) ledger->add(bytes);
  return block;
}

[[gnu::noinline]] void* BlockSupply::allocate_slowly(std::size_t bytes, const AllocateOptions& options) {
  Lock lock(lock_, std::defer_lock);
  Block* const block = take_slowly(lock, bytes, options, Use::raw);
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

Block* BlockSupply::take_slowly(Lock& lock, std::size_t bytes, const AllocateOptions& options, Use use) {
  check_request(bytes, options);
  bytes = size_for(bytes, options);
  const std::optional<KnownStream> known = order_.resolve_unless_captured(options.stream.value_or(Stream()));
  if (bytes == 0) return nullptr;

  lock.lock();
  NamedPool& named = scopes_.pool_for(options);
  if (!known || (!named.is_default() && pools_.has_pages() && order_.is_captured(*known)))
    return take_in_capture(named, bytes, options, use);
  const KnownStream& stream = *known;
  const std::size_t alignment = std::max(options.alignment, blocks_.default_alignment());
  const Request request{
      use == Use::tensor && options.alignment != 0 ? align_up(bytes, alignment) : blocks_.rounded(bytes),
      alignment, stream.id};
  const Pressure pressure{.requested_bytes = bytes, .stream = options.stream.value_or(Stream())};
  Block* const taken = options.reserve != 0
                           ? take_with_reserve(named, pressure, request, options.reserve, stream)
                           : take_for_stream(named, pressure, request, stream);
  if (taken != nullptr && use == Use::tensor) watchers_.recorder().expect_tensor(false);
  Block* const block = hand_out(taken, bytes, stream, options.user_word);
  if (block == nullptr) return nullptr;
  lock_.become_owner();
  if (options.zeroed) zero(*block, stream.stream);
  return block;
}

void BlockSupply::zero(Block& block, Stream stream) {
  try {
    const PoolUse use(pools_, block);  // Telling the watchers has dropped the lock.
    const Location location = segments_.locate(block.placement);
    const Unlocked unlocked(lock_);
    device_.call([&](Backend& backend) { backend.clear(location, block.size, stream); });
  } catch (...) {
    reclaimer_.free(block);
    throw;
  }
}

Block* BlockSupply::take_for_stream(NamedPool& named, const Pressure& pressure, const Request& request,
                                    const KnownStream& stream) {
  pools_.require_open(named);
  Pool& pool = pools_.placer_for(named);
  Block* const held = order_.take_held(pool, stream, request);
  Block* block = held;
  // As on the fast path, since a watched run must place blocks as an unwatched one does.
  if (block == nullptr && request.alignment == blocks_.default_alignment() && blocks_.guard_bytes() == 0 &&
      device_.is_usable())
    block = pool.take(pressure.requested_bytes, request.stream);
  if (block == nullptr) block = recovery_.find_block(named, pressure, request, stream);
  if (block == nullptr) return nullptr;
  try {
    if (order_.is_asynchronous() && held == nullptr) order_.wait_for_free_space(stream);
    if (order_.is_asynchronous()) BlockUses::arrive_raw(*block, stream);
  } catch (...) {
    held != nullptr ? order_.retire(*block) : pool.release(*block);
    throw;
  }
  block->set_pool(named.base->id());
  return block;
}

Block* BlockSupply::take_with_reserve(NamedPool& named, const Pressure& pressure, const Request& request,
                                      std::size_t reserve, const KnownStream& stream) {
  Pool& pool = pools_.open_ranges(named);
  OwnRanges& ranges = Pools::ranges_of(named);
  std::unique_ptr<FencedUses> arrival = BlockUses::prepare_arrival(stream);
  const auto place = [&](const Request& /*numbered*/) -> std::optional<Placement> {
    const std::optional<Placement> placement = ranges.open({.size = request.size,
                                                            .most = reserve,
                                                            .alignment = request.alignment,
                                                            .page = ranges.page_for(reserve)});
    if (!placement)
      throw OutOfMemory("out of memory: there are no addresses for a reserve of " + format_size(reserve),
                        {reserve});
    AtExit give_back([&] { ranges.release(*placement); });
    if (!ranges.back({placement->segment, placement->offset, placement->size})) return std::nullopt;
    give_back.cancel();
    return placement;
  };
  Block* block = nullptr;
  if (!recovery_.find_pages(named, pressure, [&] { return (block = pool.admit(request, place)) != nullptr; }))
    return nullptr;
  // Its pages are new, so its stream has nothing to wait for.
  if (order_.is_asynchronous()) BlockUses::arrive_raw(*block, stream, std::move(arrival));
  return block;
}

Block* BlockSupply::hand_out(Block* block, std::size_t bytes, const KnownStream& stream,
                             std::uintptr_t user_word) {
  if (block == nullptr) {
    tell_shortage(bytes);
    return nullptr;
  }
  try {
    watchers_.set_word(*block, user_word);
    watchers_.checker().admit(*block, bytes, stream.stream);
  } catch (...) {
    watchers_.set_word(*block, 0);
    reclaimer_.take_back(*block, bytes);
    throw;
  }
  watchers_.recorder().allocate(*block, bytes, stream.id);
  blocks_.count_in(*block, bytes);
  pools_.count_in(*block);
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
