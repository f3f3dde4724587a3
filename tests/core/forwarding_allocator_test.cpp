#include <atomic>

#include "tests/support/helpers.hpp"
#include "tests/support/hooked_backend.hpp"

namespace berth::testing {
namespace {

class Quota : public ForwardingAllocator {
 public:
  Quota(std::shared_ptr<AllocatorInterface> memory, std::size_t limit)
      : ForwardingAllocator(std::move(memory)), limit_(limit) {}

  [[nodiscard]] std::size_t used() const { return used_; }

 protected:
  void* do_allocate(std::size_t bytes, const AllocateOptions& options) override {
    void* const pointer =
        used_ + bytes <= limit_ ? ForwardingAllocator::do_allocate(bytes, options) : nullptr;
    if (pointer != nullptr) used_ += bytes;
    return pointer;
  }

  std::size_t do_deallocate(void* pointer) noexcept override {
    const std::size_t bytes = ForwardingAllocator::do_deallocate(pointer);
    used_ -= bytes;
    return bytes;
  }

 private:
  std::size_t limit_;
  std::atomic<std::size_t> used_{0};
};

std::shared_ptr<Quota> make_quota(std::size_t limit) {
  return std::make_shared<Quota>(make_allocator("host", "compacting:capacity=8MiB"), limit);
}

TEST(ForwardingAllocator, SeesEveryBlockComeAndGo) {
  const auto quota = make_quota(1_MiB);
  void* raw = quota->reallocate(quota->allocate(10), 1000);
  Handle handle = filled_handle(*quota, 200, 1);
  Handle copy = handle.deep_copy();
  EXPECT_EQ(quota->used(), 1400U);
  EXPECT_EQ(quota->stats(), quota->upstream()->stats());

  quota->deallocate(raw);
  EXPECT_GT(quota->rebalance().moved_blocks, 0U);
  Pin pin = handle.pin();
  handle.reset();
  EXPECT_EQ(quota->used(), 400U);
  pin.reset();
  EXPECT_EQ(quota->used(), 200U);
  EXPECT_TRUE(holds(*quota, copy, 1));
  quota->unbind_and_deallocate(copy);
  EXPECT_EQ(quota->used(), 0U);
}

TEST(ForwardingAllocator, ItsRefusalIsOutOfMemory) {
  const auto quota = make_quota(100);
  EXPECT_EQ(quota->try_allocate(101), nullptr);
  EXPECT_THAT(failure_of([&] { return quota->make_handle(101); }).message, HasSubstr("a wrapper"));
}

TEST(ForwardingAllocator, WrappersNestAndHandlesKeepThemAlive) {
  auto inner = make_quota(1_MiB);
  auto outer = std::make_shared<Quota>(inner, 1_MiB);
  const std::weak_ptr<Quota> watch = outer;
  Handle handle = outer->make_handle(100);
  outer.reset();
  EXPECT_EQ(watch.lock()->used(), 100U);
  handle.reset();
  EXPECT_TRUE(watch.expired());
  EXPECT_EQ(inner->used(), 0U);
}

TEST(ForwardingAllocator, TheLastHandleEndsTheWrapperAndTheAllocator) {
  Handle handle = make_quota(1_MiB)->make_handle(100);
  const HandleReference reference = handle;
  handle.reset();
  EXPECT_TRUE(reference.expired());
}

TEST(ForwardingAllocator, WorksOnTheStack) {
  Quota quota(make_allocator("host", "caching"), 1_MiB);
  quota.make_handle(100).reset();
  EXPECT_EQ(quota.used(), 0U);
  EXPECT_EQ(quota.trim(), 2_MiB);
  EXPECT_EQ(code_of([] { return Quota(nullptr, 0).used(); }), ErrorCode::invalid_argument);
}

TEST(ForwardingAllocator, SeesAFreeThatComesDuringAMove) {
  const auto backend = std::make_shared<HookedBackend>();
  const auto quota = std::make_shared<Quota>(make_allocator(backend, "compacting:capacity=2MiB"), 2_MiB);
  std::vector<Handle> row = row_of_handles(*quota, 2, 1_MiB);
  row[0].reset();
  StalledRebalance rebalance(*backend, *quota);
  std::thread freeing([&] { row[1].reset(); });
  rebalance.finish();
  freeing.join();
  EXPECT_EQ(quota->used(), 0U);
  EXPECT_EQ(quota->stats().live_blocks, 0U);
}

TEST(ForwardingAllocator, AnotherWrappersHandleIsForeignAndARefusedFreeCountsNothing) {
  const auto mine = make_quota(1_MiB);
  Quota other(mine->upstream(), 1_MiB);
  Handle handle = mine->make_handle(100);
  EXPECT_TRUE(mine->is_bound(handle));
  EXPECT_TRUE(mine->upstream()->is_bound(handle));
  EXPECT_EQ(code_of([&] { return other.unbind(handle); }), ErrorCode::foreign_handle);

  ErrorLog errors(*mine);
  mine->deallocate(*handle);
  EXPECT_THAT(errors.take(), ElementsAre(ErrorCode::bound_pointer));
  EXPECT_EQ(mine->used(), 100U);
}

}  // namespace
}  // namespace berth::testing
