#include "tests/support/helpers.hpp"
#include "tests/support/hooked_backend.hpp"

namespace berth::testing {
namespace {

TEST(Direct, MakesOneBackendCallForEachAllocationAndFree) {
  const auto backend = std::make_shared<HookedBackend>();
  const auto memory = make_allocator(backend, "direct");
  for (std::uint64_t calls = 0; calls < 6; calls += 2) {
    void* const block = memory->allocate(100);
    EXPECT_EQ(backend->held_bytes, 128U);
    memory->deallocate(block);
    EXPECT_EQ(backend->held_bytes, 0U);
    EXPECT_EQ(memory->stats().backend_calls, calls + 2);
  }
}

}  // namespace
}  // namespace berth::testing
