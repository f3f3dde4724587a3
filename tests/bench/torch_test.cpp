#include "bench/baselines/baselines.hpp"
#include "tests/support/helpers.hpp"

namespace berth::testing {
namespace {

std::shared_ptr<AllocatorInterface> make_torch(const std::string& spec = "torch") {
  Registry registry;
  bench::add_baselines(registry);
  return registry.make_allocator(make_backend("sim"), spec);
}

TEST(TorchBaseline, SizesSegmentsAsPyTorchDoes) {
  const std::vector<std::pair<std::size_t, std::size_t>> cases{{1, 2_MiB},          {1_MiB, 2_MiB},
                                                               {1_MiB + 1, 20_MiB}, {10_MiB - 512, 20_MiB},
                                                               {10_MiB, 10_MiB},    {10_MiB + 1, 12_MiB}};
  for (const auto& [request, segment] : cases) {
    const auto memory = make_torch();
    memory->make_handle(request).reset();
    EXPECT_EQ(memory->stats().reserved_bytes, segment) << request;
  }
}

TEST(TorchBaseline, SplitsALargeBlockOnlyIfMoreThanAMebibyteRemains) {
  for (const auto& [request, placed] : {std::pair(11_MiB, 12_MiB), std::pair(11_MiB - 512, 11_MiB - 512),
                                        std::pair(std::size_t{1}, std::size_t{512})}) {
    const auto memory = make_torch();
    const Handle handle = memory->make_handle(request);
    EXPECT_EQ(memory->snapshot().segments[0].blocks[0].placed_size, placed);
  }
}

TEST(TorchBaseline, EachStreamHasItsOwnPools) {
  const auto memory = make_torch();
  int other = 0;
  memory->make_handle(100).reset();
  memory->make_handle(100, {.stream = &other}).reset();
  EXPECT_EQ(memory->stats().reserved_bytes, 4_MiB);
}

TEST(TorchBaseline, ReleasesEveryIdleSegmentWhenRefused) {
  const auto memory = make_torch("torch:capacity=100MiB");
  static_cast<void>(row_of_handles(*memory, 4, 24_MiB));
  const Handle handle = memory->make_handle(26_MiB);
  EXPECT_EQ(memory->stats().reserved_bytes, 26_MiB);
}

TEST(TorchBaseline, ASegmentOverTheCapacityIsNotBlamedOnHoles) {
  const auto memory = make_torch("torch:capacity=12MiB");
  EXPECT_THAT(failure_of([&] { return memory->make_handle(4_MiB); }).message,
              HasSubstr("the policy made no segment of it"));
}

}  // namespace
}  // namespace berth::testing
