#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

// A call site reads "model.py:42 forward > linear": the innermost Python line outside PyTorch, and the
// operator that it called. Either part may be missing.

namespace berth::bench {

struct Frame {
  std::string_view file;
  std::uint64_t line = 0;
  std::string_view function;
};

/// Reads the profiler's "model.py(42): forward". None unless that is Python outside PyTorch.
[[nodiscard]] std::optional<Frame> program_frame_in(std::string_view name) noexcept;

[[nodiscard]] std::string site_name(const std::optional<Frame>& program, std::string_view operation);

/// From a stack of Python and C++ frames, innermost first.
[[nodiscard]] std::string site_name(std::span<const Frame> stack);

/// A frame that, alone in a stack, has this name again.
[[nodiscard]] Frame frame_of(std::string_view site) noexcept;

}  // namespace berth::bench
