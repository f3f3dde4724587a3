#pragma once

#include <Python.h>

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "core/internal/recording_access.hpp"

namespace berth::python {

/// One node of the tree of all stacks that this process has noted. None is ever destroyed. The GIL guards
/// them.
class PythonStack {
 public:
  /// The calling thread's, without the frames of Berth and of what started the script. It runs no Python
  /// code.
  [[nodiscard]] static PythonStack& of_this_thread();

  /// Null for the empty stack.
  [[nodiscard]] const detail::StackFrame* frame() const noexcept {
    return frame_.number != 0 ? &frame_ : nullptr;
  }
  [[nodiscard]] PythonStack& with_operator(std::string_view name);
  /// For a runtime that names no operator, the function that the line's source calls stands in for one.
  [[nodiscard]] PythonStack& with_called_function();
  [[nodiscard]] bool is_in_compiled_forward_pass() const noexcept { return is_compiled_ && !is_in_backward_; }

 private:
  /// Where the running instruction is in its file. Lines count from 1, and columns from 0.
  struct Extent {
    std::string file;
    int first_line = 0;
    int first_column = 0;
    int last_line = 0;
    int end_column = 0;
  };

  [[nodiscard]] static PythonStack& empty();
  [[nodiscard]] static std::string source_of(const Extent& extent);
  [[nodiscard]] PythonStack& add(std::string_view text);
  [[nodiscard]] PythonStack& with_frame(PyFrameObject* frame);
  [[nodiscard]] PythonStack& with_new_frame(PyFrameObject* frame, PyCodeObject* code, int instruction);

  detail::StackFrame frame_;
  std::map<std::pair<PyCodeObject*, int>, PythonStack*> callees_;  ///< By code and instruction.
  std::map<std::string, PythonStack*, std::less<>> operators_;
  std::optional<Extent> extent_;  ///< None in a runtime's own code, whose function's name says enough.
  PythonStack* with_called_function_ = nullptr;
  PythonStack* call_of_backward_ = nullptr;  ///< This, or the caller, that has entered autograd's `backward`.
  bool is_compiled_ = false;
  bool is_in_backward_ = false;
};

}  // namespace berth::python
