#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <berth/registry.hpp>

#include "bench/trace/trace.hpp"

namespace berth::bench {

/// Throws `Error` with `invalid_argument` if writing to `output` would replace the file `input`.
void require_other_file(const std::string& input, const std::string& output);

/// By moving blocks or remapping pages. What such a policy needs hangs little on the order of the requests.
[[nodiscard]] inline bool fills_its_holes(const PolicyInfo& policy) noexcept {
  return policy.moves_blocks || policy.name == "paged";
}

/// It stands for the arena on a device, and is too slow for a desktop's traces.
[[nodiscard]] inline bool is_for_firmware(const PolicyInfo& policy) noexcept {
  return policy.name == "micro" && policy.plugin.empty();
}

/// The `plugin` of a policy that is written in Python.
inline constexpr std::string_view python_plugin = "<python>";

/// A policy on a backend, from which any number of fresh allocators can be made.
class Setup {
 public:
  /// Throws `Error` if either spec is wrong.
  Setup(const Registry& registry, std::string backend_spec, std::string_view policy_spec);

  [[nodiscard]] const Spec& policy() const noexcept { return policy_; }
  [[nodiscard]] const PolicyInfo& info() const noexcept { return *info_; }
  [[nodiscard]] const BackendTraits& backend() const noexcept { return backend_traits_; }
  [[nodiscard]] const std::string& backend_spec() const noexcept { return backend_spec_; }
  [[nodiscard]] const Registry& registry() const noexcept { return *registry_; }
  /// The spec's, or else the backend's size, if either is set.
  [[nodiscard]] std::optional<std::size_t> limit() const;
  [[nodiscard]] bool has_capacity() const noexcept { return policy_.find("capacity") != nullptr; }
  [[nodiscard]] Setup with_capacity(std::size_t bytes) const;
  /// With this capacity, if there is one. Throws `Error` with `invalid_spec` if the spec has its own too.
  [[nodiscard]] Setup within(std::optional<std::size_t> capacity) const;
  /// Throws `Error` with `invalid_spec` if it records, so that a second run would overwrite the first's file.
  void require_repeatable() const;
  /// The same if it records to a file that the command reads: that at `input`, or its own plan.
  void require_recording_apart_from(const std::string& input) const;
  [[nodiscard]] Setup without_recording() const;
  /// Unless told otherwise, a simulation rounds sizes as a recorded run's backend did, and follows CUDA's
  /// rules for a trace from a GPU.
  [[nodiscard]] Setup suited_to(const Trace& trace) const;
  /// Whether its replays use raw blocks that stay with their streams, as PyTorch's do. A policy that moves
  /// blocks is replayed with Handles unless `raw`, and no runtime's rule for streams covers those.
  [[nodiscard]] bool follows_a_runtime(bool raw) const noexcept {
    return keeps_memory_with_streams_ && (raw || spills_tensors_ || !info_->moves_blocks);
  }
  /// Whether its replays spill what a trace's notes say that PyTorch could, with no Handles of their own.
  [[nodiscard]] bool spills_tensors() const noexcept { return spills_tensors_; }
  /// A real backend has only so much memory, and threads would only fight over a Python policy's GIL.
  [[nodiscard]] bool gains_from_threads() const noexcept {
    return !backend_traits_.holds_bytes && info_->plugin != python_plugin;
  }
  /// PyTorch's own allocator has no pools that sleep and no reserves, so its models get none.
  [[nodiscard]] bool ignores_pools() const noexcept;
  /// Its replays must also serve the request that the recorded run ended with.
  [[nodiscard]] Setup with_fatal_request() const;
  [[nodiscard]] bool serves_fatal_request() const noexcept { return serves_fatal_request_; }
  [[nodiscard]] std::size_t peak_of(const Trace& trace) const noexcept {
    return serves_fatal_request_ ? trace.needed_bytes : trace.peak_live_bytes + trace.set_aside_bytes;
  }

  /// Each has a backend of its own. Throws `OutOfMemory` if the policy cannot have its memory up front.
  [[nodiscard]] std::shared_ptr<AllocatorInterface> make_allocator() const;

 private:
  const Registry* registry_;
  std::string backend_spec_;
  std::string suited_backend_spec_;  ///< With the rules that `suited_to` has chosen.
  BackendTraits backend_traits_;
  Spec policy_;
  const PolicyInfo* info_;
  bool keeps_memory_with_streams_ = false;
  bool serves_fatal_request_ = false;
  bool spills_tensors_ = false;
};

/// One for each of these specs, or with none for each policy that works on the backend and is not for
/// firmware. Throws `Error`, also for a spec that records.
[[nodiscard]] std::vector<Setup> setups_for(const Registry& registry, const std::string& backend,
                                            std::vector<std::string> policies,
                                            std::optional<std::size_t> capacity);

}  // namespace berth::bench
