#include <berth/berth.h>
#include <berth/c_allocator.hpp>

#include "core/internal/allocator_access.hpp"
#include "tests/support/helpers.hpp"

namespace berth::testing {
namespace {

struct WordLog final : Observer {
  void on_allocate(const BlockEvent& event) override { note("allocate", event); }
  void on_free(const BlockEvent& event) override { note("free", event); }
  void on_move(const BlockEvent& event) override { note("move", event); }
  void note(const std::string& what, const BlockEvent& event) {
    lines.push_back(what + " " + std::to_string(event.user_word));
  }

  std::vector<std::string> lines;
};

TEST(UserWord, ObserversSeeItFromTheAllocationToTheFree) {
  const auto memory = make_allocator("host", "micro:capacity=4KiB");
  const auto log = std::make_shared<WordLog>();
  memory->add_observer(log);
  Handle first = memory->make_handle(1000);
  Handle second = memory->make_handle(1000, {.user_word = 7});
  first.reset();
  memory->rebalance();
  EXPECT_EQ(memory->user_word(*second), 7U);
  memory->set_user_word(*second, 8);
  memory->deallocate(memory->unbind(second));
  EXPECT_THAT(log->lines, ElementsAre("allocate 0", "allocate 7", "free 0", "move 7", "free 8"));
}

TEST(UserWord, TheNextBlockInItsPlaceHasNone) {
  for (const bool is_divided : {false, true}) {
    const auto memory = make_allocator("host", "caching:check=off");
    if (is_divided && !detail::divide_among_threads(*memory)) continue;
    std::vector<void*> blocks(600);
    for (int round = 0; round < 2; ++round) {
      for (void*& block : blocks) block = memory->allocate(64);
      for (void* const block : blocks) {
        ASSERT_EQ(memory->user_word(block), 0U);
        memory->set_user_word(block, reinterpret_cast<std::uintptr_t>(block));
      }
      for (void* const block : blocks) {
        ASSERT_EQ(memory->user_word(block), reinterpret_cast<std::uintptr_t>(block));
        memory->deallocate(block);
      }
    }
  }
}

TEST(UserWord, ItOutlastsReallocationMigrationAndSpillingButIsNotCopied) {
  const auto memory = make_allocator("host", "tiered:capacity=1MiB");
  void* block = memory->allocate(100, {.user_word = 5});
  const Handle neighbour = memory->make_handle(100);
  for (const std::size_t bytes : {110_KiB, 50_KiB}) {
    block = memory->reallocate(block, bytes);
    EXPECT_EQ(memory->user_word(block), 5U);
  }
  Handle handle;
  memory->bind(block, handle);
  memory->rebalance({.free_bytes = unlimited});
  ASSERT_FALSE(handle.is_resident());
  EXPECT_EQ(memory->user_word(*handle), 5U);
  EXPECT_EQ(memory->user_word(*handle.deep_copy()), 0U);
  const auto other = make_allocator("host", "caching");
  handle.migrate(*other);
  EXPECT_EQ(other->user_word(*handle), 5U);

  Buffer<int> numbers(other, 10, {.user_word = 6});
  numbers.resize(100'000);
  EXPECT_EQ(other->user_word(*numbers.handle()), 6U);
}

TEST(UserWord, OnlyALiveBlockHasOne) {
  const auto memory = make_allocator("host", "caching");
  void* const block = memory->allocate(100);
  memory->deallocate(block);
  EXPECT_EQ(code_of([&] { memory->set_user_word(block, 1); }), ErrorCode::already_free);
  EXPECT_EQ(code_of([&] { return memory->user_word(&memory); }), ErrorCode::foreign_pointer);
  EXPECT_EQ(memory->user_word(nullptr), 0U);
}

TEST(UserWord, TheCApiHasItToo) {
  berth_allocator* const memory = to_c(make_allocator("host", "caching"));
  std::vector<std::uintptr_t> heard;
  const auto observe = [](void* context, const berth_event* event) {
    static_cast<std::vector<std::uintptr_t>*>(context)->push_back(event->user_word);
  };
  ASSERT_EQ(berth_add_observer(memory, observe, &heard, nullptr), BERTH_OK);
  berth_allocate_options options{};
  options.struct_size = sizeof options;
  options.user_word = 3;
  void* block = nullptr;
  std::uintptr_t word = 0;
  ASSERT_EQ(berth_allocate(memory, 100, &options, &block), BERTH_OK);
  EXPECT_EQ(berth_user_word(memory, block, &word), BERTH_OK);
  EXPECT_EQ(berth_set_user_word(memory, block, word + 1), BERTH_OK);
  EXPECT_EQ(berth_deallocate(memory, block), BERTH_OK);
  EXPECT_THAT(heard, ElementsAre(3, 4));
  berth_allocator_release(memory);
}

}  // namespace
}  // namespace berth::testing
