#include <barrier>
#include <random>
#include <thread>

#include "core/internal/allocator_access.hpp"
#include "tests/support/helpers.hpp"
#include "tests/support/in_child.hpp"
#include "tests/support/scripted_policy.hpp"

namespace berth::testing {
namespace {

/// Calls `work(number)` on threads that all run at once.
void side_by_side(std::size_t count, const std::function<void(std::size_t)>& work) {
  std::barrier together(static_cast<std::ptrdiff_t>(count));
  std::vector<std::jthread> threads;
  for (std::size_t number = 0; number < count; ++number) {
    threads.emplace_back([&, number] {
      together.arrive_and_wait();
      work(number);
      together.arrive_and_wait();  // Or a later thread could inherit this one's heap.
    });
  }
}

/// Without AddressSanitizer's marks, which keep an allocator whole.
std::shared_ptr<AllocatorInterface> on_host(const std::string& policy) {
  Spec spec = Spec::parse(policy);
  spec.set("check", "off");
  return make_allocator("host", to_string(spec));
}

/// An allocator whose threads each have a heap, as they get one when they crowd its lock.
class Divided : public ::testing::TestWithParam<std::string> {
 protected:
  static constexpr std::size_t capacity = 64_MiB;

  [[nodiscard]] static std::shared_ptr<AllocatorInterface> make(const std::string& options = "") {
    auto made = on_host(GetParam() + ":capacity=" + std::to_string(capacity) + options);
    EXPECT_TRUE(detail::divide_among_threads(*made));
    return made;
  }

  void TearDown() override {
    EXPECT_THAT(errors.take(), IsEmpty());
    if (memory != nullptr) detail::verify_bookkeeping(*memory);
  }

  /// Each thread has 100 blocks of 1000 bytes at the same time, again and again.
  void peak_together(std::size_t threads) {
    std::barrier full(static_cast<std::ptrdiff_t>(threads));
    side_by_side(threads, [&](std::size_t /*number*/) {
      for (int round = 0; round < 20; ++round) {
        std::vector<Handle> held(100);
        for (Handle& handle : held) handle = memory->make_handle(1000);
        full.arrive_and_wait();
        held.clear();
        full.arrive_and_wait();
      }
    });
  }

  std::shared_ptr<AllocatorInterface> memory = make();
  ErrorLog errors{*memory};
};

TEST_P(Divided, ThePeakIsExactWhenThreadsReachTheirsTogether) {
  peak_together(4);
  EXPECT_TRUE(detail::is_divided(*memory));
  EXPECT_EQ(memory->stats().peak_live_bytes, 400'000U);
  EXPECT_EQ(memory->live_bytes(), 0U);
}

TEST_P(Divided, ThePeakIsExactWhenThreadsReachTheirsInTurn) {
  std::mutex turn;
  side_by_side(4, [&](std::size_t number) {
    for (int round = 0; round < 20; ++round) {
      const std::lock_guard guard(turn);
      std::vector<Handle> held(100 + number);
      for (Handle& handle : held) handle = memory->make_handle(1000);
    }
  });
  EXPECT_EQ(memory->stats().peak_live_bytes, 103'000U);
}

TEST_P(Divided, WithSlackThePeakIsMissedByNoMore) {
  memory = make(",peak_slack=50000");
  peak_together(4);
  EXPECT_THAT(memory->stats().peak_live_bytes, AllOf(::testing::Ge(350'000U), ::testing::Le(400'000U)));
}

TEST_P(Divided, ThreadsFreeEachOthersBlocksAndTheFiguresAgree) {
  // More than an inbox holds.
  constexpr std::size_t count = 3000;
  std::array<std::vector<void*>, 2> raw;
  std::array<std::vector<Handle>, 2> handles;
  std::barrier meet(2);
  side_by_side(2, [&](std::size_t own) {
    for (std::size_t at = 0; at < count; ++at) {
      raw.at(own).push_back(memory->allocate(100));
      handles.at(own).push_back(memory->make_handle(200));
    }
    meet.arrive_and_wait();
    EXPECT_EQ(memory->stats().live_blocks, 4 * count);
    EXPECT_EQ(memory->size_of(raw.at(1 - own).front()), 100U);
    meet.arrive_and_wait();
    for (void* const block : raw.at(1 - own)) memory->deallocate(block);
    handles.at(1 - own).resize(1);
  });
  EXPECT_TRUE(detail::is_divided(*memory));
  EXPECT_EQ(memory->live_bytes(), 400U);
  EXPECT_FALSE(memory->owns(raw[0].back()));
}

TEST_P(Divided, ADoubleFreeIsCaughtFromAnyThread) {
  for (const std::size_t bytes : {std::size_t{64}, 256_KiB}) {
    for (const unsigned elsewhere : {0U, 1U, 2U, 3U}) {
      void* const block = memory->allocate(bytes);
      const auto free = [&] { memory->deallocate(block); };
      for (const unsigned call : {1U, 2U}) (elsewhere & call) != 0 ? std::thread(free).join() : free();
      EXPECT_THAT(errors.take(), ElementsAre(ErrorCode::already_free)) << bytes << " " << elsewhere;
    }
  }
  EXPECT_EQ(memory->live_bytes(), 0U);
}

TEST_P(Divided, WhatIdleThreadsHaveCachedServesARequestForEverything) {
  peak_together(4);
  EXPECT_GE(memory->stats().largest_free_bytes, 1_MiB);
  EXPECT_NO_THROW(memory->make_handle(capacity).reset());
}

TEST_P(Divided, ATrimReachesEveryHeap) {
  peak_together(4);
  memory->trim();
  const bool holds_its_capacity = GetParam() == "arena" || GetParam() == "compacting";
  EXPECT_EQ(memory->reserved_bytes(), holds_its_capacity ? capacity : 0);
  EXPECT_EQ(memory->stats().largest_free_bytes, memory->reserved_bytes());
}

TEST_P(Divided, ABlockOfAHeapCanBeResizedAndBound) {
  void* block = nullptr;
  std::thread([&] { fill(*memory, block = memory->allocate(1000), 1000, 3); }).join();
  Handle handle;
  memory->bind(block, handle);
  block = memory->reallocate(memory->unbind(handle), 5_MiB);
  EXPECT_TRUE(holds(*memory, block, 1000, 3));
  memory->deallocate(block);
}

TEST_P(Divided, HandlesOfHeapsOutliveTheAllocatorsLastOwner) {
  std::array<Handle, 2> handles;
  side_by_side(2, [&](std::size_t own) { handles.at(own) = filled_handle(*memory, 1000, own); });
  const std::weak_ptr backend = memory->backend();
  memory.reset();
  EXPECT_FALSE(backend.expired());
  side_by_side(2, [&](std::size_t own) { handles.at(1 - own).reset(); });
  EXPECT_TRUE(backend.expired());
}

TEST_P(Divided, AForkedChildGoesOnWithWhatBusyThreadsHad) {
  const Handle kept = filled_handle(*memory, 1000, 1);
  const std::jthread busy([&](const std::stop_token& token) {
    while (!token.stop_requested()) memory->deallocate(memory->allocate(500));
  });
  for (int forks = 0; forks < 10; ++forks) {
    EXPECT_TRUE(in_child([&] {
      detail::verify_bookkeeping(*memory);
      return holds(*memory, kept, 1) && memory->try_allocate(capacity / 4) != nullptr;
    }));
  }
}

TEST_P(Divided, NothingIsLostWhileItIsMadeWholeAndDividedAgainAndAgain) {
  constexpr std::size_t workers = 3;
  struct Slot {
    std::mutex mutex;
    Handle handle;
    void* raw = nullptr;
    std::size_t bytes = 0;
  };
  std::vector<Slot> slots(300);
  std::atomic<std::size_t> finished{0};
  const auto replace = [&](Slot& slot, std::size_t bytes) {
    const std::lock_guard guard(slot.mutex);
    EXPECT_TRUE(holds(*memory, slot.handle, slot.bytes));
    EXPECT_TRUE(slot.raw == nullptr || holds(*memory, slot.raw, slot.bytes, slot.bytes));
    memory->deallocate(slot.raw);
    slot.handle = filled_handle(*memory, bytes, bytes);
    fill(*memory, slot.raw = memory->allocate(bytes), bytes, slot.bytes = bytes);
  };
  side_by_side(workers + 1, [&](std::size_t number) {
    std::mt19937 random(static_cast<unsigned>(number));
    for (int turn = 0; number < workers && turn < 4000; ++turn)
      replace(slots[random() % slots.size()], 1 + random() % (turn % 50 == 0 ? 100_KiB : 600));
    if (number < workers) ++finished;
    for (; number == workers && finished != workers;
         std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
      if (random() % 8 == 0) memory->trim();
      if (random() % 8 == 0) memory->rebalance();
      const Stats stats = memory->stats();
      EXPECT_LE(stats.live_bytes, stats.peak_live_bytes);
      detail::divide_among_threads(*memory);
    }
  });
  std::size_t live = 0;
  for (const Slot& slot : slots) live += 2 * slot.bytes;
  EXPECT_EQ(memory->live_bytes(), live);
  for (const Slot& slot : slots) memory->deallocate(slot.raw);
}

INSTANTIATE_TEST_SUITE_P(Policies, Divided, ::testing::Values("caching", "arena", "paged", "compacting"),
                         [](const auto& test) { return test.param; });

TEST(ThreadHeaps, CompactionJoinsTheHolesOfAllHeaps) {
  const auto memory = on_host("compacting:capacity=16MiB");
  ASSERT_TRUE(detail::divide_among_threads(*memory));
  std::vector<Handle> row(3000);
  side_by_side(3, [&](std::size_t own) {
    for (std::size_t at = own; at < row.size(); at += 3) row[at] = filled_handle(*memory, 2_KiB, at);
    for (std::size_t at = own; at < row.size(); at += 6) row[at].reset();
  });
  EXPECT_NO_THROW(memory->make_handle(16_MiB - 1500 * 2_KiB).reset());
  EXPECT_TRUE(row_is_intact(*memory, row));
}

TEST(ThreadHeaps, BlocksThatOutliveTheirHeapsLeaveMostOfACapacityInOnePiece) {
  for (const std::string policy : {"arena", "caching"}) {
    const auto memory = make_allocator("sim", policy + ":capacity=16MiB");
    std::array<std::array<void*, 16>, 4> kept{};
    for (auto& round : kept) {
      ASSERT_TRUE(detail::divide_among_threads(*memory));
      side_by_side(round.size(), [&](std::size_t own) { round.at(own) = memory->allocate(100); });
      memory->trim();
    }
    EXPECT_NO_THROW(memory->make_handle(10_MiB).reset()) << policy;
    for (const auto& round : kept) {
      for (void* const block : round) memory->deallocate(block);
    }
  }
}

TEST(ThreadHeaps, LeasesDoNotPileUpBesideTheRemainsOfEarlierOnes) {
  const auto memory = make_allocator("sim", "caching");
  std::vector<Handle> kept;
  for (int round = 0; round < 100; ++round) {
    ASSERT_TRUE(detail::divide_among_threads(*memory));
    kept.push_back(memory->make_handle(100));
    memory->trim();
  }
  EXPECT_LE(memory->stats().peak_reserved_bytes, 12_MiB);
}

TEST(ThreadHeaps, ThreadsThatHaveTheirPeaksInTurnDoNotEachKeepRecordsForOne) {
  const auto memory = make_allocator("sim", "arena:capacity=1GiB");
  ASSERT_TRUE(detail::divide_among_threads(*memory));
  memory->make_handle(256_MiB).reset();  // With such a peak, no lease is refused.
  std::mutex turn;
  side_by_side(4, [&](std::size_t /*own*/) {
    const std::lock_guard guard(turn);
    std::vector<Handle> held(50'000);
    for (Handle& handle : held) handle = memory->make_handle(1);
  });
  EXPECT_FALSE(detail::is_divided(*memory));
}

TEST(ThreadHeaps, ThreadsBeyondTheLastHeapShareTheLock) {
  const auto memory = make_allocator("sim", "caching");
  ASSERT_TRUE(detail::divide_among_threads(*memory));
  std::vector<Handle> handles(140);
  side_by_side(handles.size(), [&](std::size_t own) { handles[own] = memory->make_handle(100); });
  EXPECT_EQ(memory->stats().live_bytes, 100 * handles.size());
  detail::verify_bookkeeping(*memory);
}

TEST(ThreadHeaps, ThereAreNoneWhereTheyAreOffOrEachCallMustBeSeenInOrder) {
  for (const char* const spec : {"planned", "direct", "tiered:capacity=8MiB",
                                 "arena:capacity=8MiB,max_blocks=9", "paged:thread_heaps=off"})
    EXPECT_FALSE(detail::divide_among_threads(*on_host(spec))) << spec;
}

TEST(ThreadHeaps, AnObserverThatComesLaterMissesNoCall) {
  struct Counter : Observer {
    void on_allocate(const BlockEvent& /*event*/) override { ++calls; }
    void on_free(const BlockEvent& /*event*/) override { ++calls; }
    std::atomic<int> calls{0};
  };
  const auto memory = on_host("caching");
  ASSERT_TRUE(detail::divide_among_threads(*memory));
  const auto counter = std::make_shared<Counter>();
  Handle earlier = memory->make_handle(100);
  memory->add_observer(counter);
  const int before = counter->calls;
  earlier.reset();
  side_by_side(2, [&](std::size_t /*own*/) { memory->make_handle(100).reset(); });
  EXPECT_EQ(counter->calls - before, 5);
}

// The policy keeps the lock for so long that the other threads all promise it to themselves.
TEST(OneLock, ThreadsThatHaveWaitedLongAllGetIn) {
  Script script;
  script.on_place = [](Placement& /*placement*/) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  };
  Registry registry;
  registry.add_policy(ScriptedPolicy::info("slow", script));
  const auto memory = registry.make_allocator(make_backend("host"), "slow");
  std::vector<Handle> handles(8);
  side_by_side(handles.size(), [&](std::size_t own) { handles[own] = memory->make_handle(100); });
  EXPECT_EQ(memory->stats().live_bytes, 100 * handles.size());
}

}  // namespace
}  // namespace berth::testing
