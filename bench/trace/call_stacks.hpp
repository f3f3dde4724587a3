#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace berth::bench {

/// A line of Python, or with no file an operator.
struct Frame {
  enum class Owner : std::uint8_t {
    runtime,  ///< PyTorch, NumPy, CuPy, or Python itself.
    library,  ///< Any other installed package.
    user,
  };

  std::string file;
  std::uint64_t line = 0;
  std::string function;
  Owner owner = Owner::runtime;

  /// Control characters are escaped.
  [[nodiscard]] static Frame at(std::string_view file, std::uint64_t line, std::string_view function);
  /// Reads "model.py:42 forward". Any other text names an operator.
  [[nodiscard]] static Frame parse(std::string_view text);
  /// Reads the profiler's "model.py(42): forward".
  [[nodiscard]] static std::optional<Frame> parse_profiled(std::string_view text);

  [[nodiscard]] bool is_operator() const noexcept { return file.empty(); }
  /// What `parse` reads.
  [[nodiscard]] std::string text() const;
  /// The same with a short path, for people.
  [[nodiscard]] std::string name() const;
};

[[nodiscard]] bool is_python_file(std::string_view file) noexcept;

/// 0 is the empty stack. A stack's number is above its caller's.
using StackId = std::uint32_t;

/// A tree in which each stack is its innermost frame and the stack that called that.
class CallStacks {
 public:
  /// The same frames get the same id. Past a depth that only recursion reaches, `frame` replaces the
  /// innermost one.
  [[nodiscard]] StackId add(StackId caller, const Frame& frame);
  /// Of operators that call each other it keeps the outermost, which is the one that the program asked for.
  [[nodiscard]] StackId add_unless_nested(StackId caller, const Frame& frame);

  [[nodiscard]] std::size_t size() const noexcept { return calls_.size(); }
  [[nodiscard]] StackId caller_of(StackId stack) const noexcept { return calls_[stack].caller; }
  [[nodiscard]] const Frame& frame_of(StackId stack) const noexcept { return frames_[calls_[stack].frame]; }
  /// The innermost first.
  [[nodiscard]] std::vector<const Frame*> frames_of(StackId stack) const;

  /// Of this owner or a later one. It may be null.
  [[nodiscard]] const Frame* innermost(StackId stack, Frame::Owner least) const noexcept;
  /// The user's innermost frame, or else a library's, or else any. Null for the empty stack.
  [[nodiscard]] const Frame* line_of(StackId stack) const noexcept;
  /// What the innermost line outside the runtimes has called, if that is known.
  [[nodiscard]] std::string_view operation_of(StackId stack) const noexcept;
  /// Such as "model.py:42 forward > linear": the user's innermost line, the innermost one of a library that
  /// it has called, and the operation. Any part may be missing.
  [[nodiscard]] std::string site_of(StackId stack) const;
  /// The names of the user's own frames, then those of libraries, and last the operator. Each part begins
  /// with its innermost frame.
  [[nodiscard]] std::vector<std::string> lines_of(StackId stack) const;

 private:
  struct Call {
    StackId caller = 0;
    std::uint32_t frame = 0;
    std::uint32_t depth = 0;
  };

  std::vector<Frame> frames_{1};
  std::vector<Call> calls_{1};
  std::unordered_map<std::string, std::uint32_t> frame_numbers_;
  std::unordered_map<std::uint64_t, StackId> stacks_;  ///< By caller and frame.
};

}  // namespace berth::bench
