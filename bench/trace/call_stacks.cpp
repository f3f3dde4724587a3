#include "bench/trace/call_stacks.hpp"

#include <algorithm>
#include <array>

#include "core/internal/text.hpp"

namespace berth::bench {
namespace {

constexpr std::size_t npos = std::string_view::npos;
constexpr std::size_t most_depth = 300;
constexpr std::size_t longest_name = 400;
constexpr std::string_view packages = "-packages/";

/// A package's own path, or else the last folder and the file.
std::string_view short_path(std::string_view file) noexcept {
  if (const std::size_t at = file.rfind(packages); at != npos) return file.substr(at + packages.size());
  const std::size_t last = file.rfind('/');
  return !file.starts_with('/') || last == 0 ? file : file.substr(file.rfind('/', last - 1) + 1);
}

Frame::Owner owner_of(std::string_view file) noexcept {
  constexpr std::array<std::string_view, 7> runtimes{"torch/", "torch_npu/", "numpy/",         "cupy/",
                                                     "berth/", "<frozen ",   "<eval_with_key>"};
  const auto has = [&](std::string_view part) { return file.find(part) != npos; };
  // PyTorch's profiler leaves out the folder of the packages.
  const std::string_view own_path = has(packages) ? short_path(file) : file;
  const bool is_a_runtimes =
      std::ranges::any_of(runtimes, [&](std::string_view one) { return own_path.starts_with(one); });
  if (!is_python_file(file) || is_a_runtimes || has("/torchinductor_")) return Frame::Owner::runtime;
  if (has(packages)) return Frame::Owner::library;
  return has("/lib/python3") || has("/torch/") ? Frame::Owner::runtime : Frame::Owner::user;
}

/// Reads a file, `opener`, a line, `closer` and a function. The file's name may have any of these in it.
std::optional<Frame> parse_python_frame(std::string_view text, char opener, std::string_view closer) {
  for (std::size_t open = text.find(opener); open != npos; open = text.find(opener, open + 1)) {
    std::string_view rest = text.substr(open + 1);
    const auto line = detail::number_in<std::uint64_t>(detail::take_digits(rest));
    if (open != 0 && line && rest.starts_with(closer))
      return Frame::at(text.substr(0, open), *line, rest.substr(closer.size()));
  }
  return std::nullopt;
}

}  // namespace

bool is_python_file(std::string_view file) noexcept {
  // A script need not have an extension, and the debuggers' names for C++ have no whole path.
  const bool is_a_bare_script = file.starts_with('/') && file.find('.', file.rfind('/')) == npos;
  return file.ends_with(".py") || file.starts_with('<') || is_a_bare_script;
}

Frame Frame::at(std::string_view file, std::uint64_t line, std::string_view function) {
  std::string path(file.substr(file.size() - std::min(file.size(), longest_name)));
  if (path.find(":\\") == 1) std::ranges::replace(path, '\\', '/');
  return {detail::printable(path), line, detail::printable(function.substr(0, longest_name)), owner_of(path)};
}

Frame Frame::parse(std::string_view text) {
  std::optional<Frame> frame = parse_python_frame(text, ':', " ");
  return frame ? std::move(*frame) : at("", 0, text);
}

std::optional<Frame> Frame::parse_profiled(std::string_view text) {
  std::optional<Frame> frame = parse_python_frame(text, '(', "): ");
  return frame && is_python_file(frame->file) ? frame : std::nullopt;
}

std::string Frame::text() const {
  return is_operator() ? function : file + ":" + std::to_string(line) + " " + function;
}

std::string Frame::name() const { return text().substr(file.size() - short_path(file).size()); }

StackId CallStacks::add(StackId caller, const Frame& frame) {
  if (calls_[caller].depth == most_depth) caller = caller_of(caller);
  const auto [number, is_new_frame] =
      frame_numbers_.try_emplace(frame.text(), static_cast<std::uint32_t>(frames_.size()));
  if (is_new_frame) frames_.push_back(frame);
  const auto [stack, is_new] =
      stacks_.try_emplace(std::uint64_t{caller} << 32U | number->second, static_cast<StackId>(size()));
  if (is_new) calls_.push_back({caller, number->second, calls_[caller].depth + 1});
  return stack->second;
}

StackId CallStacks::add_unless_nested(StackId caller, const Frame& frame) {
  const bool is_nested = frame.is_operator() && caller != 0 && frame_of(caller).is_operator();
  return is_nested ? caller : add(caller, frame);
}

std::vector<const Frame*> CallStacks::frames_of(StackId stack) const {
  std::vector<const Frame*> frames;
  for (; stack != 0; stack = caller_of(stack)) frames.push_back(&frame_of(stack));
  return frames;
}

std::string_view CallStacks::operation_of(StackId stack) const noexcept {
  std::string_view outermost_operator;
  std::string_view innermost_helper;
  for (; stack != 0 && frame_of(stack).owner == Frame::Owner::runtime; stack = caller_of(stack)) {
    const Frame& frame = frame_of(stack);
    if (frame.is_operator()) outermost_operator = frame.function;
    if (innermost_helper.empty() && !frame.function.starts_with('_')) innermost_helper = frame.function;
  }
  return !outermost_operator.empty() ? outermost_operator : innermost_helper;
}

const Frame* CallStacks::innermost(StackId stack, Frame::Owner least) const noexcept {
  while (stack != 0 && frame_of(stack).owner < least) stack = caller_of(stack);
  return stack != 0 ? &frame_of(stack) : nullptr;
}

const Frame* CallStacks::line_of(StackId stack) const noexcept {
  for (const Frame::Owner owner : {Frame::Owner::user, Frame::Owner::library, Frame::Owner::runtime}) {
    if (const Frame* const frame = innermost(stack, owner)) return frame;
  }
  return nullptr;
}

std::string CallStacks::site_of(StackId stack) const {
  const Frame* const own = innermost(stack, Frame::Owner::user);
  const Frame* const last = innermost(stack, Frame::Owner::library);
  std::vector<std::string> parts;
  if (own != nullptr) parts.push_back(own->name());
  if (last != own) parts.push_back(last->name());
  if (const std::string_view operation = operation_of(stack); !operation.empty())
    parts.emplace_back(operation);
  return detail::join(parts, " > ");
}

std::vector<std::string> CallStacks::lines_of(StackId stack) const {
  const std::vector<const Frame*> frames = frames_of(stack);
  std::vector<std::string> lines;
  for (const Frame::Owner owner : {Frame::Owner::user, Frame::Owner::library}) {
    for (const Frame* const frame : frames) {
      if (frame->owner == owner) lines.push_back(frame->name());
    }
  }
  if (const std::string_view operation = operation_of(stack); !operation.empty())
    lines.emplace_back(operation);
  return lines;
}

}  // namespace berth::bench
