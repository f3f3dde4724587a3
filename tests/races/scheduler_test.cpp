#include "tests/races/scheduler.hpp"

#include <gmock/gmock.h>

#include <set>
#include <vector>

#include "core/internal/spin_lock.hpp"

namespace berth::testing {
namespace {

/// What two threads can make of a counter, if each adds 1 to it in two steps.
std::set<int> sums_of_two_increments(std::size_t preemptions, bool is_locked) {
  std::set<int> sums;
  Scheduler scheduler(preemptions);
  do {
    detail::SpinLock lock;
    detail::Atomic<int> counter{0};
    const std::function<void()> increment = [&] {
      const auto guard = is_locked ? std::unique_lock(lock) : std::unique_lock<detail::SpinLock>();
      counter.store(counter.load() + 1);
    };
    scheduler.run(std::vector{increment, increment});
    sums.insert(counter.load());
  } while (scheduler.advance());
  return sums;
}

TEST(Scheduler, FindsALostUpdateWithOnePreemptionAndNoneUnderALock) {
  EXPECT_THAT(sums_of_two_increments(0, false), ::testing::ElementsAre(2));
  EXPECT_THAT(sums_of_two_increments(1, false), ::testing::ElementsAre(1, 2));
  EXPECT_THAT(sums_of_two_increments(4, true), ::testing::ElementsAre(2));
}

TEST(Scheduler, ReachesEveryOrderOfThreeThreadsOfTwoSteps) {
  std::set<std::uint64_t> orders;
  Scheduler scheduler(6);
  do {
    detail::Atomic<std::uint64_t> clock{0};
    std::array<std::uint64_t, 3> times{};
    std::vector<std::function<void()>> threads;
    threads.reserve(times.size());
    for (std::uint64_t& bits : times) {
      threads.emplace_back([&] {
        for (int step = 0; step < 2; ++step) bits |= 1U << clock.fetch_add(1);
      });
    }
    scheduler.run(threads);
    orders.insert(times[0] << 8U | times[1]);
  } while (scheduler.advance());
  EXPECT_EQ(orders.size(), 90U);  // 6! / (2! 2! 2!)
}

TEST(SchedulerDeathTest, ReportsADeadlock) {
  const auto wait_for_ever = [] {
    detail::SpinLock lock;
    lock.lock();
    Scheduler(0).run(std::vector<std::function<void()>>{[&] { lock.lock(); }});
  };
  EXPECT_DEATH(wait_for_ever(), "found a deadlock");
}

}  // namespace
}  // namespace berth::testing
