#include "api/c/boundary.hpp"

namespace berth::detail::c {
BERTH_BEGIN_API
extern "C" {

berth_status berth_rebalance(berth_allocator* allocator, const berth_rebalance_options* options,
                             berth_rebalance_result* result) {
  return guarded([&] {
    const berth_rebalance_options read = read_sized_or_zero(options, "berth_rebalance_options");
    require_known_flags(read.flags, BERTH_MOVE_NOTHING);
    if (result != nullptr) require_sized(result, "berth_rebalance_result");
    const std::size_t limit = read.max_bytes != 0 ? read.max_bytes : unlimited;
    const RebalanceResult done = memory_of(allocator).rebalance(
        {read.flags != 0 ? 0 : limit, stream_of(read.stream), read.free_bytes});
    if (result == nullptr) return;
    write_sized(result, {0, done.moved_bytes, done.moved_blocks, done.skipped_pinned, done.cancelled_moves,
                         static_cast<std::uint64_t>(done.complete), done.freed_bytes});
  });
}

berth_status berth_trim(berth_allocator* allocator, size_t keep_bytes, size_t* released_bytes) {
  std::size_t ignored = 0;
  return produce(released_bytes != nullptr ? released_bytes : &ignored,
                 [&] { return memory_of(allocator).trim({keep_bytes}); });
}

berth_status berth_mark_step(berth_allocator* allocator) {
  return guarded([&] { memory_of(allocator).mark_step(); });
}

berth_status berth_record_stream(berth_allocator* allocator, const void* block, berth_stream stream) {
  return guarded([&] { memory_of(allocator).record_stream(block, stream_of(stream)); });
}

berth_status berth_attach_stream(berth_allocator* allocator, berth_stream stream) {
  return guarded([&] { memory_of(allocator).attach_stream(stream_of(stream)); });
}

berth_status berth_detach_stream(berth_allocator* allocator, berth_stream stream) {
  return guarded([&] { memory_of(allocator).detach_stream(stream_of(stream)); });
}

berth_status berth_synchronize(berth_allocator* allocator, berth_stream stream) {
  return guarded([&] { memory_of(allocator).backend()->synchronize(stream_of(stream)); });
}

}  // extern "C"
BERTH_END_API
}  // namespace berth::detail::c
