#include <deque>
#include <future>
#include <mutex>
#include <random>

#include "api/check/contents.hpp"
#include "api/check/model.hpp"
#include "api/check/rules.hpp"

namespace berth::detail {
namespace {

template <class Work>
void on_threads(std::uint64_t count, Work work) {
  std::vector<std::future<void>> runs;
  for (std::uint64_t number = 1; number <= count; ++number)
    runs.push_back(std::async(std::launch::async, work, number));
  for (std::future<void>& run : runs) run.get();
}

void workloads_on_several_threads_lose_nothing(Trial& trial) {
  const check::Subject& subject = trial.subject();
  on_threads(4, [&](std::uint64_t number) {
    Model model(trial.memory(), number);
    const bool has_pools = number > 2;
    for (const Step& step :
         generate_steps(subject.seed + number, std::min<std::size_t>(subject.steps / 3, 20'000), 1_MiB,
                        has_pools ? 16 : Step::slots, has_pools ? Mix::with_pools : Mix::plain))
      model.take(step);
    model.finish();
  });
}

/// Blocks that one thread has made, for another to check and free.
class Exchange {
 public:
  explicit Exchange(AllocatorInterface& memory) noexcept : memory_(memory) {}
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() {
    for (const Parcel& parcel : parcels_) memory_.deallocate(parcel.raw);
  }

  void send(std::uint64_t seed) {
    Parcel parcel{.bytes = 1 + seed % (64_KiB >> seed % 7), .seed = seed};
    parcel.raw = memory_.allocate(parcel.bytes);
    fill(memory_, parcel.raw, parcel.bytes, seed);
    if (seed % 4 != 0) memory_.bind(std::exchange(parcel.raw, nullptr), parcel.handle);
    if (seed % 4 == 1) parcel.pin = parcel.handle.pin();
    const std::lock_guard guard(mutex_);
    parcels_.push_back(std::move(parcel));
  }

  /// Returns false if no more than `kept` were there.
  bool receive(std::size_t kept) {
    std::unique_lock lock(mutex_);
    if (parcels_.size() <= kept) return false;
    const Parcel parcel = std::move(parcels_.front());
    parcels_.pop_front();
    lock.unlock();
    const bool is_intact = parcel.handle ? holds(memory_, parcel.handle, parcel.seed)
                                         : holds(memory_, parcel.raw, parcel.bytes, parcel.seed);
    memory_.deallocate(parcel.raw);
    require(is_intact, "a block lost its contents on its way to another thread");
    return true;
  }

 private:
  struct Parcel {
    std::size_t bytes = 0;
    std::uint64_t seed = 0;
    void* raw = nullptr;
    Handle handle{};
    Pin pin{};
  };

  AllocatorInterface& memory_;
  std::mutex mutex_;
  std::deque<Parcel> parcels_;
};

void blocks_outlive_their_threads_and_are_freed_on_others(Trial& trial) {
  Exchange exchange(trial.memory());
  const auto short_life = [&](std::uint64_t seed) {
    std::mt19937_64 random(seed);
    for (int i = 0; i < 12; ++i) {
      exchange.send(random());
      exchange.receive(40);
      if (random() % 8 == 0)
        random() % 4 == 0 ? void(trial.memory().trim()) : void(trial.memory().rebalance());
    }
  };
  on_threads(3, [&](std::uint64_t line) {
    for (std::uint64_t life = 0; life < 6; ++life)
      on_threads(1, [&](std::uint64_t /*number*/) { short_life(trial.subject().seed + 100 * line + life); });
  });
  while (exchange.receive(0)) {
  }
}

}  // namespace

std::vector<Rule> thread_rules() {
  return {
      BERTH_RULE(workloads_on_several_threads_lose_nothing),
      BERTH_RULE(blocks_outlive_their_threads_and_are_freed_on_others),
  };
}

}  // namespace berth::detail
