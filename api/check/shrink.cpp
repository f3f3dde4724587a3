#include <algorithm>
#include <bit>

#include "api/check/steps.hpp"

namespace berth::detail {
namespace {

/// Counted in steps and not in seconds, so that the result is the same on every machine.
constexpr std::size_t most_work = 600'000;
constexpr std::size_t work_of_an_attempt = 50;

class Shrinker {
 public:
  Shrinker(std::vector<Step> failing, const Attempt& fails) : best_(std::move(failing)), fails_(fails) {}

  std::vector<Step> run() && {
    for (std::vector<Step> before; before != best_;) {
      before = best_;
      drop_blocks();
      drop_runs();
      for (std::size_t index = 0; index < best_.size(); ++index) simplify(index);
    }
    return std::move(best_);
  }

 private:
  bool keep_if_failing(std::vector<Step> steps) {
    if (steps == best_ || work_ > most_work) return false;
    work_ += work_of_an_attempt + steps.size();
    if (!fails_(steps) || steps == best_) return false;  // Taking a step may undo a change to it.
    best_ = std::move(steps);
    return true;
  }

  void drop_blocks() {
    for (std::size_t slot = 0; slot < Step::slots; ++slot) {
      std::vector<Step> steps = best_;
      std::erase_if(steps, [&](const Step& step) { return step.slot == slot; });
      keep_if_failing(std::move(steps));
    }
  }

  void drop_runs() {
    for (std::size_t length = std::bit_floor(best_.size()); length != 0; length /= 2) {
      for (std::size_t start = 0; start < best_.size();) {
        std::vector<Step> steps = best_;
        const auto first = steps.begin() + static_cast<std::ptrdiff_t>(start);
        steps.erase(first, first + static_cast<std::ptrdiff_t>(std::min(length, steps.size() - start)));
        if (!keep_if_failing(std::move(steps))) start += length;
      }
    }
  }

  void simplify(std::size_t index) {
    const auto change = [&](auto edit) {
      if (index >= best_.size()) return false;
      std::vector<Step> steps = best_;
      edit(steps[index]);
      return keep_if_failing(std::move(steps));
    };
    change([](Step& step) { step.stream = 0; });
    change([](Step& step) { step.alignment = 0; });
    change([](Step& step) { step.zeroed = false; });
    // A limit is plainest as it is.
    if (index >= best_.size() || best_[index].call >= Step::Call::rebalance) return;
    change([](Step& step) { step.bytes = 1; });
    while (
        change([](Step& step) { step.bytes = std::bit_floor(std::max<std::size_t>(step.bytes, 2) - 1); })) {
    }
  }

  std::vector<Step> best_;
  const Attempt& fails_;
  std::size_t work_ = 0;
};

}  // namespace

std::vector<Step> shrink(std::vector<Step> failing, const Attempt& fails) {
  return Shrinker(std::move(failing), fails).run();
}

}  // namespace berth::detail
