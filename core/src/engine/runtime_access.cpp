#include "core/internal/runtime_access.hpp"

#include <algorithm>

#include "core/src/engine/engine.hpp"

namespace berth::detail {
namespace {

RuntimeBlock describe_for_runtime(Engine& engine, const Block& block) noexcept {
  return {.address = block.address,
          .size = block.size,
          .placed_size = block.placement.size,
          .stream = engine.stream_pools().stream_of(block),
          .pool = engine.pools().named_of(block).name.c_str(),
          .is_live = block.is_live()};
}

/// So that a block counts as waiting only while its streams are really at work.
void collect_finished_blocks(Engine& engine) {
  if (!engine.reclaimer().has_waiting() || !engine.device().is_usable()) return;
  engine.order().collect();
  engine.stream_pools().collect(false);
}

}  // namespace

void keep_memory_with_streams(const AllocatorInterface& allocator, const PolicyInfo& policy) {
  HandleAccess::engine(allocator).keep_memory_with_streams(policy);
}

std::optional<ResolvedStream> resolve_unless_captured(const AllocatorInterface& allocator, Stream stream) {
  const std::optional<KnownStream> known =
      HandleAccess::engine(allocator).order().resolve_unless_captured(stream);
  return known ? std::optional(ResolvedStream{known->stream, known->id}) : std::nullopt;
}

void record_far_stream(const AllocatorInterface& allocator, const void* pointer, Backend& owner,
                       Stream stream) {
  HandleAccess::engine(allocator).raw_blocks().add_far_use(pointer, owner, stream);
}

void limit_capacity(const AllocatorInterface& allocator, std::size_t bytes) noexcept {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock(engine.lock());
  engine.segments().set_limit(bytes);
}

bool can_serve_graphs(const AllocatorInterface& allocator) noexcept {
  return HandleAccess::engine(allocator).supply().can_serve_graphs();
}

void announce_capture(const AllocatorInterface& allocator, bool begins) noexcept {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock(engine.lock());
  engine.captures().announce(begins);
  engine.watchers().tell_what_is_left();
}

void* allocate_for_graph(const AllocatorInterface& allocator, std::size_t bytes, std::string_view pool,
                         Stream stream, void* address) {
  Engine& engine = HandleAccess::engine(allocator);
  void* const block = engine.supply().allocate_for_graph(bytes, pool, stream, address);
  if (block == nullptr && bytes != 0) engine.supply().throw_shortage(bytes);
  return block;
}

void trim_pool(const AllocatorInterface& allocator, std::string_view pool) {
  HandleAccess::engine(allocator).trim_pool(pool);
}

void count_for_runtime(const AllocatorInterface& allocator) {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock(engine.lock());
  engine.pools().count_for_runtime();
}

RuntimeFigures runtime_figures(const AllocatorInterface& allocator) {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock(engine.lock());
  collect_finished_blocks(engine);
  return engine.pools().runtime_ledger()->read(engine.lock(), engine.reclaimer().has_waiting());
}

RuntimeFigures counted_runtime_figures(const AllocatorInterface& allocator) noexcept {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock = lock_or_visit(engine.lock());
  return engine.pools().runtime_ledger()->counted();
}

SizeClasses reserved_in_pool(const AllocatorInterface& allocator, std::string_view pool) {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock(engine.lock());
  return engine.pools().require(pool).reserved_for_runtime;
}

void forget_figures_of_pool(const AllocatorInterface& allocator, std::string_view pool) {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock(engine.lock());
  NamedPool& named = engine.pools().require(pool);
  if (named.reserved_bytes != 0 || named.live_blocks != 0) return;
  named.reserved_for_runtime = {};
  named.peak_live_bytes = named.peak_reserved_bytes = 0;
}

void restart_runtime_sums(const AllocatorInterface& allocator) noexcept {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock(engine.lock());
  engine.pools().runtime_ledger()->restart_sums(engine.pools().named());
}

RuntimeLayout runtime_layout(const AllocatorInterface& allocator) {
  Engine& engine = HandleAccess::engine(allocator);
  RuntimeLayout layout;
  {
    const Lock lock(engine.lock());
    collect_finished_blocks(engine);
    const SlowWork slow(engine.lock());
    engine.segments().for_each_mapped(
        [&](const Pages& run) { layout.runs.push_back(engine.pools().runtime_ledger()->describe(run)); });
    engine.blocks().for_each([&](const Block& block) {
      if (block.occupies_its_place() && block.is_placed())
        layout.blocks.push_back(describe_for_runtime(engine, block));
    });
  }
  std::ranges::sort(layout.runs, std::less(), &RuntimeRun::address);
  std::ranges::sort(layout.blocks, std::less(), &RuntimeBlock::address);
  return layout;
}

std::optional<RuntimeBlock> find_runtime_block(const AllocatorInterface& allocator,
                                               const void* pointer) noexcept {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock(engine.lock());
  const Block* const block = engine.blocks().find(pointer);
  if (block == nullptr || !block->is_live()) return std::nullopt;
  return describe_for_runtime(engine, *block);
}

std::vector<RunChange> take_run_changes(const AllocatorInterface& allocator, bool logs) noexcept {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock(engine.lock());
  return engine.pools().runtime_ledger()->take_changes(logs);
}

std::shared_ptr<void> share_block(const AllocatorInterface& allocator, const void* pointer,
                                  const std::function<void(const SharedPlace&)>& visit) {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock(engine.lock());
  engine.device().require_usable();
  engine.segments().returns().wait_until_sent();
  const Block& block = engine.blocks().raw_block(pointer);
  NamedPool& named = engine.pools().named_of(block);
  engine.pools().require_open(named);
  const PageTable* const pages = engine.segments().page_table(block.placement.segment);
  const SharedPlace place{engine.segments().locate(block.placement), block.size,
                          pages != nullptr ? pages->range().get() : nullptr};
  engine.device().call_as_slow_work([&](Backend& /*backend*/) { visit(place); });
  ++named.shares;
  return {&named, [](NamedPool* pool) { --pool->shares; }};
}

}  // namespace berth::detail
