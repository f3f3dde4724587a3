#include <numeric>
#include <random>

#include <berth/plan.h>

#include "policies/solver/check_plan.hpp"
#include "tests/support/helpers.hpp"

namespace berth::testing {
namespace {

using Buffers = std::vector<PlanBuffer>;

bool live_together(const PlanBuffer& one, const PlanBuffer& other) {
  return std::max(one.lower, other.lower) < std::min(one.upper, other.upper);
}

void expect_sound(const Buffers& buffers, const Plan& plan) {
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    EXPECT_EQ(plan.offsets.at(i) % buffers[i].alignment, 0U);
    for (std::size_t j = 0; j < i; ++j) {
      const std::size_t end = std::min(plan.offsets[i] + buffers[i].size, plan.offsets[j] + buffers[j].size);
      EXPECT_FALSE(live_together(buffers[i], buffers[j]) && std::max(plan.offsets[i], plan.offsets[j]) < end);
    }
  }
}

/// Stacks the buffers in every order, one of which gives the best plan.
std::size_t least_by_brute_force(const Buffers& buffers) {
  std::vector<std::size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<std::size_t> tops(buffers.size());
  std::size_t least = unlimited;
  do {
    for (std::size_t i = 0; i < order.size(); ++i) {
      const PlanBuffer& buffer = buffers[order[i]];
      std::size_t ground = 0;
      for (std::size_t j = 0; j < i; ++j)
        ground = std::max(ground, live_together(buffer, buffers[order[j]]) ? tops[j] : 0);
      tops[i] = (ground + buffer.alignment - 1) / buffer.alignment * buffer.alignment + buffer.size;
    }
    least = std::min(least, *std::max_element(tops.begin(), tops.end()));
  } while (std::next_permutation(order.begin(), order.end()));
  return least;
}

/// Cuts a full rectangle of time and memory into buffers, so that a plan with no gap is known to exist.
Buffers jigsaw(std::uint64_t seed, std::size_t count, std::size_t height) {
  std::mt19937_64 random(seed);
  std::vector<PlanBuffer> column{{0, 0, height}};
  Buffers pieces;
  for (std::uint64_t time = 1; pieces.size() + column.size() < count; ++time) {
    auto at = column.begin() + static_cast<std::ptrdiff_t>(random() % column.size());
    std::size_t freed = 0;
    for (int ended = 0; ended < (column.size() < 12 ? 1 : 3) && at != column.end(); ++ended) {
      freed += at->size;
      pieces.emplace_back(*at).upper = time;
      at = column.erase(at);
    }
    const std::size_t part = 1 + random() % freed;
    at = column.insert(at, {time, 0, part});
    if (part != freed) column.insert(at, {time, 0, freed - part});
  }
  for (const PlanBuffer& last : column) pieces.emplace_back(last).upper = UINT64_MAX;
  std::shuffle(pieces.begin(), pieces.end(), random);
  return pieces;
}

constexpr std::chrono::hours no_hurry{1};

TEST(Solver, FindsAndProvesTheLeastCapacityOfSmallInputs) {
  std::size_t above_the_bound = 0;
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    std::mt19937_64 random(seed);
    Buffers buffers(2 + random() % 6);
    const std::size_t unit = 1 + random() % 4;
    for (PlanBuffer& buffer : buffers) {
      buffer.lower = random() % 6;
      buffer = {buffer.lower, buffer.lower + 1 + random() % 4, unit * (1 + random() % 5),
                seed % 2 == 0 ? 1 + random() % 6 : 1};
    }
    SCOPED_TRACE(seed);
    const std::size_t least = least_by_brute_force(buffers);
    const Plan plan = make_plan(buffers, {.time_limit = no_hurry});
    expect_sound(buffers, plan);
    ASSERT_EQ(plan.capacity_bytes, least);
    EXPECT_EQ(plan.outcome, PlanOutcome::optimal);
    EXPECT_LE(make_plan(buffers, {least, no_hurry}).capacity_bytes, least);
    EXPECT_EQ(make_plan(buffers, {least - 1, no_hurry}).outcome, PlanOutcome::cannot_fit);
    above_the_bound += least > plan.lower_bound_bytes ? 1 : 0;
  }
  EXPECT_GT(above_the_bound, 20U);
}

TEST(Solver, PutsAJigsawTogetherWhereTheQuickPassCannot) {
  for (std::uint64_t seed = 1; seed <= 3; ++seed) {
    const Buffers buffers = jigsaw(seed, 60, 1000);
    const Plan quick = make_plan(buffers, {1000, {}});
    expect_sound(buffers, quick);
    EXPECT_EQ(quick.outcome, PlanOutcome::not_found);
    const Plan plan = make_plan(buffers, {1000, no_hurry});
    expect_sound(buffers, plan);
    EXPECT_EQ(plan.capacity_bytes, 1000U);
    EXPECT_EQ(make_plan(buffers, {1000, no_hurry}).offsets, plan.offsets);
  }
}

TEST(Solver, ReportsProgressAndEndsWhenAsked) {
  const Buffers buffers = jigsaw(1, 3000, 1'000'000);
  std::vector<std::size_t> heights;
  const Plan plan = make_plan(buffers, {.time_limit = no_hurry, .progress = [&](const PlanProgress& now) {
                                          heights.push_back(now.capacity_bytes);
                                          return heights.size() < 10;
                                        }});
  EXPECT_EQ(plan.outcome, PlanOutcome::best_found);
  EXPECT_EQ(heights.size(), 10U);
  EXPECT_TRUE(std::is_sorted(heights.rbegin(), heights.rend()));
  EXPECT_EQ(plan.capacity_bytes, heights.back());
  EXPECT_EQ(plan.lower_bound_bytes, 1'000'000U);
}

TEST(Solver, SweepsWhereTooManyBuffersAreLiveForFirstFit) {
  constexpr std::uint64_t live = 20'000;
  std::mt19937 random(1);
  Buffers buffers;
  for (std::uint64_t time = 0; time < 2 * live; ++time)
    buffers.push_back({time, time + 1 + random() % (2 * live), 1 + random() % 100'000, 1U << random() % 7});
  const Plan plan = make_plan(buffers, {.time_limit = {}});
  EXPECT_FALSE(detail::check_plan(buffers, plan.offsets).misplaced);
  EXPECT_LT(plan.capacity_bytes, plan.lower_bound_bytes / 4 * 5);
}

TEST(Solver, BuffersThatAreEmptyOrNeverLiveTakeNoRoom) {
  EXPECT_EQ(make_plan({}).capacity_bytes, 0U);
  const Plan plan = make_plan(Buffers{{0, 5, 0}, {3, 3, 100}, {0, 2, 7}, {2, 4, 7}});
  EXPECT_THAT(plan.offsets, ElementsAre(0, 0, 0, 0));
  EXPECT_EQ(plan.capacity_bytes, 7U);
}

TEST(Solver, BadBuffersAreNamed) {
  const auto failure_with = [](PlanBuffer second) {
    return failure_of([&] { return make_plan(Buffers{{0, 1, 1ULL << 61U}, second}); });
  };
  EXPECT_EQ(failure_with({2, 1, 1}).message, "buffer 1: its lifetime is reversed: lower is 2 and upper is 1");
  EXPECT_EQ(failure_with({0, 1, 1, 0}).code, ErrorCode::bad_alignment);
  EXPECT_EQ(failure_with({0, 1, unlimited}).code, ErrorCode::size_overflow);
  EXPECT_EQ(failure_with({0, 1, 1, 1ULL << 63U}).code, ErrorCode::size_overflow);
}

TEST(Solver, ItsCheckCatchesAWrongPlan) {
  const Buffers buffers{{0, 2, 10}, {1, 3, 4, 2}};
  const auto is_sound = [&](const std::vector<std::size_t>& offsets) {
    return !detail::check_plan(buffers, offsets).misplaced;
  };
  EXPECT_TRUE(is_sound({0, 10}) && is_sound({4, 0}));
  EXPECT_FALSE(is_sound({0, 8}) || is_sound({3, 0}) || is_sound({0, 2}) || is_sound({0, 11}));
}

TEST(Solver, WorksFromC) {
  std::array<berth_plan_buffer, 2> buffers{
      {{sizeof(berth_plan_buffer), 0, 2, 10, 0}, {sizeof(berth_plan_buffer), 1, 3, 4, 8}}};
  std::array<std::size_t, 2> offsets{};
  berth_plan_result result = BERTH_STRUCT(berth_plan_result);
  ASSERT_EQ(berth_make_plan(buffers.data(), 2, nullptr, offsets.data(), &result), BERTH_OK);
  EXPECT_THAT(offsets, ElementsAre(4, 0));
  EXPECT_EQ(result.outcome, BERTH_PLAN_OPTIMAL);

  berth_plan_options options = BERTH_STRUCT(berth_plan_options);
  options.capacity = 14;
  options.progress = [](void* /*context*/, std::size_t /*capacity*/, std::size_t /*bound*/) { return 0; };
  ASSERT_EQ(berth_make_plan(buffers.data(), 2, &options, offsets.data(), &result), BERTH_OK);
  EXPECT_EQ(result.outcome, BERTH_PLAN_NOT_FOUND);
  EXPECT_EQ(result.capacity_bytes, 20U);
  buffers[1].struct_size = 0;
  EXPECT_EQ(berth_make_plan(buffers.data(), 2, nullptr, offsets.data(), &result), BERTH_INVALID_ARGUMENT);
}

}  // namespace
}  // namespace berth::testing
