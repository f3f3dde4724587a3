#include "api/check/rules.hpp"
#include "tests/conformance/grounds.hpp"
#include "tests/support/helpers.hpp"

namespace berth::testing {
namespace {

class HeapFaults : public ::testing::TestWithParam<Pairing> {
 protected:
  [[nodiscard]] static std::string failure_with(const check::Subject& subject) {
    return to_string(detail::verdict_of(
        [&] { detail::fail_each_call_in_turn(subject, {detail::Fault::Kind::heap_lasting}); }));
  }
};

TEST_P(HeapFaults, AnyOfTheLibrarysOwnAllocationsMayFail) {
  if (!meets_faults(GetParam().policy, GetParam().ground)) GTEST_SKIP() << "BERTH_EFFORT is 0";
  check::Subject subject = GetParam().subject();
  subject.fault_rounds = with_effort(subject.fault_rounds);
  EXPECT_EQ(failure_with(subject), "");
}

TEST_P(HeapFaults, TheyMayBehindTheCoresChecksToo) {
  check::Subject subject = GetParam().subject();
  if (subject.make_backend()->traits().asynchronous) GTEST_SKIP() << "the checks are the same on a device";
  subject.policy += ":check=on";
  subject.guarded = true;
  subject.seed = 100;
  subject.fault_rounds = with_effort(1);
  EXPECT_EQ(failure_with(subject), "");
}

INSTANTIATE_TEST_SUITE_P(All, HeapFaults,
                         ::testing::ValuesIn(pairings_on({"host", "region", "fake", "opencl", "cuda"})),
                         ::testing::PrintToStringParamName());

TEST(HeapFault, StrikesInThisProgram) {
  detail::Fault fault(detail::Fault::Kind::heap_once, 0);
  const auto backend = make_backend("host");
  const auto make = [&] {
    const detail::Fault::Armed armed(&fault);
    return make_allocator(backend, "caching");
  };
  EXPECT_THROW(make(), std::bad_alloc);
}

}  // namespace
}  // namespace berth::testing
