#include "core/internal/allocator_access.hpp"
#include "tests/conformance/grounds.hpp"
#include "tests/races/scheduler.hpp"
#include "tests/support/fake_device.hpp"
#include "tests/support/helpers.hpp"

// Every schedule of one thread that puts a pool to sleep or wakes it, and another that uses the pool.

namespace berth::testing {
namespace {

enum class Use : std::uint8_t { pin, reset, allocate, free, try_resize, reallocate, trim, sleep, wake };
constexpr std::array<std::string_view, 9> use_names{"pin",        "reset", "allocate", "free", "try_resize",
                                                    "reallocate", "trim",  "sleep",    "wake"};

/// A pool with a Handle and, where it has pages, a raw block with a reserve.
class Bedroom {
 public:
  Bedroom(bool has_pages, bool starts_asleep)
      : has_pages_(has_pages),
        memory_(has_pages ? make_allocator("host", "paged:page=4KiB")
                          : make_allocator(std::make_shared<FakeDevice>(), "caching")) {
    const PoolScope scope = memory_->pool("pool");
    handle_ = filled_handle(*memory_, bytes, 1);
    if (has_pages) fill(*memory_, raw_ = memory_->allocate(bytes, {.reserve = 4 * bytes}), bytes, 2);
    if (starts_asleep) play(Use::sleep);
  }

  void play(Use use) {
    const std::optional<ErrorCode> code = code_of([&] { call(use); });
    // With no pages, a Handle that is being made is a raw block for a moment.
    EXPECT_TRUE(!code || (use == Use::sleep ? code == ErrorCode::block_pinned ||
                                                  (code == ErrorCode::unsupported && !has_pages_)
                                            : code == ErrorCode::pool_asleep))
        << ::testing::PrintToString(code);
  }

  /// Call it when all threads have ended.
  void judge() {
    detail::verify_bookkeeping(*memory_);
    memory_->wake();
    EXPECT_TRUE(holds(*memory_, handle_, seed_)) << "the Handle lost its contents, or a write under a pin";
    EXPECT_TRUE(raw_ == nullptr || holds(*memory_, raw_, bytes, 2)) << "the raw block lost its contents";
    EXPECT_TRUE(!fresh_ || is_all(*memory_, {*fresh_}, bytes, 0)) << "a zeroed block is not zero";
    memory_->deallocate(raw_);
    handle_.reset();
    fresh_.reset();
    memory_->trim();
    const Snapshot end = memory_->snapshot();
    EXPECT_EQ(
        end.stats.live_bytes + end.stats.nonresident_bytes + end.stats.reserved_bytes + end.tiers.size(), 0U);
    EXPECT_THAT(errors_.take(), IsEmpty());
  }

 private:
  static constexpr std::size_t bytes = 4_KiB;

  void call(Use use) {
    // clang-format off
    switch (use) {
      case Use::pin: return write_under_a_pin();
      case Use::reset: return handle_.reset();
      case Use::allocate: fresh_ = memory_->make_handle(bytes, {.zeroed = true, .pool = "pool"}); return;
      case Use::free: return memory_->deallocate(std::exchange(raw_, nullptr));
      case Use::try_resize: EXPECT_TRUE(memory_->try_resize(raw_, 3 * bytes)); return;
      case Use::reallocate: raw_ = memory_->reallocate(raw_, 8 * bytes, {.zeroed = true}); return;
      case Use::trim: memory_->trim(); return;
      case Use::sleep: memory_->sleep("pool", {.tiers = "host"}); return;
      case Use::wake: memory_->wake(); return;
    }
    // clang-format on
  }

  void write_under_a_pin() {
    const Pin pin = handle_.pin();
    Scheduler::interleave();
    EXPECT_TRUE(holds(*memory_, pin.get(), bytes, seed_)) << "a pin gave other bytes";
    fill(*memory_, pin.get(), bytes, ++seed_);
  }

  bool has_pages_;
  std::shared_ptr<AllocatorInterface> memory_;
  ErrorLog errors_{*memory_};
  Handle handle_;
  Handle fresh_;
  void* raw_ = nullptr;
  std::uint64_t seed_ = 1;
};

class SleepRaces : public ::testing::TestWithParam<std::tuple<bool, bool, std::size_t>> {};

TEST_P(SleepRaces, NoScheduleOfASleepOrAWakeBesideAUseLosesAnything) {
  const auto [has_pages, starts_asleep, number] = GetParam();
  const auto use = static_cast<Use>(number);
  if (!has_pages && use >= Use::free && use <= Use::reallocate)
    GTEST_SKIP() << "a raw block needs pages to sleep";
  const OnOneCore on_one_core;
  Scheduler scheduler(effort() == 0 ? 1 : 2);
  do {
    Bedroom room(has_pages, starts_asleep);
    const std::array<std::function<void()>, 2> threads{
        [&room, wakes = starts_asleep] { room.play(wakes ? Use::wake : Use::sleep); },
        [&] { room.play(use); }};
    scheduler.run(threads);
    room.judge();
  } while (!HasFailure() && scheduler.advance());
  if (HasFailure()) ADD_FAILURE() << "the turns were " << scheduler.describe();
}

INSTANTIATE_TEST_SUITE_P(All, SleepRaces,
                         ::testing::Combine(::testing::Bool(), ::testing::Bool(),
                                            ::testing::Range(std::size_t{0}, use_names.size())),
                         [](const auto& test) {
                           return std::string(use_names.at(std::get<2>(test.param))) +
                                  (std::get<1>(test.param) ? "_beside_wake" : "_beside_sleep") +
                                  (std::get<0>(test.param) ? "_with_pages" : "_with_none");
                         });

}  // namespace
}  // namespace berth::testing
