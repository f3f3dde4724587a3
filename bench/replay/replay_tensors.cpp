#include "bench/replay/replay_tensors.hpp"

#include <utility>

namespace berth::bench {

ReplayTensors::ReplayTensors(AllocatorInterface& allocator, bool is_on)
    : allocator_(allocator), is_on_(is_on && detail::start_spilling_in_place(allocator, {}).empty()) {}

void ReplayTensors::play(const TensorNote& note, void* block) {
  using Kind = TensorNote::Kind;
  if (!is_on_) return;
  if (note.kind == Kind::tensor || note.kind == Kind::file_tensor) {
    announced_ = note.kind;
  } else if (note.kind == Kind::done) {
    fetch_arguments();
    if (const auto ended = std::exchange(operation_, std::nullopt)) detail::end_operation(allocator_, *ended);
  } else if (block != nullptr) {
    arguments_.push_back(
        {block, static_cast<std::byte*>(block) + note.offset, note.bytes, note.kind == Kind::write});
  }
}

void ReplayTensors::fetch_arguments() {
  if (arguments_.empty()) return;
  if (!operation_) operation_.emplace().name = "of the trace";
  detail::use_tensors(allocator_, *operation_, std::exchange(arguments_, {}));
}

void* ReplayTensors::allocate_if_announced(std::size_t bytes) {
  const std::optional<TensorNote::Kind> kind = std::exchange(announced_, std::nullopt);
  if (!kind) return nullptr;
  // A backend with real bytes would need the real file.
  const bool maps = kind == TensorNote::Kind::file_tensor && !allocator_.backend()->traits().holds_bytes;
  void* const mapped = maps ? detail::map_tensor_file(allocator_, {}, bytes) : nullptr;
  return mapped != nullptr ? mapped : detail::allocate_tensor(allocator_, bytes, running());
}

}  // namespace berth::bench
