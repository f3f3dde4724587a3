#include "bench/trace/call_site.hpp"

#include "core/internal/text.hpp"

namespace berth::bench {
namespace {

constexpr std::size_t npos = std::string_view::npos;

bool is_python_file(std::string_view file) noexcept { return file.ends_with(".py") || file.starts_with('<'); }

std::string_view text_between(std::string_view text, std::string_view before,
                              std::string_view after) noexcept {
  const std::size_t end = text.starts_with(before) ? text.find(after, before.size()) : npos;
  return end != npos ? text.substr(before.size(), end - before.size()) : std::string_view();
}

/// The operator, or the node of the backward pass, that a C++ frame stands for, if any.
std::string_view operator_in(std::string_view function) noexcept {
  const std::string_view name = text_between(function, "at::_ops::", "::call(");
  return !name.empty() ? name : text_between(function, "torch::autograd::generated::", "::apply(");
}

/// A package's own path, or else the last folder and the file.
std::string_view short_path(std::string_view file) noexcept {
  constexpr std::string_view packages = "-packages/";
  if (const std::size_t at = file.rfind(packages); at != npos) return file.substr(at + packages.size());
  const std::size_t last = file.rfind('/');
  return !file.starts_with('/') || last == 0 ? file : file.substr(file.rfind('/', last - 1) + 1);
}

bool is_program_file(std::string_view file) noexcept {
  return is_python_file(file) && !file.starts_with("torch/") && file.find("/torch/") == npos;
}

/// Reads a file, `opener`, a line, `closer` and a function.
std::optional<Frame> read_program_frame(std::string_view name, char opener,
                                        std::string_view closer) noexcept {
  const std::size_t close = name.find(closer);
  const std::size_t open = name.substr(0, close).rfind(opener);
  if (close == npos || open == npos || !is_program_file(name.substr(0, open))) return std::nullopt;
  const auto line = detail::number_in<std::uint64_t>(name.substr(open + 1, close - open - 1));
  if (!line) return std::nullopt;
  return Frame{name.substr(0, open), *line, name.substr(close + closer.size())};
}

}  // namespace

std::optional<Frame> program_frame_in(std::string_view name) noexcept {
  return read_program_frame(name, '(', "): ");
}

std::string site_name(const std::optional<Frame>& program, std::string_view operation) {
  if (!program) return std::string(operation);
  std::string name(short_path(program->file));
  name.append(":").append(std::to_string(program->line)).append(" ").append(program->function);
  return operation.empty() ? name : name.append(" > ").append(operation);
}

std::string site_name(std::span<const Frame> stack) {
  std::string_view outermost_operator;
  std::string_view innermost_helper;
  const auto operation = [&] { return !outermost_operator.empty() ? outermost_operator : innermost_helper; };
  for (const Frame& frame : stack) {
    if (is_program_file(frame.file)) return site_name(frame, operation());
    if (const std::string_view name = operator_in(frame.function); !name.empty()) outermost_operator = name;
    if (innermost_helper.empty() && is_python_file(frame.file) && !frame.function.starts_with('_'))
      innermost_helper = frame.function;
  }
  if (!operation().empty() || stack.size() != 1) return std::string(operation());
  return stack[0].file.empty() ? std::string(stack[0].function) : site_name(stack[0], "");
}

Frame frame_of(std::string_view site) noexcept {
  return read_program_frame(site, ':', " ").value_or(Frame{{}, 0, site});
}

}  // namespace berth::bench
