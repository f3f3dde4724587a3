#pragma once

#include <string>
#include <unordered_map>

#include "bench/trace/call_stacks.hpp"
#include "bench/trace/pickle.hpp"
#include "bench/trace/snapshot_keys.hpp"

namespace berth::bench {

/// Reads a snapshot's lists of frames. It keeps those of Python, and of C++ only the operators.
class SnapshotStacks {
 public:
  SnapshotStacks(const Pickle& pickle, CallStacks& stacks)
      : pickle_(pickle), stacks_(stacks), is_berths_own_(pickle.find(pickle.root(), warnings_key)) {}

  /// Of an event, a segment or a block.
  [[nodiscard]] StackId of(Pickle::Value holder);
  /// Other devices have copies of CUDA's allocator, and only the frames that were read tell those apart.
  [[nodiscard]] const std::string& device_kind() const noexcept { return device_kind_; }

 private:
  [[nodiscard]] StackId read(Pickle::Value frames);
  [[nodiscard]] std::optional<Frame> read_frame(Pickle::Value frame, bool keeps_any);

  const Pickle& pickle_;
  CallStacks& stacks_;
  bool is_berths_own_;  ///< Then each frame is one to keep.
  std::unordered_map<std::uint64_t, StackId> by_list_;
  std::unordered_map<std::uint64_t, std::optional<Frame>> by_frame_;
  std::string device_kind_ = "cuda";
};

}  // namespace berth::bench
