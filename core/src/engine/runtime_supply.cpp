#include "core/internal/paged_placer.hpp"
#include "core/internal/text.hpp"
#include "core/src/engine/block_supply.hpp"

// The members of BlockSupply whose blocks stay with their stream.

namespace berth::detail {

void* BlockSupply::allocate_for_runtime(std::size_t bytes, Stream native) {
  const std::optional<KnownStream> known = order_.resolve_unless_captured(native);
  if (native.is_default() || !known) return allocate_slowly(bytes, {.stream = native});
  const KnownStream stream = *known;
  check_request(bytes, {});
  if (bytes == 0) return nullptr;
  const Lock lock(lock_);
  const Request request{blocks_.rounded(bytes), blocks_.default_alignment(), stream.id};
  Block* const block = recovery_.find_block_for_runtime(
      scopes_.pool_for({}), {.requested_bytes = bytes, .stream = native}, request, stream);
  return hand_out(block, bytes, stream) != nullptr ? block->address : nullptr;
}

void* BlockSupply::allocate_for_graph(std::size_t bytes, std::string_view pool, Stream stream,
                                      void* address) {
  check_request(bytes, {});
  if (bytes == 0) return nullptr;
  const Lock lock(lock_);
  const Block* const block = take_for_graph(pools_.require(pool), bytes, 0, stream, address);
  return block != nullptr ? block->address : nullptr;
}

Block& BlockSupply::take_without_memory(std::size_t bytes, std::size_t page) {
  check_request(bytes, {});
  Pool& pool = pools_.main();
  PagedPlacer& placer = *PagedPlacer::of(pool.policy());
  Block* const block = pool.admit({align_up(bytes, page), page, 0}, [&](const Request& numbered) {
    return placer.place_without_memory(numbered);
  });
  if (block == nullptr)
    throw OutOfMemory("out of memory: there are no addresses for " + format_size(bytes), {bytes});
  const auto [size, offset, segment, cookie] = Placement(block->placement);
  AtExit give_back([&] { pool.release(*block); });
  for (Pages one{segment, offset, page}; one.offset < offset + size; one.offset += page) {
    if (segments_.page_table(segment)->has_resident(one)) placer.forget(one);
    segments_.leave_to_keeper(one);
  }
  give_back.cancel();
  watchers_.recorder().expect_tensor(true);
  hand_out(block, bytes, {});
  lock_.become_owner();
  return *block;
}

Block* BlockSupply::take_in_capture(NamedPool& named, std::size_t bytes, const AllocateOptions& options,
                                    Use use) {
  const auto refuse = [](const std::string& reason) {
    throw Error(ErrorCode::capture_unsupported, "the stream is being captured into a graph, " + reason);
  };
  if (named.is_default())
    refuse("which would keep addresses that the default pool reuses: allocate in a named pool");
  if (use != Use::raw || options.zeroed || options.reserve != 0)
    refuse("and so can have only plain raw blocks: make any other before the capture");
  if (!pools_.has_pages()) refuse("which needs a pool with pages, but " + pools_.why_no_pages());
  if (!can_serve_graphs()) refuse("whose blocks the option 'check' cannot read");
  pools_.require_open(named);
  if (!named.keeps_pages) {
    pools_.keep_pages(named, true);
    watchers_.recorder().keep_pages(named);
  }
  captures_.begin_in(named);
  const AtExit end([&] { end_captures_without_scope(); });
  return take_for_graph(named, bytes, options.alignment, *options.stream, nullptr, options.user_word);
}

void BlockSupply::end_captures_without_scope() noexcept {
  if (!captures_.any()) return;
  lock_.become_owner();
  captures_.end_unless([&](const NamedPool& pool) { return scopes_.has_any_of(pool); });
}

Block* BlockSupply::take_for_graph(NamedPool& named, std::size_t bytes, std::size_t alignment, Stream stream,
                                   void* address, std::uintptr_t user_word) {
  assert(can_serve_graphs());
  device_.require_usable();
  pools_.require_open(named);
  named.has_graphs = named.keeps_pages;
  const ResolvedStream owner = StreamPools::by_handle(stream);
  const Request request{blocks_.rounded(bytes), std::max(alignment, blocks_.default_alignment()), owner.id};
  Block* const block = address != nullptr
                           ? &take_at(named, request, owner, address)
                           : recovery_.find_block_for_graph(
                                 named, {.requested_bytes = bytes, .stream = stream}, request, owner);
  return hand_out(block, bytes, {stream, owner.id, no_lane}, user_word);
}

Block& BlockSupply::take_at(NamedPool& named, const Request& request, const ResolvedStream& stream,
                            void* address) {
  reclaimer_.finish_queued_frees();
  StreamPool& own = stream_pools_.open(named, stream);
  for (const auto& [base, segment] : segments_.entries()) {
    const std::size_t offset =
        reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(base);
    if (offset >= segment.size || offset % request.alignment != 0) continue;
    if (Block* const block = stream_pools_.take_at(own, request, segment.id, offset)) return *block;
  }
  reporter_.throw_misuse(ErrorCode::invalid_argument, "the pool " + quote(named.name) + " has no " +
                                                          std::to_string(request.size) + " free bytes at " +
                                                          format_pointer(address) + " for that stream");
}

}  // namespace berth::detail
