#include <iostream>

#include "tests/races/contest.hpp"

// Every schedule of two or three threads that pin, move and free one block, over the library's real code.

namespace berth::testing {
namespace {

using Cast = std::vector<Role>;

bool changes_the_handle(Role role) { return role >= Role::reset && role <= Role::migrate; }
bool needs_a_mover(Role role) { return role >= Role::rebalance; }

/// A Handle may be read by many threads, or changed by one.
bool is_allowed(const Cast& cast) {
  const auto changers = std::count_if(cast.begin(), cast.end(), changes_the_handle);
  return changers == 0 || (changers == 1 && cast.front() >= Role::pin_reference);
}

/// Every choice of `size` roles, in rising order.
std::vector<Cast> casts_of(std::size_t size) {
  std::vector<Cast> casts{{}};
  while (casts.front().size() < size) {
    for (const Cast& shorter : std::exchange(casts, {})) {
      for (std::size_t role = shorter.empty() ? 0 : static_cast<std::size_t>(shorter.back());
           role < role_names.size(); ++role)
        casts.emplace_back(shorter).push_back(static_cast<Role>(role));
    }
  }
  std::erase_if(casts, [](const Cast& cast) { return !is_allowed(cast); });
  return casts;
}

class Races : public ::testing::TestWithParam<Pairing> {
 protected:
  void TearDown() override {
    if (effort() > 1) std::cout << GetParam() << ": " << schedules_ << " schedules\n";
  }

  void explore(const Cast& cast, std::size_t preemptions) {
    if (HasFailure() ||
        (!GetParam().policy.moves_blocks && std::any_of(cast.begin(), cast.end(), needs_a_mover)))
      return;
    if (cast.back() == Role::spill && !GetParam().policy.spills_blocks()) return;
    Scheduler scheduler(preemptions);
    do {
      Contest contest(GetParam());
      std::vector<std::function<void()>> threads;
      for (std::size_t number = 0; number < cast.size(); ++number)
        threads.emplace_back([&, number] { contest.play(cast[number], number); });
      scheduler.run(threads);
      contest.judge();
      ++schedules_;
    } while (!HasFailure() && scheduler.advance());
    if (!HasFailure()) return;
    std::string names;
    for (const Role role : cast) names.append(role_names.at(static_cast<std::size_t>(role))).append(" ");
    ADD_FAILURE() << "the threads were " << names << "and their turns " << scheduler.describe();
  }

 private:
  OnOneCore on_one_core_;
  std::size_t schedules_ = 0;
};

TEST_P(Races, NoScheduleOfTwoThreadsLosesAnything) {
  // ThreadSanitizer sees a missing order without the schedule that shows its harm.
  const bool is_under_tsan = std::string_view(BERTH_SANITIZE) == "thread";
  const bool takes_longest = GetParam().policy.spills_blocks() && GetParam().ground.name == "fake";
  const std::size_t usual = effort() == 0 && (is_under_tsan || takes_longest) ? 1 : 2;
  for (const Cast& cast : casts_of(2)) explore(cast, effort() > 1 ? 3 : usual);
}

TEST_P(Races, NorDoesOneOfAPinAFreeAndAMove) {
  if (!GetParam().policy.moves_blocks && effort() <= 1) GTEST_SKIP() << "it moves nothing";
  for (const Cast& cast : casts_of(3)) {
    const bool has_all_three =
        cast[0] == Role::pin_reference && changes_the_handle(cast[1]) && needs_a_mover(cast[2]);
    if (has_all_three || effort() > 1) explore(cast, effort() > 1 ? 2 : 1);
  }
}

INSTANTIATE_TEST_SUITE_P(All, Races, ::testing::ValuesIn(pairings_on({"functions", "fake"})),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace berth::testing
