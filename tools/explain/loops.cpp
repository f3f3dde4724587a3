#include "tools/explain/loops.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <tuple>

#include <berth/size.hpp>

// A loop shows in the stacks as one frame that comes to the same line again and again. The search begins at
// the outermost frame, and goes inwards along the line that allocates most often.

namespace berth::bench {
namespace {

constexpr std::size_t least_steps = 3;
/// With fewer, a loop is likely to be that of the epochs, and the steps are further in.
constexpr std::size_t enough_steps = 5;
constexpr std::size_t most_tries = 8;

/// The least `period` with which the items repeat.
std::size_t period_of(std::span<const std::size_t> items) {
  std::vector<std::size_t> borders(items.size());
  for (std::size_t index = 1; index < items.size(); ++index) {
    std::size_t border = borders[index - 1];
    while (border != 0 && items[index] != items[border]) border = borders[border - 1];
    borders[index] = border + (items[index] == items[border] ? 1 : 0);
  }
  return items.size() - borders.back();
}

class LoopFinder {
 public:
  LoopFinder(const Trace& trace, std::span<const Lifetime> blocks, std::span<const Category> categories,
             std::span<const Phase> phases)
      : stacks_(trace.stacks),
        blocks_(blocks),
        categories_(categories),
        phases_(phases),
        earlier_blocks_(trace.earlier_blocks) {}

  /// The loop that allocates most often from an event on.
  [[nodiscard]] std::optional<Loop> find_from(std::size_t event) {
    members_.clear();
    for (std::size_t number = earlier_blocks_; number < blocks_.size(); ++number) {
      // The backward pass may run on other threads, at times of their own.
      const Lifetime& block = blocks_[number];
      const Phase phase = phases_[block.stack];
      const bool is_for_the_model = phase == Phase::building || categories_[number] == Category::parameter;
      if (block.born >= event && has_a_line(block.stack) && phase != Phase::backward && !is_for_the_model)
        members_.push_back(number);
    }
    end_of_busiest_call_ = unlimited;
    std::optional<Loop> short_loop;
    for (StackId frame = 0; members_.size() >= least_steps;) {
      const std::map<StackId, Line> lines = lines_in(frame);
      const StackId busiest =
          std::ranges::max_element(lines, {}, [](const auto& one) { return one.second.blocks; })->first;
      std::optional<Loop> loop = loop_among(lines, frame, busiest);
      if (loop && loop->steps >= enough_steps) return loop;
      if (!short_loop) short_loop = std::move(loop);
      // A model's layers and an optimizer's parameters make loops too.
      const bool goes_too_far = phases_[busiest] == Phase::optimizing ||
                                (short_loop && phases_[busiest] == Phase::forward) ||
                                stacks_.frame_of(busiest).function == "__init__";
      std::erase_if(members_, [&](std::size_t number) { return line_at(number) != busiest; });
      if (lines.size() > 1 && end_of_busiest_call_ == unlimited)
        end_of_busiest_call_ = blocks_[members_.back()].born + 1;
      if (busiest == frame || goes_too_far) break;
      frame = busiest;
    }
    return short_loop;
  }

  /// Where to look again if the latest search has found none.
  [[nodiscard]] std::size_t end_of_busiest_call() const noexcept { return end_of_busiest_call_; }

  [[nodiscard]] bool builds_a_model(const Loop& loop) const {
    const auto is_new_parameter = [&](const Lifetime& block) {
      return category_of(block) == Category::parameter && block.born >= loop.boundaries.front() &&
             block.is_live_before(loop.end);
    };
    return 2 * static_cast<std::size_t>(std::ranges::count_if(blocks_, is_new_parameter)) >= loop.steps;
  }

 private:
  /// What a frame does on one of its lines. Positions index `members_`.
  struct Line {
    std::vector<std::size_t> arrivals;
    std::size_t last = 0;
    std::size_t blocks = 0;
    bool calls_a_model = false;
  };

  [[nodiscard]] bool has_a_line(StackId stack) const {
    return stack != 0 && (stacks_.caller_of(stack) != 0 || !stacks_.frame_of(stack).is_operator());
  }
  [[nodiscard]] StackId line_at(std::size_t number) const { return lines_by_stack_[blocks_[number].stack]; }
  [[nodiscard]] Category category_of(const Lifetime& block) const {
    return categories_[static_cast<std::size_t>(&block - blocks_.data())];
  }

  /// A line is a stack that `frame` has called, or `frame` itself.
  [[nodiscard]] std::map<StackId, Line> lines_in(StackId frame) {
    lines_by_stack_.assign(stacks_.size(), frame);
    for (StackId stack = frame + 1; stack < stacks_.size(); ++stack)
      lines_by_stack_[stack] =
          stacks_.caller_of(stack) == frame ? stack : lines_by_stack_[stacks_.caller_of(stack)];
    std::map<StackId, Line> lines;
    for (std::size_t position = 0; position < members_.size(); ++position) {
      Line& line = lines[line_at(members_[position])];
      if (line.blocks++ == 0 || line.last + 1 != position) line.arrivals.push_back(position);
      line.last = position;
      line.calls_a_model |= phases_[blocks_[members_[position]].stack] == Phase::forward;
    }
    if (lines.size() == 1 && lines.begin()->first == frame) {
      std::vector<std::size_t>& arrivals = lines.begin()->second.arrivals;
      arrivals.resize(members_.size());
      std::iota(arrivals.begin(), arrivals.end(), 0);
    }
    return lines;
  }

  [[nodiscard]] std::optional<Loop> loop_among(const std::map<StackId, Line>& lines, StackId frame,
                                               StackId busiest) const {
    const Line* anchor = nullptr;
    // A step is one call of the model, though a loop over its parameters comes round more often.
    const auto rank = [](const Line& line) {
      return std::tuple(line.calls_a_model && line.arrivals.size() >= enough_steps, line.arrivals.size(),
                        ~line.arrivals.front());
    };
    for (const auto& [stack, line] : lines) {
      // The outermost frames of several threads take turns without any loop.
      const bool is_another_threads =
          frame == 0 && stacks_.frame_of(stack).file != stacks_.frame_of(busiest).file;
      if (!is_another_threads && (anchor == nullptr || rank(line) > rank(*anchor))) anchor = &line;
    }
    if (anchor == nullptr || anchor->arrivals.size() < least_steps) return std::nullopt;
    std::size_t last = 0;
    for (const auto& [stack, line] : lines) {
      if (2 * line.arrivals.size() >= anchor->arrivals.size()) last = std::max(last, line.last);
    }
    // One call beside it may hold a larger loop.
    const Line& rival = lines.at(busiest);
    if (rival.arrivals.size() == 1 && rival.blocks > last - anchor->arrivals.front() + 1) return std::nullopt;

    const bool is_in_a_model = frame != 0 && phases_[frame] == Phase::forward;
    const bool is_one_line =
        frame != 0 && std::ranges::none_of(lines, [&](const auto& one) {
          return one.first != frame && stacks_.frame_of(one.first).owner == Frame::Owner::user;
        });
    const std::size_t stride =
        is_in_a_model || is_one_line ? arrivals_in_a_step(anchor->arrivals, is_in_a_model) : 1;
    Loop loop{anchor->arrivals.size() / stride, {}, blocks_[members_[last]].born + 1};
    for (std::size_t arrival = stride; arrival < anchor->arrivals.size(); arrival += stride)
      loop.boundaries.push_back(blocks_[members_[anchor->arrivals[arrival]]].born);
    if (is_in_a_model && is_one_pass(loop, last - anchor->arrivals.front() + 1)) return std::nullopt;
    return loop;
  }

  /// If a loop has one line, that line's calls all look like steps. So do a model's layers, where only their
  /// sizes tell.
  [[nodiscard]] std::size_t arrivals_in_a_step(std::span<const std::size_t> arrivals, bool by_size) const {
    std::vector<std::size_t> hashes(arrivals.size() - 1);
    for (std::size_t step = 0; step < hashes.size(); ++step) {
      for (std::size_t position = arrivals[step]; position < arrivals[step + 1]; ++position) {
        const Lifetime& block = blocks_[members_[position]];
        hashes[step] = (hashes[step] * 1'000'003 + (by_size ? block.bytes : 0)) * 1'000'003 + block.stack;
      }
    }
    const std::size_t period = period_of(std::span(hashes).subspan(1));  // The first may be a part of one.
    return period * least_steps <= arrivals.size() ? period : 1;
  }

  /// A whole pass uses all the weights, and allocates at least about half as many blocks. A layer does not.
  [[nodiscard]] bool is_one_pass(const Loop& loop, std::size_t allocations) const {
    std::size_t live = 0;
    std::size_t parameters = 0;
    for (const Lifetime& block : blocks_) {
      if (!block.is_live_before(loop.boundaries.front())) continue;
      ++live;
      parameters += category_of(block) == Category::parameter ? 1U : 0U;
    }
    const std::size_t weights = parameters != 0 ? parameters : live;
    return loop.steps <= weights && 2 * allocations < weights * loop.steps;
  }

  const CallStacks& stacks_;
  std::span<const Lifetime> blocks_;
  std::span<const Category> categories_;
  std::span<const Phase> phases_;
  std::size_t earlier_blocks_;
  std::vector<std::size_t> members_;  ///< The blocks under the frame in hand.
  std::vector<StackId> lines_by_stack_;
  std::size_t end_of_busiest_call_ = unlimited;
};

std::vector<std::size_t> stated_steps(const Trace& trace) {
  std::vector<std::size_t> ends;
  for (std::size_t event = 0; event < trace.events.size(); ++event) {
    if (trace.events[event].op == Event::Op::mark) ends.push_back(event);
  }
  return ends.empty() ? trace.optimizer_steps : ends;
}

}  // namespace

std::vector<Loop> loops_of(const Trace& trace, std::span<const Lifetime> blocks,
                           std::span<const Category> categories, std::span<const Phase> phases) {
  std::vector<Loop> loops;
  if (const std::vector<std::size_t> ends = stated_steps(trace); !ends.empty())
    loops.push_back({ends.size(), ends, ends.back(), true});
  LoopFinder finder(trace, blocks, categories, phases);
  std::size_t from = loops.empty() ? 0 : loops.front().end;
  for (std::size_t tries = 0; tries < most_tries && from < trace.events.size(); ++tries) {
    std::optional<Loop> loop = finder.find_from(from);
    from = loop ? loop->end : finder.end_of_busiest_call();
    if (!loop) continue;
    if (!finder.builds_a_model(*loop)) loops.push_back(std::move(*loop));
  }
  return loops;
}

}  // namespace berth::bench
