#include "bench/trace/snapshot_stacks.hpp"

#include <array>

namespace berth::bench {
namespace {

using Value = Pickle::Value;

/// A part of a frame's file or function, and the kind of device that it gives away.
constexpr std::array<std::pair<std::string_view, std::string_view>, 6> signs_of_devices{
    {{"torch_npu/", "npu"},
     {"c10_npu::", "npu"},
     {"c10::hip::", "hip"},
     {"HIPCachingAllocator", "hip"},
     {"c10::xpu::", "xpu"},
     {"torch/xpu/", "xpu"}}};

std::string_view text_between(std::string_view text, std::string_view before,
                              std::string_view after) noexcept {
  const std::size_t end = text.starts_with(before) ? text.find(after, before.size()) : std::string_view::npos;
  return end != std::string_view::npos ? text.substr(before.size(), end - before.size()) : std::string_view();
}

/// The operator, or the node of the backward pass, that a frame stands for, if any.
std::string_view operator_in(std::string_view function) noexcept {
  for (const auto& [before, after] :
       {std::pair("at::_ops::", "::call("), {"torch::autograd::generated::", "::apply("}}) {
    if (const std::string_view name = text_between(function, before, after); !name.empty()) return name;
  }
  return {};
}

}  // namespace

StackId SnapshotStacks::of(Value holder) {
  // Up to PyTorch 2.0, a block had a list of those that had been there, with the latest first.
  const std::span<const Value> history = pickle_.items(pickle_.field(holder, "history"));
  const Value frames = pickle_.field(history.empty() ? holder : history.front(), "frames");
  if (frames.kind != Value::Kind::sequence) return 0;
  const auto [entry, is_new] = by_list_.try_emplace(frames.payload);
  if (is_new) entry->second = read(frames);
  return entry->second;
}

std::optional<Frame> SnapshotStacks::read_frame(Value frame, bool keeps_any) {
  const std::string_view file = pickle_.text(pickle_.field(frame, "filename"));
  const std::string_view function = pickle_.text(pickle_.field(frame, "name"));
  for (const auto& [sign, kind] : signs_of_devices) {
    if (file.find(sign) != std::string_view::npos || function.starts_with(sign)) device_kind_ = kind;
  }
  if (const std::string_view name = operator_in(function); !name.empty()) return Frame::at("", 0, name);
  if (!is_python_file(file) && !keeps_any) return std::nullopt;
  const Value line = pickle_.field(frame, "line");
  return Frame::at(file, line.kind == Value::Kind::integer ? line.payload : 0, function);
}

StackId SnapshotStacks::read(Value frames) {
  const std::span<const Value> list = pickle_.items(frames);
  StackId stack = 0;
  for (auto value = list.rbegin(); value != list.rend(); ++value) {
    if (value->kind != Value::Kind::dict) continue;
    const auto [entry, is_new] = by_frame_.try_emplace(value->payload);
    std::optional<Frame>& frame = entry->second;
    if (is_new) frame = read_frame(*value, list.size() == 1 || is_berths_own_);
    if (frame) stack = stacks_.add_unless_nested(stack, *frame);
  }
  return stack;
}

}  // namespace berth::bench
