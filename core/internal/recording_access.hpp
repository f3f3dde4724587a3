#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include <berth/allocator_interface.hpp>

// What a runtime can tell a recording beyond its calls. All of it is thread-safe, and does nothing unless
// the allocator records.

namespace berth::detail {

/// The innermost frame of a stack. It never changes, and lasts as long as the process.
struct StackFrame {
  const StackFrame* caller = nullptr;
  std::uint32_t number = 0;  ///< The process counts them from 1.
  std::string text;          ///< "train.py:12 main", or an operator's name.
};

/// The stack of the blocks that this thread allocates. It may be null.
[[nodiscard]] const StackFrame*& stack_of_this_thread() noexcept;

/// What a block is to a model. It holds for the block's whole life, however late it is found out.
enum class Category : std::uint8_t { other, parameter, gradient, optimizer_state, activation };
/// Their words in the `op` column of a recording.
inline constexpr std::array<std::string_view, 5> category_words{"other", "parameter", "gradient",
                                                                "optimizer_state", "activation"};

/// It takes no lock.
[[nodiscard]] bool is_recording(const AllocatorInterface& allocator) noexcept;

// These two pass over an address at which no block starts.
[[nodiscard]] Category category_of(const AllocatorInterface& allocator, const void* block) noexcept;
void set_category(const AllocatorInterface& allocator, const void* block, Category category) noexcept;

/// Unlike `mark_step` it tells no policy, so the run places its blocks as it would with no recording.
void record_end_of_step(const AllocatorInterface& allocator) noexcept;

/// The file that is being written, or nothing.
[[nodiscard]] std::string recording_path(const AllocatorInterface& allocator);
/// As the option `record`, for an allocator that has no recording now. Readers show `warning`. Throws `Error`
/// with `file_failure`.
void start_recording(const AllocatorInterface& allocator, const std::string& pattern,
                     std::string_view warning);
void stop_recording(const AllocatorInterface& allocator) noexcept;

}  // namespace berth::detail
