#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "bench/trace/lifetimes.hpp"

namespace berth::bench {

/// The part of a training step that a stack is in, as far as PyTorch's own frames tell.
enum class Phase : std::uint8_t { none, building, forward, backward, optimizing };

/// By stack.
[[nodiscard]] std::vector<Phase> phases_of(const Trace& trace);

/// For each block. A recording states them. For other files they are inferred from the phases.
[[nodiscard]] std::vector<Category> categories_of(const Trace& trace, std::span<const Lifetime> blocks,
                                                  std::span<const Phase> phases);

[[nodiscard]] std::string_view name_of(Category category) noexcept;

}  // namespace berth::bench
