#include <cstdlib>

#include "tests/cuda/cuda_fixture.hpp"

// The other tests mean little unless the stand-in is as strict as it says.

namespace berth::testing {
namespace {

class StandIn : public OnStandIn {
 protected:
  void SetUp() override {
    OnStandIn::SetUp();
    if (IsSkipped()) return;
    memory = make_allocator(backend, "direct");
    block = memory->make_handle(1_KiB, {.zeroed = true});
    backend->synchronize({});
  }

  std::shared_ptr<AllocatorInterface> memory;
  Handle block;
};

TEST_F(StandIn, DeviceMemoryFaultsOnTheHost) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  auto* const bytes = static_cast<volatile char*>(*block);
  EXPECT_DEATH(bytes[0] = 1, "");
}

TEST_F(StandIn, TheStreamThatIsWaitedForRunsFirst) {
  const Stream earlier = device->create_stream();
  const Stream later = device->create_stream();
  backend->fill({*block}, std::byte{1}, 1_KiB, earlier);
  backend->fill({*block}, std::byte{2}, 1_KiB, later);
  EXPECT_TRUE(is_all(*memory, {*block}, 1_KiB, 2, later));
  EXPECT_TRUE(is_all(*memory, {*block}, 1_KiB, 1, earlier));
}

TEST_F(StandIn, ItRefusesWhatTheDocumentationForbids) {
  const cu::Address address = cu::address_of(*block);
  const Stream dead = device->create_stream();
  device->destroy_stream(dead);
  EXPECT_EQ(cu::driver().fill(address, 0, 1, nullptr), cu::invalid_context);
  const cu::Current cuda(*context);
  EXPECT_EQ(cuda->copy(address + 100, address, 101, nullptr), cu::invalid_value);
  EXPECT_EQ(cuda->fill(address + 1, 0, 1_KiB, nullptr), cu::invalid_value);
  EXPECT_EQ(cuda->fill(address, 0, 1, native(dead)), cu::invalid_handle);
  EXPECT_EQ(cuda->free(address + 256), cu::invalid_value);

  cu::Address busy = 0;
  EXPECT_EQ(cuda->allocate(&busy, 2_GiB), cu::out_of_memory);
  const std::shared_ptr<cu::Context> other = cu::Context::of(1);
  EXPECT_EQ(cu::Current(*other)->free(address), cu::invalid_value);
  EXPECT_EQ(driver->take_refusals(), 6U);
}

TEST(StandInFault, WorkOnMemoryThatIsGoneIsFatalToItsContext) {
  BERTH_SKIP_WITHOUT("cuda");
  if (stand_in_driver() == nullptr) GTEST_SKIP() << "this needs the stand-in driver";
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto free_too_early = [] {
    const std::shared_ptr<cu::Context> context = cu::Context::of(0);
    const cu::Current cuda(*context);
    cu::Address address = 0;
    cuda->allocate(&address, 1000);
    cuda->fill(address, 0, 1000, nullptr);
    cuda->free(address);
    const bool is_fatal = cuda->synchronize(nullptr) == cu::illegal_address &&
                          cuda->allocate(&address, 1) == cu::illegal_address;
    std::_Exit(is_fatal ? 0 : 1);
  };
  EXPECT_EXIT(free_too_early(), ::testing::ExitedWithCode(0), "enqueued work still uses");
}

}  // namespace
}  // namespace berth::testing
