#include <map>

#include <berth/plugin.h>

#include "api/abi/plugin_tables.hpp"
#include "tests/pools/pools.hpp"

// A backend's table with every function for pages, over the host's own.

namespace berth::testing {
namespace {

struct HostPages {
  static HostPages& of(void* self) { return *static_cast<HostPages*>(self); }

  std::shared_ptr<Backend> host = make_backend("host");
  std::map<void*, std::unique_ptr<PagedRange>> ranges;
  std::size_t least_page = 4_KiB;
  std::size_t mapped_bytes = 0;
  berth_status answer_to_moves = BERTH_OK;
};

class PluginPages : public ::testing::Test {
 protected:
  void TearDown() override {
    EXPECT_EQ(pages.mapped_bytes, 0U);
    EXPECT_THAT(pages.ranges, IsEmpty());
  }

  [[nodiscard]] std::shared_ptr<AllocatorInterface> make(const std::string& policy) const {
    const BackendInfo info = detail::read_backend_table(&table, nullptr);
    return make_allocator(info.make(Options(Spec{info.name, {}}, info.options)), policy);
  }

  HostPages pages;
  berth_backend_table table = [this] {
    berth_backend_table made = BERTH_STRUCT(berth_backend_table);
    made.name = "pages";
    made.context = &pages;
    made.create = [](void* context, const berth_option_value*, size_t, berth_fail,
                     berth_backend_traits* traits, void** self) -> berth_status {
      traits->least_page = HostPages::of(*self = context).least_page;
      return BERTH_OK;
    };
    made.allocate = [](void*, size_t, size_t, void**) -> berth_status { return BERTH_DECLINED; };
    made.deallocate = [](void*, void*, size_t, berth_stream) -> berth_status {
      return BERTH_BACKEND_FAILURE;
    };
    made.reserve_range = [](void* self, size_t bytes, size_t page, void** base) -> berth_status {
      std::unique_ptr<PagedRange> range = HostPages::of(self).host->reserve(bytes, page);
      HostPages::of(self).ranges[*base = range->base()].swap(range);
      return BERTH_OK;
    };
    made.release_range = [](void* self, void* base, size_t) { HostPages::of(self).ranges.erase(base); };
    made.map_pages = [](void* self, berth_location start, size_t bytes) -> berth_status {
      HostPages::of(self).mapped_bytes += bytes;
      return HostPages::of(self).ranges.at(start.segment)->map(start.offset, bytes) ? BERTH_OK
                                                                                    : BERTH_BACKEND_FAILURE;
    };
    made.unmap_pages = [](void* self, berth_location start, size_t bytes, berth_stream) -> berth_status {
      HostPages::of(self).mapped_bytes -= bytes;
      HostPages::of(self).ranges.at(start.segment)->unmap(start.offset, bytes, {});
      return BERTH_OK;
    };
    made.move_pages = [](void* self, berth_location to, berth_location from, size_t bytes) -> berth_status {
      HostPages& own = HostPages::of(self);
      if (own.answer_to_moves != BERTH_OK) return own.answer_to_moves;
      return own.ranges.at(to.segment)->move(to.offset, *own.ranges.at(from.segment), from.offset, bytes)
                 ? berth_status{BERTH_OK}
                 : BERTH_DECLINED;
    };
    return made;
  }();
};

TEST_F(PluginPages, APoolSleepsOnThem) {
  const auto memory = make("paged");
  const FilledBlocks blocks(*memory, "weights");
  memory->sleep();
  EXPECT_EQ(pages.mapped_bytes, 0U);
  memory->wake();
  EXPECT_TRUE(blocks.are_intact());
}

TEST_F(PluginPages, ReallocateMovesThemOrCopiesIfThePluginDeclines) {
  for (const berth_status answer :
       {berth_status{BERTH_OK}, berth_status{BERTH_DECLINED}, berth_status{BERTH_BACKEND_FAILURE}}) {
    const auto memory = make("paged");
    void* block = memory->allocate(4_MiB);
    const Handle neighbour = memory->make_handle(4_MiB);
    fill(*memory, block, 4_MiB, 1);
    pages.answer_to_moves = answer;
    EXPECT_EQ(code_of([&] { block = memory->reallocate(block, 8_MiB); }).has_value(),
              answer == BERTH_BACKEND_FAILURE);
    EXPECT_TRUE(holds(*memory, block, 4_MiB, 1));
    EXPECT_EQ(memory->stats().copied_bytes, answer == BERTH_DECLINED ? 4_MiB : 0);
    EXPECT_EQ(memory->stats().reserved_bytes, pages.mapped_bytes);
    memory->deallocate(block);
  }
}

TEST_F(PluginPages, IdleOnesServeALargerBlockWithOrWithoutMoves) {
  for (const auto move_pages : {table.move_pages, decltype(table.move_pages)()}) {
    table.move_pages = move_pages;
    const auto memory = make("paged:capacity=8MiB");
    FilledBlocks row(*memory, "", std::vector(4, 2_MiB));
    row.free(0);
    row.free(2);
    EXPECT_TRUE(FilledBlocks(*memory, "", {4_MiB}).are_intact() && row.are_intact());
    EXPECT_EQ(pages.mapped_bytes, 8_MiB);
  }
}

TEST_F(PluginPages, AnIncompleteTableIsNamed) {
  pages.least_page = 0;
  EXPECT_THAT(failure_of([&] { return make("paged"); }).message, HasSubstr("must set least_page"));
  table.unmap_pages = nullptr;
  EXPECT_THAT(failure_of([&] { return make("paged"); }).message,
              HasSubstr("only some of the functions for pages"));
}

}  // namespace
}  // namespace berth::testing
