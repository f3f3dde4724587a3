#include "tools/explain/leaks.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <optional>

#include <berth/size.hpp>

namespace berth::bench {
namespace {

/// Sound programs keep a number or two from each step, for their logs.
constexpr std::size_t least_bytes_per_step = 1_KiB;
constexpr std::size_t least_rises = 4;
/// A loop after the main one, such as an evaluation, may gather its results up to this share of the peak.
constexpr std::size_t harmless_share_of_peak = 20;

using Levels = std::vector<std::size_t>;

/// Where the levels begin to grow for good. None if they level off, or only go up and down.
std::optional<std::size_t> start_of_growth(const Levels& levels) {
  // What comes and goes, as with shapes that vary, never lifts the lowest of the levels to come.
  Levels floor = levels;
  for (std::size_t step = floor.size() - 1; step-- != 0;)
    floor[step] = std::min(floor[step], floor[step + 1]);
  std::vector<std::size_t> rises;
  std::size_t longest_pause = 0;
  for (std::size_t step = 1; step < floor.size(); ++step) {
    if (floor[step] == floor[step - 1]) continue;
    if (!rises.empty()) longest_pause = std::max(longest_pause, step - rises.back() - 1);
    rises.push_back(step);
  }
  const std::size_t last = floor.size() - 1;
  const bool rises_at_each_step = rises.size() == last && last + 1 >= least_rises;
  if ((rises.size() < least_rises && !rises_at_each_step) || last - rises.back() > longest_pause + last / 20)
    return std::nullopt;

  const std::size_t start = rises.front() - std::min(rises.front(), longest_pause + 1);
  const std::size_t gain = floor[last] - floor[start];
  // A list that each epoch fills and empties falls as far as it rises.
  std::size_t deepest_fall = 0;
  for (std::size_t step = 0; step < last; ++step)
    deepest_fall = std::max(deepest_fall, levels[step] - floor[step]);
  // A cache with few keys finds ever fewer new ones.
  const std::size_t half = (last - start) / 2;
  const bool slows_down = 10 * (floor[last] - floor[last - half]) < 6 * (floor[start + half] - floor[start]);
  return gain <= 2 * deepest_fall || slows_down || 4 * (last - start) < last ? std::nullopt
                                                                             : std::optional(start);
}

bool joins_arrays(std::string_view operation) {
  constexpr std::array<std::string_view, 9> names{"cat",    "concat", "concatenate", "append", "vstack",
                                                  "hstack", "dstack", "resize",      "resize_"};
  return std::ranges::count(names, operation) != 0;
}

class LeakFinder {
 public:
  LeakFinder(const Trace& trace, std::span<const Lifetime> blocks, std::span<const Category> categories,
             std::span<const Phase> phases)
      : trace_(trace), blocks_(blocks), categories_(categories), phases_(phases) {
    std::vector<std::vector<std::size_t>*> lists(trace.stacks.size());
    for (std::size_t number = 0; number < blocks.size(); ++number) {
      // Some optimizers have a long history, and some models grow.
      if (categories[number] == Category::parameter || categories[number] == Category::optimizer_state)
        continue;
      std::vector<std::size_t>*& list = lists[blocks[number].stack];
      if (list == nullptr) list = &lines_[trace.stacks.line_of(blocks[number].stack)];
      list->push_back(number);
    }
  }

  void add_leaks_in(const Loop& loop, std::span<const Loop> loops, std::vector<Leak>& leaks) {
    if (loop.boundaries.size() < least_rises) return;
    for (auto& [line, numbers] : lines_) {
      std::optional<Leak> leak = pile_among(numbers, loop);
      if (!leak) leak = growing_block_among(numbers, loop);
      if (!leak || leak->bytes_per_step < least_bytes_per_step) continue;
      if (!loop.is_stated && has_a_purpose(*leak, numbers, loop, &loop != &loops.back())) continue;
      if (&loop != &loops.front() && leak->bytes < trace_.peak_live_bytes / harmless_share_of_peak) continue;
      leaks.push_back(*leak);
      numbers.clear();
    }
  }

 private:
  using Numbers = std::span<const std::size_t>;

  [[nodiscard]] bool is_kept(std::size_t number, const Loop& loop) const {
    return blocks_[number].born >= loop.boundaries.front() &&
           blocks_[number].is_live_before(loop.boundaries.back());
  }

  [[nodiscard]] Levels levels_of(Numbers numbers, const Loop& loop, bool in_bytes) const {
    const auto step_after = [&](std::size_t event) {
      return static_cast<std::size_t>(std::ranges::upper_bound(loop.boundaries, event) -
                                      loop.boundaries.begin());
    };
    Levels changes(loop.boundaries.size() + 1);
    for (const std::size_t number : numbers) {
      const Lifetime& block = blocks_[number];
      changes[step_after(block.born)] += in_bytes ? block.bytes : 1;
      changes[step_after(block.deferred)] -= in_bytes ? block.bytes : 1;
    }
    changes.pop_back();
    std::partial_sum(changes.begin(), changes.end(), changes.begin());
    return changes;
  }

  [[nodiscard]] std::optional<Leak> leak_from(std::size_t start, Numbers numbers, const Loop& loop) const {
    const Levels bytes = levels_of(numbers, loop, true);
    const Levels counts = levels_of(numbers, loop, false);
    if (bytes.back() <= bytes[start]) return std::nullopt;
    std::map<std::pair<StackId, Category>, std::size_t> kept;
    for (const std::size_t number : numbers) {
      if (is_kept(number, loop)) kept[{blocks_[number].stack, categories_[number]}] += blocks_[number].bytes;
    }
    if (kept.empty()) return std::nullopt;
    const auto [stack, category] =
        std::ranges::max_element(kept, {}, [](const auto& one) { return one.second; })->first;
    const std::size_t gain = bytes.back() - bytes[start];
    return Leak{stack,      category, gain / (bytes.size() - 1 - start),
                loop.steps, gain,     counts.back() - std::min(counts.back(), counts[start])};
  }

  [[nodiscard]] std::optional<Leak> pile_among(Numbers numbers, const Loop& loop) const {
    const auto kept =
        std::ranges::count_if(numbers, [&](std::size_t number) { return is_kept(number, loop); });
    if (static_cast<std::size_t>(kept) + 1 < least_rises) return std::nullopt;
    // Ever more blocks that each step makes anew, as when layers are unfrozen, are no pile.
    const auto is_old = [&](std::size_t number) {
      return is_kept(number, loop) && blocks_[number].born < loop.boundaries[loop.boundaries.size() - 2];
    };
    if (std::ranges::none_of(numbers, is_old)) return std::nullopt;
    const std::optional<std::size_t> start = start_of_growth(levels_of(numbers, loop, false));
    return start ? leak_from(*start, numbers, loop) : std::nullopt;
  }

  /// As in `history = cat([history, new])`. The keys and values of a language model grow in the same way, but
  /// they are many, or a library's, or are read for more than their next copy.
  [[nodiscard]] std::optional<Leak> growing_block_among(Numbers numbers, const Loop& loop) const {
    std::vector<std::size_t> joined;
    for (const std::size_t number : numbers) {
      if (joins_arrays(trace_.stacks.operation_of(blocks_[number].stack))) joined.push_back(number);
    }
    if (joined.size() < least_rises) return std::nullopt;
    const std::optional<std::size_t> start = start_of_growth(levels_of(joined, loop, true));
    std::optional<Leak> leak = start ? leak_from(*start, joined, loop) : std::nullopt;
    if (!leak || !is_called_by_the_user(leak->stack)) return std::nullopt;
    const std::size_t moment = loop.boundaries[loop.boundaries.size() - 2];
    std::erase_if(joined, [&](std::size_t number) { return !blocks_[number].is_live_before(moment); });
    std::size_t most_reads = 0;
    for (const std::size_t number : joined) most_reads = std::max(most_reads, reads_of(blocks_[number]));
    return most_reads == 1 || (most_reads == 0 && joined.size() == 1) ? leak : std::nullopt;
  }

  [[nodiscard]] bool is_called_by_the_user(StackId stack) const {
    const Frame* const caller = trace_.stacks.innermost(stack, Frame::Owner::library);
    return caller != nullptr && caller->owner == Frame::Owner::user;
  }

  [[nodiscard]] std::size_t reads_of(const Lifetime& block) const {
    const auto after = [&](std::size_t event) {
      return std::ranges::upper_bound(trace_.notes, event, {}, &TensorNote::event);
    };
    return static_cast<std::size_t>(
        std::count_if(after(block.born), after(block.died), [&](const TensorNote& note) {
          return note.kind == TensorNote::Kind::read && note.slot == trace_.events[block.born].slot;
        }));
  }

  /// Without stated steps, a loop may well be there to gather its blocks.
  [[nodiscard]] bool has_a_purpose(const Leak& leak, Numbers numbers, const Loop& loop,
                                   bool has_a_successor) const {
    return is_put_to_use(leak, loop) || copies_a_model(leak, numbers, loop) ||
           (has_a_successor && leak.category != Category::activation && does_nothing_else(numbers, loop)) ||
           was_as_large_before(leak, numbers, loop) || awaits_a_backward_pass(leak, numbers, loop);
  }

  /// As a loop that loads data.
  [[nodiscard]] bool does_nothing_else(Numbers numbers, const Loop& loop) const {
    const auto is_inside = [&](const Lifetime& block) {
      return block.born >= loop.boundaries.front() && block.born < loop.boundaries.back();
    };
    return std::ranges::count_if(numbers, [&](std::size_t number) { return is_inside(blocks_[number]); }) ==
           std::ranges::count_if(blocks_, is_inside);
  }

  /// The loop has run before, and what it gathered then has gone.
  [[nodiscard]] bool was_as_large_before(const Leak& leak, Numbers numbers, const Loop& loop) const {
    std::map<std::size_t, std::size_t> changes;
    for (const std::size_t number : numbers) {
      const Lifetime& block = blocks_[number];
      if (block.born >= loop.boundaries.front() || block.died >= loop.boundaries.back()) continue;
      changes[block.born] += block.bytes;
      changes[block.died] -= block.bytes;
    }
    std::size_t level = 0;
    return std::ranges::any_of(changes, [&](const auto& change) {
      level += change.second;
      return level >= leak.bytes + leak.bytes_per_step;
    });
  }

  /// The steps of a recurrent model are all one forward pass, and the one backward pass frees them.
  [[nodiscard]] bool awaits_a_backward_pass(const Leak& leak, Numbers numbers, const Loop& loop) const {
    const auto is_backward = [&](const Lifetime& block) { return phases_[block.stack] == Phase::backward; };
    const auto from = [&](std::size_t event) {
      return std::ranges::lower_bound(blocks_, event, {}, &Lifetime::born);
    };
    const auto pass = std::find_if(from(loop.boundaries.front()), blocks_.end(), is_backward);
    if (pass == blocks_.end() || pass->born < loop.boundaries.back()) return false;
    const std::size_t end = std::prev(std::find_if_not(pass, blocks_.end(), is_backward))->born;
    std::size_t freed = 0;
    for (const std::size_t number : numbers) {
      const Lifetime& block = blocks_[number];
      if (is_kept(number, loop) && block.died > pass->born && block.died < end) freed += block.bytes;
    }
    return 2 * freed >= leak.bytes;
  }

  /// A loop may gather what the program goes on to work with: it is joined into one block, or is data that
  /// was loaded.
  [[nodiscard]] bool is_put_to_use(const Leak& leak, const Loop& loop) const {
    std::size_t largest = 0;
    std::size_t total = 0;
    for (auto block = blocks_.rbegin(); block != blocks_.rend() && block->born >= loop.end; ++block) {
      largest = std::max(largest, block->bytes);
      total += block->bytes;
    }
    return 2 * (leak.category == Category::activation ? largest : total) >= leak.bytes;
  }

  /// A loop over a model's tensors keeps a block of the size of each.
  [[nodiscard]] bool copies_a_model(const Leak& leak, Numbers numbers, const Loop& loop) const {
    std::map<std::size_t, std::size_t> unmatched;
    for (const std::size_t number : numbers) {
      if (is_kept(number, loop)) ++unmatched[blocks_[number].bytes];
    }
    if (leak.category == Category::activation || unmatched.size() < 2) return false;
    for (const Lifetime& block : blocks_) {
      const auto same =
          block.is_live_before(loop.boundaries.front()) ? unmatched.find(block.bytes) : unmatched.end();
      if (same != unmatched.end() && --same->second == 0) unmatched.erase(same);
    }
    return unmatched.empty();
  }

  const Trace& trace_;
  std::span<const Lifetime> blocks_;
  std::span<const Category> categories_;
  std::span<const Phase> phases_;
  std::map<const Frame*, std::vector<std::size_t>> lines_;
};

}  // namespace

std::vector<Leak> leaks_of(const Trace& trace, std::span<const Lifetime> blocks,
                           std::span<const Category> categories, std::span<const Phase> phases,
                           std::span<const Loop> loops) {
  std::vector<Leak> leaks;
  LeakFinder finder(trace, blocks, categories, phases);
  for (const Loop& loop : loops) finder.add_leaks_in(loop, loops, leaks);
  std::ranges::stable_sort(leaks, std::greater(), &Leak::bytes);
  return leaks;
}

}  // namespace berth::bench
