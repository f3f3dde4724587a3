#include <cassert>

#include "core/src/engine/engine.hpp"

namespace berth::detail {

void Engine::keep_memory_with_streams(const PolicyInfo& policy) {
  const std::lock_guard guard(store_.lock);
  assert(store_.stream_pools == nullptr && store_.ledger.allocations == 0 &&
         store_.device.traits().addressable);
  StreamPools::MakePolicy make_policy;
  const bool wants_all_memory =
      policy.needs_capacity || policy.moves_blocks || store_.segments.reserved_bytes() != 0;
  if (!wants_all_memory && !policy.uses_backend_pool) {
    make_policy = [this, policy, options = Options(Spec::parse(spec_), policy.options)] {
      return policy_for(policy, options, policy.trusted);
    };
  }
  store_.stream_pools = std::make_unique<StreamPools>(store_.heap, store_.segments, store_.order.get(),
                                                      store_.ledger, std::move(make_policy));
}

void* Engine::allocate_for_runtime(std::size_t bytes, const ResolvedStream& stream) {
  {
    const std::lock_guard guard(store_.lock);
    if (Block* const block = take_for_runtime(bytes, stream)) [[likely]] {
      make_live(*block, bytes);
      return block->address;
    }
  }
  return allocate_for_runtime_slowly(bytes, stream.stream);
}

[[gnu::always_inline]] inline Block* Engine::take_for_runtime(std::size_t bytes,
                                                              const ResolvedStream& stream) {
  if (bytes - 1 >= largest_size || !store_.device.is_unwatched()) return nullptr;
  if (stream.stream.is_default()) {
    if (store_.order == nullptr || store_.order->home() != default_lane) return nullptr;
    Block* const block = store_.heap.take(bytes, 0, store_.ledger.live_bytes);
    if (block != nullptr) BlockUses::arrive_raw(*block, default_lane);
    return block;
  }
  StreamPools::Pool* const pool = store_.stream_pools->find(stream.id);
  const std::size_t alignment = store_.heap.default_alignment();
  return pool != nullptr
             ? store_.stream_pools->take(*pool, bytes, {align_up(bytes, alignment), alignment, stream.id})
             : nullptr;
}

[[gnu::noinline]] void* Engine::allocate_for_runtime_slowly(std::size_t bytes, Stream native) {
  if (native.is_default()) return allocate(bytes, {.stream = native});
  check_request(bytes, 0);
  const KnownStream stream = store_.resolve(native);
  if (bytes == 0) return nullptr;
  Lock lock(store_.lock);
  const Request request{store_.rounded(bytes), store_.heap.default_alignment(), stream.id};
  Block* const block =
      ladder_->climb_in_stream_pool(lock, {.requested_bytes = bytes, .stream = native}, request, stream);
  if (block == nullptr) {
    if (store_.is_watched) tell_shortage(bytes);
    lock.unlock();
    throw_out_of_memory(bytes);
  }
  store_.is_watched ? make_live_watched(*block, bytes, stream) : make_live(*block, bytes);
  return block->address;
}

void Engine::record_far_stream(const void* pointer, Backend& owner, Stream stream) {
  const std::lock_guard guard(store_.lock);
  BlockUses::add_far_use(raw_block(pointer), owner, stream);
}

void Engine::end_unfenced_use(Block& block) noexcept {
  if (!store_.device.is_usable()) return;
  try {
    store_.device.call([](Backend& backend) { backend.synchronize_device(); });
  } catch (...) {
    if (store_.device.is_usable()) block.state.fetch_add(1);  // For good, as in `end_foreign_use`.
    report_failed_free();
  }
}

}  // namespace berth::detail
