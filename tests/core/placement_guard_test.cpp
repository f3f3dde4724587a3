#include "tests/support/helpers.hpp"
#include "tests/support/scripted_policy.hpp"

namespace berth::testing {
namespace {

/// A user's policy, and two live blocks of 1 KiB that nothing it does may harm.
class UserPolicy : public ::testing::Test {
 protected:
  [[nodiscard]] std::shared_ptr<AllocatorInterface> make() {
    Registry registry;
    registry.add_policy(ScriptedPolicy::info("mine", script));
    return registry.make_allocator(make_backend("host"), "mine");
  }

  void TearDown() override { EXPECT_TRUE(row_is_intact(*memory, row)); }

  void expect_refusal(const Failure& failure, const std::string& reason) {
    EXPECT_EQ(failure.code, ErrorCode::policy_failure);
    EXPECT_THAT(failure.message, AllOf(HasSubstr("policy 'mine'"), HasSubstr(reason)));
    EXPECT_EQ(memory->stats().live_blocks, 2U);
  }

  void plan_move(std::size_t block, std::size_t offset) {
    script.on_plan = [=, this] {
      Move move = script.blocks[block];
      move.to.offset = offset;
      return MovePlan{{move}, {}};
    };
  }

  Script script;
  std::shared_ptr<AllocatorInterface> memory = make();
  std::vector<Handle> row = row_of_handles(*memory, 2, 1_KiB);
};

TEST_F(UserPolicy, GetsItsLargestHoleWorkedOutByTheCore) {
  EXPECT_EQ(memory->stats().largest_free_bytes, 1_MiB - 2_KiB);
  const Handle large = memory->make_handle(1_MiB - 2_KiB - 64);
  row[1].reset();
  EXPECT_EQ(memory->stats().largest_free_bytes, 1_KiB);
}

TEST_F(UserPolicy, WrongCallsOnPagesAreRefused) {
  SegmentSource& source = *script.source;
  const SegmentId paged = source.reserve(8_MiB, 2_MiB).value().id;
  ASSERT_TRUE(source.map({paged, 0, 2_MiB}));
  script.on_place = [&](Placement& place) { place = {place.size, 2_MiB - 64, paged}; };
  expect_refusal(failure_of([&] { return memory->allocate(128); }), "on pages that are mapped");

  script.on_place = [&](Placement& place) { place = {place.size, 0, paged}; };
  const Handle on_page = filled_handle(*memory, 1_KiB, 5);
  const std::vector<std::pair<std::function<void()>, std::string>> faults{
      {[&] {
         source.unmap({paged, 0, 2_MiB});
       },
       "which hold the live block"},
      {[&] {
         source.remap({paged, 2_MiB, 2_MiB}, {paged, 0, 2_MiB});
       },
       "which hold the live block"},
      {[&] {
         source.unmap({paged, 2_MiB, 2_MiB});
       },
       "are not all mapped"},
      {[&] {
         static_cast<void>(source.map({paged, 0, 4_MiB}));
       },
       "are mapped already"},
      {[&] {
         static_cast<void>(source.map({paged, 3_MiB, 2_MiB}));
       },
       "are not whole pages"},
      {[&] {
         static_cast<void>(source.map({paged, 8_MiB, 2_MiB}));
       },
       "are not inside a paged segment"},
      {[&] {
         static_cast<void>(source.map({script.segment.id, 0, 2_MiB}));
       },
       "are not inside a paged segment"},
      {[&] { static_cast<void>(source.reserve(9_MiB, 3_MiB)); }, "in pages of"}};
  for (const auto& [fault, reason] : faults) EXPECT_THAT(failure_of(fault).message, HasSubstr(reason));
  EXPECT_TRUE(holds(*memory, on_page, 5));
}

TEST_F(UserPolicy, WrongPlacesAreRefused) {
  const std::vector<std::pair<std::function<void(Placement&)>, std::string>> faults{
      {[](Placement& place) { place.offset = 2_KiB - 64; }, "overlaps the live block at offset 1024"},
      {[](Placement& place) { place.offset += 8; }, "is not aligned to 64"},
      {[](Placement& place) { place.offset = 1_MiB - 64; }, "is not inside a segment"},
      {[](Placement& place) { place.offset = SIZE_MAX - 63; }, "is not inside a segment"},
      {[](Placement& place) { place.segment = 7; }, "is not inside a segment"},
      {[](Placement& place) { place.size = 64; }, "is smaller than"},
      {[](Placement&) { throw std::out_of_range("no such bin"); }, "threw: no such bin"},
      {[this](Placement& place) { script.source->release(place.segment); }, "holds a live block"},
      {[this](Placement&) { script.source->release(7); }, "does not hold"}};
  for (const auto& [fault, reason] : faults) {
    script.on_place = fault;
    expect_refusal(failure_of([&] { return memory->allocate(128, {.zeroed = true}); }), reason);
  }
}

TEST_F(UserPolicy, AThrowInReleaseGoesToTheErrorHandler) {
  ErrorLog errors(*memory);
  script.on_release = [] { throw std::runtime_error("oops"); };
  memory->deallocate(memory->allocate(100));
  memory->make_handle(100).reset();
  script.on_release = nullptr;
  EXPECT_THAT(errors.take(), ElementsAre(ErrorCode::policy_failure, ErrorCode::policy_failure));
  EXPECT_EQ(memory->stats().live_blocks, 2U);
}

TEST_F(UserPolicy, ItsMovesAreCarriedOutInEitherDirection) {
  plan_move(1, 1_KiB + 64);
  EXPECT_EQ(memory->rebalance().moved_bytes, 1_KiB);
  EXPECT_EQ(offset_of(row[1]), 1_KiB + 64);
}

TEST_F(UserPolicy, WrongMovesAreRefused) {
  plan_move(1, 512);
  expect_refusal(failure_of([&] { return memory->rebalance(); }), "overlaps the live block at offset 0");
  plan_move(1, 1_MiB);
  expect_refusal(failure_of([&] { return memory->rebalance(); }), "is not inside a segment");
  EXPECT_TRUE(row[1].try_pin());
}

TEST_F(UserPolicy, CannotMoveAPinnedOrRawBlock) {
  const Pin pin = row[0].pin();
  plan_move(0, 8_KiB);
  const RebalanceResult result = memory->rebalance();
  EXPECT_EQ(result.cancelled_moves, 1U);
  EXPECT_EQ(result.skipped_pinned, 1U);

  void* const raw = memory->allocate(100);
  plan_move(2, 8_KiB);
  memory->rebalance();
  EXPECT_EQ(memory->stats().moved_bytes, 0U);
  memory->deallocate(raw);
}

}  // namespace
}  // namespace berth::testing
