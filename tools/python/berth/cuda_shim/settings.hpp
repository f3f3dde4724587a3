#pragma once

#include <c10/core/AllocatorConfig.h>

#include <iostream>
#include <mutex>
#include <set>

#include "sides.hpp"

// Tells the user of each option in PYTORCH_CUDA_ALLOC_CONF that does not hold for Berth's memory.

namespace berth::cuda_shim {

/// Null for an option that holds.
[[nodiscard]] inline const char* why_without_effect(std::string_view option) {
  // Page-locked memory stays with PyTorch's own allocator for the host.
  if (option.starts_with("pinned_") || option == "per_process_memory_fraction") return nullptr;
  if (option == "backend") return "the policy takes its place";
  if (option.starts_with("expandable_segments"))
    return "the policy 'paged' does that work, and 'caching' does not";
  if (option.starts_with("release_lock_on_")) return "a free never waits for the driver";
  if (option == "garbage_collection_threshold") return "idle memory goes back when a request needs it";
  if (option == "graph_capture_record_stream_reuse")
    return "a block that two streams of a graph use is reused only after the capture";
  if (option == "throw_on_cudamalloc_oom")
    return "a request beyond the memory fraction never reaches the driver";
  return "the policy decides how blocks are rounded, split and kept";
}

inline void tell_once(const std::string& option, const char* reason) {
  static std::mutex mutex;
  static auto* const told = new std::set<std::string>;
  const std::lock_guard guard(mutex);
  if (told->insert(option).second)
    std::cerr << "berth: PyTorch's option " + option + " has no effect under Berth: " + reason + "\n";
}

/// PyTorch has checked their form already.
inline void tell_of_settings(const std::string& settings) {
  const c10::CachingAllocator::ConfigTokenizer tokens(settings);
  int depth = 0;
  for (std::size_t at = 0; at + 1 < tokens.size(); ++at) {
    depth += tokens[at] == "[" ? 1 : (tokens[at] == "]" ? -1 : 0);
    const char* const reason = depth == 0 && tokens[at + 1] == ":" ? why_without_effect(tokens[at]) : nullptr;
    if (reason != nullptr) tell_once(tokens[at], reason);
  }
}

/// Tells of those that are set now, and of those that the program sets later.
inline void watch_settings() {
  tell_of_settings(c10::CachingAllocator::getAllocatorSettings());
  if (c10::utils::check_env("PYTORCH_NO_CUDA_MEMORY_CACHING").value_or(false))
    tell_once("PYTORCH_NO_CUDA_MEMORY_CACHING", "the policy 'direct' does that work");
  auto& hook = c10::CachingAllocator::AcceleratorAllocatorConfig::getConfigParserHook();
  hook = [parse = hook](const std::string& settings) {
    if (parse) parse(settings);
    tell_of_settings(settings);
  };
}

}  // namespace berth::cuda_shim
