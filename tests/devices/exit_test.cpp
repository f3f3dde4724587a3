#include <cstdlib>

#include "tests/devices/places.hpp"

namespace berth::testing {
namespace {

/// Made before any driver is loaded, and so destroyed after the drivers' own static objects.
struct Survivor {
  Survivor() = default;
  Survivor(const Survivor&) = delete;
  Survivor& operator=(const Survivor&) = delete;
  ~Survivor() {
    if (buffer.empty()) return;
    std::array<short, 1> seen{};
    const Failure failure = failure_of([&] { copy(seen, buffer, 1); });
    // A driver may shut itself down first.
    if (seen[0] == 2 || failure.code == ErrorCode::device_lost) std::cerr << "survived";
  }

  Buffer<float> buffer;
} survivor;

class AtExit : public ::testing::TestWithParam<std::string> {};

TEST_P(AtExit, AStaticBufferCanStillBeUsedAndEndsQuietly) {
  BERTH_SKIP_WITHOUT(GetParam());
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto leave_it = [] {
    survivor.buffer = buffer_of(make_allocator(GetParam(), "caching"), std::vector{2.5F});
    std::exit(0);  // NOLINT(concurrency-mt-unsafe)
  };
  EXPECT_EXIT(leave_it(), ::testing::ExitedWithCode(0), "^survived$");
}

INSTANTIATE_TEST_SUITE_P(Devices, AtExit, ::testing::Values("opencl", "cuda"),
                         [](const auto& subject) { return subject.param; });

}  // namespace
}  // namespace berth::testing
