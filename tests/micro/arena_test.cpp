#include <array>
#include <cstring>

#include <berth/micro.hpp>
#include <berth/micro_recorder.hpp>

#include "tests/support/helpers.hpp"

// What the random model in model.cpp does not reach.

namespace berth::testing {
namespace {

using micro::Status;

micro::Handle handle_with(micro::Allocator& arena, std::size_t bytes, char letter) {
  micro::Handle handle = arena.make_handle(bytes);
  std::memset(*handle, letter, bytes);
  return handle;
}

std::string text_in(const micro::Handle& handle) {
  return {static_cast<const char*>(*handle), handle.size()};
}

TEST(MicroArena, ServesEveryByteOfItsStorage) {
  micro::Arena<4096, 1> even;
  micro::Arena<101, 2> odd;
  EXPECT_FALSE(even.make_handle(4097));
  EXPECT_FALSE(even.make_handle(SIZE_MAX));
  EXPECT_EQ(even.last_failure(), Status::out_of_memory);
  EXPECT_EQ(even.make_handle(4096).size(), 4096U);
  const micro::Handle whole = odd.make_handle(101);
  EXPECT_EQ(whole.size(), 101U);
  EXPECT_EQ(odd.allocate(1), nullptr);
}

TEST(MicroArena, WhatIsAvailableCanBeHadInAnOddCapacity) {
  micro::Arena<100, 2> arena;
  EXPECT_EQ(arena.available(), 100U);
  const micro::Handle first = arena.make_handle(8);
  EXPECT_EQ(arena.make_handle(arena.available()).size(), 88U);
}

TEST(MicroArena, ABufferThatIsNullOrTooSmallServesNothing) {
  alignas(8) std::array<char, 8> bytes{};
  micro::BufferArena<2> null(nullptr, 100);
  micro::BufferArena<2> tiny(bytes.data() + 1, 6);
  EXPECT_EQ(null.capacity() + tiny.capacity(), 0U);
  EXPECT_EQ(null.allocate(1), nullptr);
  EXPECT_EQ(tiny.allocate(1), nullptr);
}

TEST(MicroArena, ZeroBytesAndNullAreAcceptedEverywhere) {
  micro::Arena<64, 2> arena;
  micro::Handle empty = arena.make_handle(0);
  char* null = nullptr;
  EXPECT_FALSE(empty || empty.pin() || *empty != nullptr || empty.size() != 0);
  EXPECT_EQ(arena.unbind(empty), nullptr);
  for (const Status status : {arena.deallocate(null), arena.track(null), arena.untrack(null), arena.pin(null),
                              arena.unpin(null), arena.bind(null, empty), arena.last_failure()})
    EXPECT_EQ(status, Status::ok);
}

TEST(MicroArena, ABlockMovesPastAPinnedOneToMakeRoom) {
  micro::Arena<80, 4> arena;
  micro::Handle first = arena.make_handle(16);
  const micro::Handle held = handle_with(arena, 16, 'h');
  const micro::Handle last = handle_with(arena, 16, 'l');
  const micro::Pin pin = held.pin();
  first.reset();
  EXPECT_TRUE(arena.make_handle(48));
  EXPECT_EQ(*held, pin.get());
  EXPECT_LT(*last, *held);
  EXPECT_EQ(text_in(last), std::string(16, 'l'));
}

TEST(MicroArena, AHandleInsideABlockFollowsWhenBothMove) {
  micro::Arena<128, 4> arena;
  micro::Handle hole = arena.make_handle(40);
  const micro::Handle outer = arena.make_handle(sizeof(micro::Handle));
  new (*outer) micro::Handle(handle_with(arena, 24, 'i'));
  hole.reset();
  EXPECT_EQ(arena.rebalance().moved_blocks, 2U);
  const micro::Handle filler = handle_with(arena, arena.available(), 'f');
  auto* const inner = static_cast<micro::Handle*>(*outer);
  EXPECT_EQ(text_in(*inner), std::string(24, 'i'));
  std::destroy_at(inner);
  EXPECT_EQ(arena.stats().live_blocks, 2U);
}

TEST(MicroArena, ATrackedPointerThatWasChangedIsLeftAlone) {
  micro::Arena<64, 2> arena;
  micro::Handle hole = arena.make_handle(16);
  void* const first = *hole;
  const auto* cursor = static_cast<const int*>(arena.allocate(16));
  ASSERT_EQ(arena.track(cursor), Status::ok);
  hole.reset();
  const int* const advanced = ++cursor;
  EXPECT_EQ(arena.rebalance().moved_blocks, 0U);
  EXPECT_EQ(cursor--, advanced);
  EXPECT_EQ(arena.rebalance().moved_blocks, 1U);
  EXPECT_EQ(cursor, first);
}

TEST(MicroArena, PinsHaveALimitAndHandlesAnArena) {
  micro::Arena<64, 2> arena;
  micro::Arena<64, 2> other;
  micro::Handle handle = arena.make_handle(8);
  EXPECT_EQ(other.unbind(handle), nullptr);
  EXPECT_EQ(other.last_failure(), Status::foreign_handle);
  std::array<micro::Pin, 31> pins;
  for (micro::Pin& pin : pins) pin = handle.pin();
  EXPECT_TRUE(pins.back());
  EXPECT_FALSE(handle.pin());
  EXPECT_EQ(arena.last_failure(), Status::too_many_pins);
  pins = {};
  EXPECT_NE(arena.unbind(handle), nullptr);
}

TEST(MicroArena, ARecorderPrintsEarlierBlocksAndEachCallUntilItEnds) {
  static std::string printed;
  printed.clear();
  alignas(32) micro::Arena<96, 3> arena;
  micro::Handle early = arena.make_handle(40);
  {
    const micro::Recorder<3> recorder(arena, [](const char* text) { printed += text; });
    const micro::Handle moved = arena.make_handle(5, 32);
    early.reset();
    arena.rebalance();
    arena.rebalance(0);
    moved.pin().reset();
    EXPECT_EQ(arena.allocate(1000), nullptr);
  }
  EXPECT_NE(arena.allocate(1), nullptr);
  EXPECT_EQ(
      printed,
      "\n# berth-recording 1\n# backend host\n# alignment 8\n# policy micro:capacity=96\n# capacity 96\n"
      "# earlier-blocks 1\n# moves on\nop,id,bytes,stream,alignment\nalloc,0,40,0,\nbind,0,,0,\n"
      "alloc,1,5,0,32\nbind,1,,0,\nfree,0,40,0,\nrebalance,0,,0,\nrebalance,0,0,0,\npin,1,,0,\nunpin,1,,0,\n"
      "oom,0,1000,0,\nfree,1,5,0,\n");
}

}  // namespace
}  // namespace berth::testing
