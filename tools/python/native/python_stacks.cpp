#include "tools/python/native/python_stacks.hpp"

#include <frameobject.h>

#include <filesystem>
#include <fstream>
#include <vector>

#include "core/internal/text.hpp"
#include "tools/python/native/bindings.hpp"

namespace berth::python {
namespace {

/// Autograd's own threads have no frames, and work for the thread that has last called it.
PythonStack* latest_call_of_backward = nullptr;

int instruction_of(PyFrameObject* frame) noexcept {
#if PY_VERSION_HEX >= 0x030B0000
  return PyFrame_GetLasti(frame);
#else
  return frame->f_lasti;
#endif
}

std::string bytes_of(PyObject* text) {
  if (text == nullptr || PyUnicode_Check(text) == 0) return "";
  const nb::object bytes = nb::steal(PyUnicode_EncodeFSDefault(text));
  return bytes.is_valid() ? PyBytes_AsString(bytes.ptr()) : "";
}

std::string module_of(PyFrameObject* frame) {
  const nb::object globals =
      nb::steal(PyObject_GetAttrString(reinterpret_cast<PyObject*>(frame), "f_globals"));
  return globals.is_valid() ? bytes_of(PyDict_GetItemString(globals.ptr(), "__name__")) : "";
}

/// "sum" for `a[0].sum(axis=1)`. Empty unless the whole expression is a call.
std::string function_called_by(std::string_view expression) {
  std::string outside_brackets;
  int depth = 0;
  for (const char letter : expression) {
    depth += letter == '(' || letter == '[' ? 1 : 0;
    if (depth == 0) outside_brackets += letter;
    depth -= letter == ')' || letter == ']' ? 1 : 0;
  }
  if (!expression.ends_with(')') || outside_brackets.find_first_of("+-*/@%<>=&|^~") != std::string::npos)
    return "";
  return outside_brackets.substr(outside_brackets.find_last_of(". ") + 1);
}

}  // namespace

PythonStack& PythonStack::empty() {
  static auto* const stack = new PythonStack;
  return *stack;
}

PythonStack& PythonStack::of_this_thread() {
  // Python makes an object for each frame that is asked for. A collection would run any object's finalizer.
  const bool collected = PyGC_Disable() != 0;
  const detail::AtExit restore([&] { collected ? PyGC_Enable() : 0; });
  const nb::error_scope pending_exception;
  static auto& frames = *new std::vector<PyFrameObject*>;
  frames.clear();
  for (PyFrameObject* frame = PyThreadState_GetFrame(PyThreadState_Get()); frame != nullptr;
       frame = PyFrame_GetBack(frame)) {
    Py_DECREF(frame);  // The running call holds it.
    frames.push_back(frame);
  }
  PythonStack* stack =
      frames.empty() && latest_call_of_backward != nullptr ? latest_call_of_backward : &empty();
  for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) stack = &stack->with_frame(*frame);
  if (stack->call_of_backward_ != nullptr) latest_call_of_backward = stack->call_of_backward_;
  return *stack;
}

PythonStack& PythonStack::add(std::string_view text) {
  static std::uint32_t count = 0;
  auto* const callee = new PythonStack;
  callee->frame_ = {frame(), ++count, detail::printable(text)};
  callee->call_of_backward_ = call_of_backward_;
  callee->is_in_backward_ = is_in_backward_;
  return *callee;
}

PythonStack& PythonStack::with_frame(PyFrameObject* frame) {
  PyCodeObject* const code = PyFrame_GetCode(frame);
  const int instruction = instruction_of(frame);
  PythonStack*& callee = callees_[{code, instruction}];
  // The first reference is kept, so that no other code can get this address.
  if (callee != nullptr) Py_DECREF(code);
  return callee != nullptr ? *callee : *(callee = &with_new_frame(frame, code, instruction));
}

PythonStack& PythonStack::with_new_frame(PyFrameObject* frame, PyCodeObject* code,
                                         [[maybe_unused]] int instruction) {
  const std::string module = module_of(frame) + ".";
  if (module == "berth._script.") return empty();
  if (module.starts_with("berth.") || module == "runpy." || module.starts_with("importlib._bootstrap"))
    return *this;
  Extent extent{bytes_of(code->co_filename)};
  const std::string function = bytes_of(code->co_name);
  const int line = std::max(PyFrame_GetLineNumber(frame), 0);
  PythonStack& callee = add(extent.file + ":" + std::to_string(line) + " " + function);
  callee.is_compiled_ = module.starts_with("torch._inductor.runtime.compile_tasks.");
  callee.is_in_backward_ |= function == "backward";
  if (module == "torch.autograd." && (function == "backward" || function == "grad"))
    callee.call_of_backward_ = this;
  if (module.starts_with("torch.") || module.starts_with("numpy.") || module.starts_with("cupy."))
    return callee;
#if PY_VERSION_HEX >= 0x030B0000
  PyCode_Addr2Location(code, instruction, &extent.first_line, &extent.first_column, &extent.last_line,
                       &extent.end_column);
  callee.extent_ = std::move(extent);
#endif
  return callee;
}

PythonStack& PythonStack::with_operator(std::string_view name) {
  const auto known = operators_.find(name);
  return *(known != operators_.end() ? known : operators_.emplace(name, &add(name)).first)->second;
}

PythonStack& PythonStack::with_called_function() {
  if (with_called_function_ != nullptr) return *with_called_function_;
  const std::string name = extent_ ? function_called_by(source_of(*extent_)) : "";
  return *(with_called_function_ = name.empty() ? this : &with_operator(name));
}

std::string PythonStack::source_of(const Extent& extent) {
  std::error_code unknown;
  if (!std::filesystem::is_regular_file(extent.file, unknown))
    return "";  // Reading a pipe would take from it.
  std::ifstream file(extent.file);
  std::string source;
  std::string line;
  for (int number = 1; number <= extent.last_line && std::getline(file, line); ++number) {
    if (number == extent.last_line)
      line.resize(std::min(line.size(), static_cast<std::size_t>(extent.end_column)));
    if (number == extent.first_line) line.erase(0, static_cast<std::size_t>(extent.first_column));
    if (number >= extent.first_line) source += line;
  }
  return source;
}

}  // namespace berth::python
