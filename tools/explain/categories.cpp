#include "tools/explain/categories.hpp"

#include <algorithm>
#include <array>

namespace berth::bench {
namespace {

Phase phase_begun_by(const Frame& frame) {
  const auto is_in = [&](std::string_view folder) { return frame.file.find(folder) != std::string::npos; };
  const std::string& function = frame.function;
  if (frame.is_operator()) {
    const bool is_a_node =
        function.find("Backward") != std::string::npos || function.ends_with("AccumulateGrad");
    return is_a_node ? Phase::backward : Phase::none;
  }
  if (function == "backward" || (is_in("torch/autograd/") && function == "_engine_run_backward"))
    return Phase::backward;
  if (is_in("torch/optim/optimizer.py") && function == "wrapper") return Phase::optimizing;
  if (!is_in("torch/nn/modules/")) return Phase::none;
  if (function == "_call_impl") return Phase::forward;
  return function == "__init__" || function == "_apply" ? Phase::building : Phase::none;
}

bool makes_optimizer_state(const CallStacks& stacks, StackId stack) {
  return std::ranges::any_of(stacks.frames_of(stack),
                             [](const Frame* frame) { return frame->function == "_init_group"; });
}

/// Gradients and an optimizer's state are what their phase leaves behind.
Category inferred_category(Phase phase, bool outlasts_it) {
  if (phase == Phase::building) return Category::parameter;
  if (phase == Phase::forward) return Category::activation;
  if (phase == Phase::none || !outlasts_it) return Category::other;
  return phase == Phase::backward ? Category::gradient : Category::optimizer_state;
}

}  // namespace

std::vector<Phase> phases_of(const Trace& trace) {
  const CallStacks& stacks = trace.stacks;
  std::vector<Phase> phases(stacks.size());
  for (StackId stack = 1; stack < stacks.size(); ++stack) {
    // A backward pass may repeat a part of the forward one, and an optimizer may call both.
    const Phase outer = phases[stacks.caller_of(stack)];
    const Phase own = phase_begun_by(stacks.frame_of(stack));
    phases[stack] = own != Phase::none && outer != Phase::backward ? own : outer;
  }
  // On a GPU autograd has threads of its own, on which a snapshot may find no frame at all.
  if (trace.device && std::ranges::count(phases, Phase::forward) != 0) phases[0] = Phase::backward;
  return phases;
}

std::vector<Category> categories_of(const Trace& trace, std::span<const Lifetime> blocks,
                                    std::span<const Phase> phases) {
  const bool are_stated = !trace.block_categories.empty();
  std::vector<Category> categories = trace.block_categories;
  categories.resize(blocks.size());
  std::size_t end_of_phase = trace.events.size();
  for (std::size_t number = blocks.size(); number-- != 0;) {
    const Lifetime& block = blocks[number];
    const Phase phase = phases[block.stack];
    if (number + 1 < blocks.size() && phases[blocks[number + 1].stack] != phase)
      end_of_phase = blocks[number + 1].born;
    const bool outlasts_it =
        block.died > end_of_phase || (block.died == trace.events.size() && !trace.fatal_event);
    if (!are_stated) categories[number] = inferred_category(phase, outlasts_it);
    // A run may end out of memory in its first step, before anything else could tell.
    if (phase == Phase::optimizing && end_of_phase == trace.events.size() &&
        makes_optimizer_state(trace.stacks, block.stack))
      categories[number] = Category::optimizer_state;
  }
  return categories;
}

std::string_view name_of(Category category) noexcept {
  constexpr std::array<std::string_view, 5> names{"other", "parameters", "gradients", "optimizer state",
                                                  "activations"};
  return names[static_cast<std::size_t>(category)];
}

}  // namespace berth::bench
