#include <atomic>
#include <thread>

#include "tests/support/helpers.hpp"
#include "tests/support/hooked_backend.hpp"
#include "tests/support/surroundings.hpp"
#include "tests/support/test_device.hpp"

namespace berth::testing {
namespace {

class Defaults : public ::testing::Test {
 protected:
  void TearDown() override {
    for (const char* backend : {"host", "sim"}) set_default_allocator(backend, nullptr);
  }
};

TEST_F(Defaults, EachBackendHasOneHoweverItIsSpelt) {
  EXPECT_EQ(default_allocator(), default_allocator("host"));
  EXPECT_EQ(default_allocator("sim"), default_allocator("sim:alignment=0.25KiB"));
  EXPECT_NE(default_allocator("sim"), default_allocator("sim:alignment=512"));
  EXPECT_EQ(default_allocator()->snapshot().policy, "caching");
}

TEST_F(Defaults, TheEnvironmentChoosesThePolicyWithAnotherForPinnedMemory) {
  BERTH_SKIP_WITHOUT("cuda");
  const ScopedVariable policy("BERTH_POLICY", "arena:capacity=1MiB");
  const ScopedVariable pinned("BERTH_PINNED_POLICY", "direct");
  EXPECT_EQ(default_allocator("cuda")->snapshot().policy, "arena:capacity=1MiB");
  EXPECT_EQ(default_allocator("cuda:0"), default_allocator("cuda"));
  EXPECT_EQ(default_pinned_allocator()->snapshot().policy, "direct");
  EXPECT_EQ(default_pinned_allocator(), default_allocator("cuda:kind=pinned"));
  for (const char* backend : {"cuda", "cuda:kind=pinned"}) set_default_allocator(backend, nullptr);
}

TEST_F(Defaults, OneThatIsReplacedKeepsOnlyWhatIsLiveInIt) {
  const auto backend = std::make_shared<HookedBackend>();
  set_default_allocator("host", make_allocator(backend, "caching"));
  void* const small = default_allocator()->allocate(100);
  void* const large = default_allocator()->allocate(64_MiB);
  default_allocator()->deallocate(default_allocator()->allocate(128_MiB));
  set_default_allocator("host", make_allocator("host", "caching"));
  EXPECT_EQ(backend->held_bytes, 66_MiB);
  default_allocator()->deallocate(large);
  EXPECT_EQ(backend->held_bytes, 2_MiB);
  default_allocator()->deallocate(small);
}

TEST_F(Defaults, AWrongVariableIsNamedUntilItIsPutRight) {
  {
    const ScopedVariable policy("BERTH_POLICY", "cashing");
    const Failure failure = failure_of([] { return default_allocator(); });
    EXPECT_EQ(failure.code, ErrorCode::unknown_policy);
    EXPECT_THAT(failure.message, AllOf(HasSubstr("BERTH_POLICY"), HasSubstr("'caching'")));
  }
  EXPECT_TRUE(default_allocator()->make_handle(1));
}

TEST_F(Defaults, AfterASwapBlocksGoHomeAndTheOldAllocatorLastsUntilThen) {
  const std::weak_ptr<Backend> old = default_allocator()->backend();
  void* grown = default_allocator()->allocate(1000);
  void* const freed = default_allocator()->allocate(2000);
  fill(*default_allocator(), grown, 1000, 1);

  const auto next = make_allocator("host", "direct");
  ErrorLog errors(*next);
  EXPECT_EQ(set_default_allocator("host", next)->stats().live_blocks, 2U);
  EXPECT_EQ(default_allocator(), next);
  EXPECT_EQ(next->size_of(freed), 2000U);
  next->deallocate(freed);
  grown = next->reallocate(grown, 3_MiB);
  EXPECT_TRUE(holds(*next, grown, 1000, 1));
  EXPECT_FALSE(old.expired());
  next->deallocate(grown);
  EXPECT_TRUE(old.expired());
  EXPECT_THAT(errors.take(), IsEmpty());

  next->deallocate(&errors);
  EXPECT_THAT(errors.take(), ElementsAre(ErrorCode::foreign_pointer));
}

TEST_F(Defaults, AFormerOneEndsWithItsLastOwnerOrHandle) {
  for (const bool has_handle : {false, true}) {
    auto memory = make_allocator("host", "caching");
    const std::weak_ptr<Backend> backend = memory->backend();
    set_default_allocator("host", memory);
    Handle handle = default_allocator()->make_handle(has_handle ? 100 : 0);
    set_default_allocator("host", nullptr);
    memory.reset();
    EXPECT_EQ(backend.expired(), !has_handle);
    handle.reset();
    EXPECT_TRUE(backend.expired());
  }
}

TEST_F(Defaults, AnAllocatorOfAnotherKindIsRefused) {
  EXPECT_EQ(code_of([] { return set_default_allocator("host", make_allocator("sim", "direct")); }),
            ErrorCode::invalid_argument);
}

TEST_F(Defaults, ThreadsAllocateAndFreeWhileItIsSwapped) {
  std::atomic<int> failures{0};
  const auto fresh = [&] {
    auto memory = make_allocator("host", "caching");
    memory->set_error_handler([&](const Error&) { ++failures; });
    return memory;
  };
  set_default_allocator("host", fresh());
  const auto work = [] {
    for (int i = 0; i < 2000; ++i) {
      void* const block = default_allocator()->allocate(100);
      std::this_thread::yield();
      default_allocator()->deallocate(block);
    }
  };
  std::thread one(work);
  std::thread other(work);
  for (int i = 0; i < 200; ++i) set_default_allocator("host", fresh());
  one.join();
  other.join();
  set_default_allocator("host", nullptr);
  EXPECT_EQ(failures, 0);
}

}  // namespace
}  // namespace berth::testing
