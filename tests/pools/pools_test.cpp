#include "tests/pools/pools.hpp"

#include <nlohmann/json.hpp>

#include <thread>

#include <berth/buffer.hpp>

#include "tests/support/process_figures.hpp"

namespace berth::testing {
namespace {

class Pools : public OnPages {
 protected:
  /// The pool that a request goes to.
  [[nodiscard]] std::string pool_for(const AllocateOptions& options = {}) const {
    const Handle handle = memory->make_handle(100, options);
    for (const SegmentSnapshot& segment : memory->snapshot().segments) {
      for (const BlockSnapshot& block : segment.blocks) {
        if (block.address == *handle) return block.pool;
      }
    }
    return "nowhere";
  }

  void leave_idle(const std::string& pool, std::size_t bytes) const {
    memory->deallocate(memory->allocate(bytes, {.pool = pool}));
  }
};

TEST_P(Pools, ScopesNestAndAnOptionWinsOverThem) {
  make();
  EXPECT_EQ(pool_for(), "");
  {
    const PoolScope outer = memory->pool("weights");
    EXPECT_EQ(pool_for(), "weights");
    {
      const PoolScope inner = memory->pool("cache");
      EXPECT_EQ(pool_for(), "cache");
      EXPECT_EQ(pool_for({.pool = "other"}), "other");
      EXPECT_EQ(pool_for({.pool = ""}), "");
      const PoolScope plain = memory->pool("");
      EXPECT_EQ(pool_for(), "");
    }
    EXPECT_EQ(pool_for(), "weights");
  }
  EXPECT_EQ(pool_for(), "");
}

TEST_P(Pools, AScopeIsOneThreadsAndMayEndOutOfOrderOrOnAnother) {
  make();
  PoolScope outer = memory->pool("weights");
  PoolScope inner = memory->pool("cache");
  PoolScope left_open;
  std::thread([&] {
    EXPECT_EQ(pool_for(), "");
    outer.reset();
    left_open = memory->pool("other");
  }).join();
  std::thread([&] { EXPECT_EQ(pool_for(), ""); }).join();
  EXPECT_EQ(pool_for(), "cache");
  inner.reset();
  EXPECT_EQ(pool_for(), "");
}

TEST_P(Pools, ACachedBlockStaysInItsPool) {
  make();
  void* const plain = memory->allocate(100);
  memory->deallocate(plain);
  const PoolScope scope = memory->pool("weights");
  void* const pooled = memory->allocate(100);
  EXPECT_NE(pooled, plain);
  memory->deallocate(pooled);
  EXPECT_EQ(pool_for({.pool = ""}), "");
}

TEST_P(Pools, FiguresAndSnapshotsKnowThem) {
  make("caching");
  const FilledBlocks weights(*memory, "weights", {3_MiB, 1000});
  const FilledBlocks plain(*memory, "", {500});
  leave_idle("weights", 4_MiB);
  memory->trim();
  const PoolStats pool = memory->pool_stats("weights");
  EXPECT_EQ(pool, (PoolStats{.name = "weights",
                             .live_bytes = 3_MiB + 1000,
                             .reserved_bytes = pool.reserved_bytes,
                             .live_blocks = 2,
                             .peak_live_bytes = 7_MiB + 1000,
                             .peak_reserved_bytes = 10_MiB}));
  EXPECT_LT(pool.reserved_bytes, 10_MiB);
  EXPECT_EQ(memory->stats().live_bytes, 3_MiB + 1500);
  const nlohmann::json json = nlohmann::json::parse(to_json(memory->snapshot()));
  EXPECT_EQ(json["pools"][0]["reserved_bytes"], pool.reserved_bytes);
  EXPECT_EQ(json["segments"][0]["pool"], "weights");
  EXPECT_THAT(to_string(memory->snapshot()), HasSubstr("pool 'weights': live 3.00 MiB in 2 blocks"));
  memory->reset_peaks();
  EXPECT_EQ(memory->pool_stats("weights").peak_live_bytes, pool.live_bytes);
}

TEST_P(Pools, TheyPlaceAsPagedDoesUnderAnyDefaultPolicy) {
  make("caching:capacity=16MiB");
  FilledBlocks row(*memory, "weights", std::vector(8, 2_MiB));
  for (std::size_t index = 0; index < 8; index += 2) row.free(index);
  const FilledBlocks large(*memory, "weights", {8_MiB});
  EXPECT_TRUE(row.are_intact());
}

TEST_P(Pools, IdleMemoryOfOneServesAnotherButOnlyAsMuchAsIsNeeded) {
  for (const char* const policy :
       {"paged:capacity=16MiB", "caching:capacity=16MiB", "direct:capacity=16MiB"}) {
    make(policy);
    for (const char* const pool : {"weights", "", "cache", "weights"})
      EXPECT_NO_THROW(leave_idle(pool, 16_MiB)) << policy;
    leave_idle("cache", 4_MiB);
    EXPECT_EQ(memory->pool_stats("weights").reserved_bytes, 12_MiB);
  }
}

TEST(PoolsOnAFullDevice, IdleMemoryOfOneServesAnother) {
  const auto memory = make_allocator("sim:memory=16MiB", "paged");
  for (const char* const pool : {"weights", "", "cache"})
    memory->deallocate(memory->allocate(16_MiB, {.pool = pool}));
  memory->deallocate(memory->allocate(2_MiB));
  EXPECT_EQ(memory->pool_stats("cache").reserved_bytes, 14_MiB);
}

TEST_P(Pools, OneThatKeepsItsPagesLosesNoneToPressureATrimOrItsOwnBlocks) {
  make("paged:capacity=16MiB");
  memory->pool("graph", {.keep_pages = true}).reset();
  FilledBlocks blocks(*memory, "graph", {4_MiB, 2_MiB, 4_MiB});
  void* const freed = blocks[0];
  blocks.free(0);
  memory->trim();
  const Failure failure = failure_of([&] { return memory->allocate(8_MiB); });
  EXPECT_EQ(failure.code, ErrorCode::out_of_memory);
  EXPECT_THAT(failure.message, HasSubstr("4.00 MiB is idle in pools that keep their pages"));
  EXPECT_EQ(memory->try_allocate(8_MiB, {.pool = "graph"}), nullptr);
  EXPECT_TRUE(is_sanitized || holds(*memory, freed, 4_MiB, 1)) << "a graph would find other pages";

  memory->sleep("graph");
  memory->wake("graph");
  EXPECT_EQ(memory->pool_stats("graph").reserved_bytes, 10_MiB);
  memory->pool("graph", {.keep_pages = false}).reset();
  EXPECT_NO_THROW(leave_idle("", 8_MiB));
}

TEST_P(Pools, AResizedBlockOrBufferStaysInItsPoolUnlessTheRequestNamesAnother) {
  make();
  const auto live_in = [&](const char* pool) { return memory->pool_stats(pool).live_bytes; };
  void* block = memory->allocate(100, {.pool = "weights"});
  const Handle neighbour = memory->make_handle(100, {.pool = "weights"});
  fill(*memory, block, 100, 1);
  {
    const PoolScope scope = memory->pool("cache");
    block = memory->reallocate(block, 100'000);
  }
  EXPECT_EQ(live_in("weights"), 100'100U);
  block = memory->reallocate(block, 1000, {.pool = "cache"});
  EXPECT_EQ(live_in("cache"), 1000U);
  EXPECT_TRUE(holds(*memory, block, 100, 1));
  memory->deallocate(block);

  Buffer<char> buffer(memory, 10, {.pool = "cache"});
  buffer.resize(5000);
  EXPECT_EQ(live_in("cache"), 5000U);
}

TEST_P(Pools, ABadNameIsNamed) {
  make();
  memory->pool("weights").reset();
  EXPECT_THAT(failure_of([&] { return memory->sleep("wieghts"); }).message,
              HasSubstr("Did you mean 'weights'?"));
  EXPECT_THAT(failure_of([&] { return memory->sleep(""); }).message, HasSubstr("not the default one"));
  EXPECT_EQ(code_of([&] { return memory->pool_stats("cache"); }), ErrorCode::invalid_argument);
  EXPECT_EQ(code_of([&] { return memory->pool("two\nlines"); }), ErrorCode::invalid_argument);
  EXPECT_EQ(code_of([&] { return memory->pool("", {.keep_pages = true}); }), ErrorCode::invalid_argument);
  EXPECT_EQ(memory->snapshot().pools.size(), 1U);
}

INSTANTIATE_TEST_SUITE_P(All, Pools, backends_with_pages, name_of_backend);

TEST(PoolScopes, OneKeepsItsAllocatorAlive) {
  std::weak_ptr<Backend> backend;
  PoolScope scope;
  {
    const auto memory = make_allocator("host", "paged");
    backend = memory->backend();
    scope = memory->pool("weights");
  }
  EXPECT_FALSE(backend.expired());
  scope.reset();
  EXPECT_TRUE(backend.expired());
}

TEST(ManyPools, TheirLimitIsNamed) {
  const auto memory = make_allocator("sim", "paged");
  std::vector<Handle> handles;
  const Failure failure = failure_of([&] {
    for (;;) {
      const PoolScope scope = memory->pool(std::to_string(handles.size()));
      memory->make_handle(1, {.reserve = 1_MiB}).reset();
      handles.push_back(memory->make_handle(1));
    }
  });
  EXPECT_THAT(failure.message, HasSubstr("at most 800 named pools"));
  EXPECT_EQ(memory->pool_stats("799").live_blocks, 1U);
}

TEST(PoolsInAnArena, TheyLodgeThereAndHaveFiguresButNoPages) {
  const auto memory = make_allocator("host", "arena:capacity=1MiB");
  const FilledBlocks blocks(*memory, "weights", {1_MiB});
  EXPECT_EQ(memory->pool_stats("weights").live_bytes, 1_MiB);
  EXPECT_EQ(memory->snapshot().segments[0].blocks[0].pool, "weights");
  const auto reason = HasSubstr("the policy holds the whole capacity");
  EXPECT_THAT(failure_of([&] { return memory->sleep(); }).message, reason);
  EXPECT_THAT(failure_of([&] { return memory->pool("weights", {.keep_pages = true}); }).message, reason);
  EXPECT_THAT(failure_of([&] { return memory->allocate(1, {.reserve = 2}); }).message, reason);
  EXPECT_TRUE(blocks.are_intact());
}

}  // namespace
}  // namespace berth::testing
