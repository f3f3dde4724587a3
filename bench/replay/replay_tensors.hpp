#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include <berth/allocator_interface.hpp>

#include "bench/trace/trace.hpp"
#include "core/internal/tensor_access.hpp"

namespace berth::bench {

/// Plays the notes on tensors that spill in place, through the calls that PyTorch's hooks make.
class ReplayTensors {
 public:
  /// Unless it `is_on`, it does nothing but allocate and free.
  ReplayTensors(AllocatorInterface& allocator, bool is_on);

  /// `block` is the note's, if that has one. Throws `OutOfMemory`.
  void play(const TensorNote& note, void* block);
  /// Call it after each row of notes. Throws `OutOfMemory`.
  void fetch_arguments();

  /// Null unless the latest note has announced a tensor. Throws `OutOfMemory`.
  [[nodiscard]] void* allocate_if_announced(std::size_t bytes);
  /// For any raw block.
  void free(void* block) noexcept { detail::free_tensor(allocator_, block, running()); }

 private:
  [[nodiscard]] detail::Operation* running() noexcept { return operation_ ? &*operation_ : nullptr; }

  AllocatorInterface& allocator_;
  bool is_on_;
  std::optional<TensorNote::Kind> announced_;
  std::optional<detail::Operation> operation_;
  std::vector<detail::TensorUse> arguments_;
};

}  // namespace berth::bench
