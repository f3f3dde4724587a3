#include "core/internal/allocator_access.hpp"
#include "tests/conformance/grounds.hpp"
#include "tests/races/scheduler.hpp"
#include "tests/support/helpers.hpp"

// Every schedule of two threads that work with no lock: as its favourite, or in heaps of their own.

namespace berth::testing {
namespace {

enum class Errand : std::uint8_t { churn, free, reset, read_figures, trim, rebalance, take_all };
constexpr std::array errand_names{"churn", "free", "reset", "read_figures", "trim", "rebalance", "take_all"};

class Crowd {
 public:
  explicit Crowd(bool is_divided) {
    EXPECT_TRUE(!is_divided || detail::divide_among_threads(*memory_));
    for (std::size_t thread = 0; thread < 2; ++thread) {
      raw_.at(thread) = memory_->allocate(bytes);
      handles_.at(thread) = filled_handle(*memory_, bytes, thread);
    }
  }

  void run(Errand errand, std::size_t thread) {
    churn(thread);  // From here on it has a pass.
    // clang-format off
    switch (errand) {
      case Errand::churn: return churn(thread);
      case Errand::free: return memory_->deallocate(std::exchange(raw_.at(thread), nullptr));
      case Errand::reset: return handles_.at(thread).reset();
      case Errand::read_figures: return read_figures();
      case Errand::trim: memory_->trim(); return;
      case Errand::rebalance: memory_->rebalance(); return;
      case Errand::take_all: return memory_->deallocate(memory_->try_allocate(capacity - 16 * bytes));
    }
    // clang-format on
  }

  /// The first thread makes a block and frees it. The second frees it too, if it has heard of it.
  void free_twice(std::size_t thread) {
    churn(thread);
    if (thread == 0) contested_.store(memory_->allocate(2 * bytes));
    void* const block = contested_.load();
    if (thread == 1) double_frees_ = block != nullptr ? 1 : 0;
    memory_->deallocate(block);
  }

  void judge() {
    std::size_t live = 0;
    for (std::size_t thread = 0; thread < 2; ++thread) {
      EXPECT_TRUE(holds(*memory_, handles_.at(thread), thread));
      live += handles_.at(thread).size() + (raw_.at(thread) != nullptr ? bytes : 0);
    }
    EXPECT_EQ(memory_->live_bytes(), live);
    EXPECT_GE(memory_->stats().peak_live_bytes, 4 * bytes + 1);
    for (void* const block : raw_) memory_->deallocate(block);
    handles_ = {};
    EXPECT_NO_THROW(memory_->make_handle(capacity).reset()) << "some room was lost";
    detail::verify_bookkeeping(*memory_);
    EXPECT_EQ(errors_.take().size(), double_frees_);
  }

 private:
  static constexpr std::size_t bytes = 1_KiB;
  static constexpr std::size_t capacity = 2_MiB;

  void churn(std::size_t thread) {
    void* const block = memory_->try_allocate(bytes);
    if (block == nullptr) return;  // The other thread has taken all.
    fill(*memory_, block, bytes, 10 + thread);
    Scheduler::interleave();
    EXPECT_TRUE(holds(*memory_, block, bytes, 10 + thread)) << "two threads got the same bytes";
    memory_->deallocate(block);
  }

  void read_figures() const {
    const Stats stats = memory_->stats();
    EXPECT_LE(stats.live_bytes, stats.peak_live_bytes);
    EXPECT_TRUE(stats.live_bytes == stats.live_blocks * bytes || stats.live_bytes > capacity / 2);
  }

  // AddressSanitizer's marks would send every call through the lock.
  std::shared_ptr<AllocatorInterface> memory_ =
      make_allocator(make_backend(std::malloc, std::free), "compacting:capacity=2MiB,check=off");
  ErrorLog errors_{*memory_};
  std::array<void*, 2> raw_{};
  std::array<Handle, 2> handles_;
  detail::Atomic<void*> contested_{nullptr};
  std::size_t double_frees_ = 0;
};

class HeapRaces : public ::testing::TestWithParam<bool> {
 protected:
  /// Calls `play(crowd, thread)` on two threads.
  template <class Play>
  void explore(std::size_t preemptions, Play play) {
    Scheduler scheduler(preemptions);
    do {
      Crowd crowd(GetParam());
      const std::array<std::function<void()>, 2> threads{[&] { play(crowd, 0U); }, [&] { play(crowd, 1U); }};
      scheduler.run(threads);
      crowd.judge();
    } while (!HasFailure() && scheduler.advance());
    if (HasFailure()) ADD_FAILURE() << "the turns were " << scheduler.describe();
  }

 private:
  OnOneCore on_one_core_;
};

TEST_P(HeapRaces, NoScheduleOfTwoErrandsLosesAnything) {
  for (std::size_t second = 0; second < errand_names.size(); ++second) {
    for (std::size_t first = 0; first <= second && !HasFailure(); ++first) {
      SCOPED_TRACE(std::string(errand_names.at(first)) + " beside " + errand_names.at(second));
      explore(effort() > 1 ? 2 : 1, [&](Crowd& crowd, std::size_t thread) {
        crowd.run(static_cast<Errand>(thread == 0 ? first : second), thread);
      });
    }
  }
}

TEST_P(HeapRaces, ADoubleFreeIsReportedOnceInEachSchedule) {
  explore(2, [](Crowd& crowd, std::size_t thread) { crowd.free_twice(thread); });
}

INSTANTIATE_TEST_SUITE_P(All, HeapRaces, ::testing::Bool(),
                         [](const auto& test) { return test.param ? "divided" : "whole"; });

}  // namespace
}  // namespace berth::testing
