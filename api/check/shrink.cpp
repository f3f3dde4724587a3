#include <algorithm>
#include <bit>

#include "api/check/steps.hpp"

namespace berth::detail {

std::vector<Step> shrink(std::vector<Step> failing, const Attempt& fails) {
  // Counted in steps and not in seconds, so that the result is the same on every machine.
  constexpr std::size_t most_work = 600'000;
  constexpr std::size_t work_of_an_attempt = 50;
  std::size_t work = 0;
  const auto keep_if_failing = [&](auto edit) {
    std::vector<Step> steps = failing;
    edit(steps);
    if (steps == failing || work > most_work) return false;
    work += work_of_an_attempt + steps.size();
    if (!fails(steps) || steps == failing) return false;  // Taking a step may undo a change to it.
    failing = std::move(steps);
    return true;
  };
  const auto drop_runs = [&](std::size_t length) {
    for (std::size_t start = 0; start < failing.size();) {
      const auto drop = [&](std::vector<Step>& steps) {
        const auto first = steps.begin() + static_cast<std::ptrdiff_t>(start);
        steps.erase(first, first + static_cast<std::ptrdiff_t>(std::min(length, steps.size() - start)));
      };
      if (!keep_if_failing(drop)) start += length;
    }
  };
  const auto simplify = [&](std::size_t index) {
    const auto change = [&](auto edit) {
      return index < failing.size() && keep_if_failing([&](std::vector<Step>& steps) { edit(steps[index]); });
    };
    change([](Step& step) { step.stream = 0; });
    change([](Step& step) { step.alignment = 0; });
    change([](Step& step) { step.zeroed = false; });
    change([](Step& step) { step.reserve = 0; });
    // A limit is plainest as it is.
    if (index >= failing.size() || failing[index].call >= Step::Call::rebalance) return;
    change([](Step& step) { step.bytes = 1; });
    while (
        change([](Step& step) { step.bytes = std::bit_floor(std::max<std::size_t>(step.bytes, 2) - 1); })) {
    }
  };

  for (std::vector<Step> before; before != failing;) {
    before = failing;
    for (std::size_t slot = 0; slot < Step::slots; ++slot)
      keep_if_failing(
          [&](auto& steps) { std::erase_if(steps, [&](Step step) { return step.slot == slot; }); });
    for (std::size_t length = std::bit_floor(failing.size()); length != 0; length /= 2) drop_runs(length);
    for (std::size_t index = 0; index < failing.size(); ++index) simplify(index);
  }
  return failing;
}

}  // namespace berth::detail
