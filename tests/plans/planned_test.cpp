#include <deque>
#include <random>

#include <berth/check.hpp>

#include "api/check/steps.hpp"
#include "tests/support/helpers.hpp"
#include "tests/support/scratch_folder.hpp"

namespace berth::testing {
namespace {

class Planned : public ::testing::Test {
 protected:
  void start_with_plan(const std::string& rows, const std::string& options = "") {
    memory = make_allocator("host",
                            "planned:plan=" + folder.write("id,lower,upper,size,offset\n" + rows) + options);
  }

  /// A chain of layers, each of which needs its input and its output. Returns how many were served from the
  /// plan.
  std::uint64_t run_step(const std::vector<std::size_t>& kibibytes) {
    const std::uint64_t before = memory->stats().planned_allocations;
    Handle input;
    std::uint64_t seed = 0;
    for (const std::size_t size : kibibytes) {
      Handle output = filled_handle(*memory, size * 1_KiB, seed + 1);
      EXPECT_TRUE(holds(*memory, input, seed++));
      input = std::move(output);
    }
    return memory->stats().planned_allocations - before;
  }

  [[nodiscard]] static std::vector<std::size_t> layers(std::size_t count, std::size_t first = 1) {
    std::vector<std::size_t> sizes;
    for (std::size_t i = 0; i < count; ++i) sizes.push_back(first + i);
    return sizes;
  }

  /// For that chain, with the layers at the two ends of 128 KiB by turns.
  void start_with_plan_for(const std::vector<std::size_t>& kibibytes) {
    std::string rows;
    for (std::size_t i = 0; i < kibibytes.size(); ++i) {
      for (const std::size_t field : {i, i, i + 2, kibibytes[i] * 1_KiB}) rows += std::to_string(field) + ",";
      rows += std::to_string(i % 2 * 64_KiB) + "\n";
    }
    start_with_plan(rows);
  }

  ScratchFolder folder;
  std::shared_ptr<AllocatorInterface> memory = make_allocator("host", "planned");
};

TEST_F(Planned, ServesThePlansOffsetsInTheOrderOfLowerAndGoesRound) {
  start_with_plan("b,1,3,512,1024\na,0,2,1024,0\nc,2,3,1024,0\n");
  for (int step = 0; step < 3; ++step) {
    Handle first = memory->make_handle(1000);
    const Handle second = memory->make_handle(300);
    EXPECT_EQ(offset_of(first), 0U);
    EXPECT_EQ(offset_of(second), 1024U);
    first.reset();
    EXPECT_EQ(offset_of(memory->make_handle(1024)), 0U);
  }
  EXPECT_EQ(memory->stats().planned_allocations, 9U);
  EXPECT_EQ(memory->stats().peak_reserved_bytes, 1536U);
  EXPECT_EQ(memory->stats().backend_calls, 1U);
}

TEST_F(Planned, PicksThePlanUpAgainAfterEachKindOfDeparture) {
  start_with_plan_for(layers(30));
  EXPECT_EQ(run_step(layers(30)), 30U);
  std::vector<std::size_t> resized = layers(30);
  resized[10] = 50;
  EXPECT_EQ(run_step(resized), 29U);
  std::vector<std::size_t> longer = layers(30);
  longer.insert(longer.begin() + 5, {40, 41, 42, 43, 44, 45});
  EXPECT_EQ(run_step(longer), 30U);
  std::vector<std::size_t> shorter = layers(30);
  shorter.erase(shorter.begin() + 4, shorter.begin() + 16);
  EXPECT_EQ(run_step(shorter), 15U) << "it knows its place again by four sizes";
  EXPECT_EQ(run_step(layers(30)), 30U);
  EXPECT_EQ(memory->stats().unplanned_allocations, 10U);
}

TEST_F(Planned, FollowsAPlanForACoarserAlignment) {
  const std::string rows = "lower,size,alignment,offset\n0,65536,65536,0\n1,131072,65536,65536\n";
  memory = make_allocator("host", "planned:plan=" + folder.write(rows));
  EXPECT_EQ(run_step({1, 65}), 2U);
}

TEST_F(Planned, ABlockThatLivesLongerKeepsItsPlace) {
  start_with_plan_for(layers(4));
  Handle lingering = filled_handle(*memory, 1_KiB, 77);
  EXPECT_EQ(run_step({2, 3, 4}), 2U);
  EXPECT_TRUE(holds(*memory, lingering, 77));
  lingering.reset();
  EXPECT_EQ(run_step(layers(4)), 4U);
}

TEST_F(Planned, APlanThatOverlapsOrIsTooLargeOnlyCostsMemory) {
  start_with_plan(
      "a,0,9,4096,0\nb,1,9,1024,1024\nc,2,9,8192,0\nd,3,9,1024,4099\ne,4,9,1024,1099511627776\nf,5,9,1024,"
      "4096\n",
      ",capacity=1MiB");
  std::vector<Handle> row;
  for (const std::size_t bytes : {4_KiB, 1_KiB, 8_KiB, 1_KiB, 1_KiB, 1_KiB})
    row.push_back(filled_handle(*memory, bytes, row.size()));
  EXPECT_TRUE(row_is_intact(*memory, row));
  EXPECT_EQ(memory->stats().planned_allocations, 2U);
  row.clear();
  EXPECT_NO_THROW(memory->make_handle(1_MiB).reset());
}

TEST_F(Planned, WithNoRoomBesideThePlanARequestTakesAGapInIt) {
  start_with_plan("a,0,2,4096,0\nb,1,2,4096,4096\n", ",capacity=8KiB");
  const Handle first = filled_handle(*memory, 4_KiB, 1);
  const Handle odd = filled_handle(*memory, 100, 2);
  EXPECT_EQ(offset_of(odd), 4_KiB);
  EXPECT_EQ(memory->try_allocate(4_KiB), nullptr);
  EXPECT_TRUE(holds(*memory, first, 1) && holds(*memory, odd, 2));
}

/// The plan has the sizes of the rules' own workload, so that it is followed, at offsets that are random.
TEST_F(Planned, KeepsEveryRuleUnderAWrongPlan) {
  std::mt19937_64 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same plan each time.
  std::string rows = "lower,size,offset\n";
  for (const detail::Step& step : detail::generate_steps(1, 600, 8_MiB)) {
    if (step.call <= detail::Step::Call::make_handle)
      rows += "0," + std::to_string(step.bytes) + "," + std::to_string(random() % 16_KiB * 256) + "\n";
  }
  const std::string spec = "planned:plan=" + folder.write(rows);
  memory = make_allocator("host", spec);
  for (const detail::Step& step : detail::generate_steps(1, 600, 8_MiB)) {
    if (step.call <= detail::Step::Call::make_handle) memory->make_handle(step.bytes).reset();
  }
  ASSERT_GT(memory->stats().planned_allocations, 100U);
  for (const std::string& rule : check::rules())
    EXPECT_NE(check::run({.policy = spec, .steps = 600, .fault_rounds = 1}, rule).outcome,
              check::Outcome::failed)
        << rule;
}

TEST_F(Planned, AFileThatIsNoPlanIsNamed) {
  for (const auto& [contents, cause] : std::vector<std::pair<std::string, std::string>>{
           {"id,lower,upper,size\n", "the header has no column 'offset'"},
           {"lower,size,offset\n", "it has no buffers"},
           {"lower,size,offset\n0,x,0\n", "line 2: size is 'x'"},
           {"lower,size,offset\n0,18446744073709551615,64\n", "line 2: offset and size overflow"},
           {"lower,upper,size,offset\n2,1,64,0\n", "line 2: the lifetime is reversed"},
           {"lower,size,offset\n0,1,0\n0,1,1\n0,1,2\n", "plan again with --alignment 64"},
           {"lower,size,alignment,offset\n0,64,32,0\n0,32,32,64\n0,32,32,96\n",
            "plan again with --alignment 64"},
           {"\x1f\x8b", "the gzip data is damaged or cut short"}})
    EXPECT_THAT(failure_of([&, &text = contents] {
                  return make_allocator("host", "planned:plan=" + folder.write(text));
                }).message,
                HasSubstr(cause));
  EXPECT_EQ(code_of([&] { return make_allocator("host", "planned:plan=" + folder.path() + "/none"); }),
            ErrorCode::file_failure);
  EXPECT_EQ(code_of([&] { return make_allocator("host", "planned:plan=" + folder.path()); }),
            ErrorCode::file_failure);
}

TEST_F(Planned, FindsTheStepByItselfAndThenHoldsOnlyThePeak) {
  for (int step = 0; step < 3; ++step) run_step(layers(40));
  EXPECT_EQ(run_step(layers(40)), 40U);
  memory->make_handle(1_KiB).reset();
  const Handle kept = memory->make_handle(2_KiB);
  memory->trim();
  EXPECT_EQ(memory->stats().reserved_bytes, (39 + 40) * 1_KiB);
}

TEST_F(Planned, LearnsAStepThatIsTooShortToFindFromItsMarks) {
  for (const char* const spec : {"planned", "planned:marks=off"}) {
    memory = make_allocator("host", spec);
    std::uint64_t served = 0;
    for (int step = 0; step < 3; ++step) {
      served = run_step(layers(3));
      memory->mark_step();
    }
    EXPECT_EQ(served, spec == std::string("planned") ? 3U : 0U);
  }
}

TEST_F(Planned, LearnsALongStepOverManyCallsAndTheSameWayEachTime) {
  const auto run = [] {
    const auto own = make_allocator("sim", "planned");
    std::vector<std::uint64_t> served;
    for (int step = 0; step < 5; ++step, own->mark_step()) {
      std::mt19937 random(1);
      std::vector<Handle> live(300);
      for (int turn = 0; turn < 3000; ++turn)
        live[random() % live.size()] = own->make_handle(1 + random() % 1_MiB);
      served.push_back(own->stats().planned_allocations);
    }
    return std::pair(served, own->stats().peak_reserved_bytes);
  };
  const auto first = run();
  EXPECT_THAT(first.first, ElementsAre(0, 0, 0, 3000, 6000));
  EXPECT_EQ(run(), first);
}

TEST_F(Planned, PlansForABlockThatOutlivesItsSuccessor) {
  std::deque<Handle> losses;
  for (std::size_t step = 0; step < 8; ++step) {
    const std::uint64_t before = memory->stats().unplanned_allocations;
    losses.push_back(filled_handle(*memory, 100, step));
    run_step(layers(40));
    EXPECT_TRUE(holds(*memory, losses.front(), step + 1 - losses.size()));
    if (losses.size() == 2) losses.pop_front();
    EXPECT_TRUE(step < 3 || memory->stats().unplanned_allocations == before) << step;
  }
}

TEST_F(Planned, LearnsAgainWhenTheShapesChange) {
  for (int step = 0; step < 20; ++step) run_step(layers(40));
  const Handle survivor = filled_handle(*memory, 1_KiB, 5);
  for (int step = 0; step < 8; ++step) run_step(layers(40, 50));
  EXPECT_EQ(run_step(layers(40, 50)), 40U);
  EXPECT_TRUE(holds(*memory, survivor, 5));
}

/// Training on batches of these lengths. Each step's result outlives the next step.
std::size_t peak_of_steps(const std::string& spec, const std::vector<std::size_t>& lengths) {
  const auto memory = make_allocator("sim", spec);
  Handle result;
  for (const std::size_t length : lengths) {
    std::vector<Handle> activations;
    for (std::size_t layer = 0; layer < 40; ++layer) {
      const Handle scratch = memory->make_handle(length * 4_KiB * (1 + layer % 5));
      activations.push_back(memory->make_handle(length * (8_KiB + 512 * layer)));
    }
    result = memory->make_handle(length * 1_KiB);
    activations.clear();
    memory->mark_step();
  }
  return memory->stats().peak_reserved_bytes;
}

TEST(PlannedOnVaryingShapes, ReservesLittleMoreThanCaching) {
  for (const std::size_t repeats : {1U, 2U, 8U}) {
    std::size_t planned = 0;
    std::size_t pooled = 0;
    for (std::uint64_t seed = 0; seed < 4; ++seed) {
      std::mt19937_64 random(seed);
      std::vector<std::size_t> lengths;
      for (int change = 0; change < 20; ++change)
        lengths.insert(lengths.end(), repeats, 128 + 64 * (random() % 7));
      planned += peak_of_steps("planned", lengths);
      pooled += peak_of_steps("caching", lengths);
    }
    EXPECT_LE(planned, pooled * 11 / 10) << repeats;
  }
}

TEST(PlannedOnVaryingShapes, TakesNoArenaForAStepThatHasAlreadyChanged) {
  const std::vector<std::size_t> lengths{448, 448, 511};
  EXPECT_LE(peak_of_steps("planned", lengths), peak_of_steps("caching", lengths));
}

}  // namespace
}  // namespace berth::testing
