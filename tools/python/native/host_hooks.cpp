#include "tools/python/native/host_hooks.hpp"

#include <sys/sysinfo.h>

#include <cstdio>

#include "tools/python/berth/torch_shim.h"

namespace berth::python {
namespace {

/// `malloc` refuses more than this at once, and programs count on that. Berth's mappings would be granted,
/// and the process killed once it used them.
std::size_t memory_and_swap() noexcept {
  struct sysinfo system {};
  return sysinfo(&system) == 0 ? (system.totalram + system.totalswap) * system.mem_unit : unlimited;
}

const std::size_t largest_request = memory_and_swap();
HostHooks torch_hooks;

berth_torch_result allocate_for_torch(std::size_t bytes, void** block, char* message,
                                      std::size_t message_size) noexcept {
  try {
    *block = torch_hooks.allocate(bytes);
    return *block != nullptr ? BERTH_TORCH_DONE : BERTH_TORCH_PASS;
  } catch (const std::exception& error) {
    std::snprintf(message, message_size, "%s", error.what());
    return dynamic_cast<const std::bad_alloc*>(&error) != nullptr ? BERTH_TORCH_OUT_OF_MEMORY
                                                                  : BERTH_TORCH_FAILED;
  }
}

berth_torch_result free_for_torch(void* block, void (*before)(void*)) noexcept {
  AllocatorInterface* const owner = torch_hooks.owner_of(block);
  if (owner == nullptr) return BERTH_TORCH_PASS;
  before(block);
  owner->deallocate(block);
  return BERTH_TORCH_DONE;
}

constexpr berth_torch_calls torch_calls{allocate_for_torch, free_for_torch};

}  // namespace

void HostHooks::install(const PythonAllocator& allocator) {
  const BackendTraits& backend = allocator->backend()->traits();
  if (!backend.host_accessible || backend.asynchronous)
    throw Error(ErrorCode::unsupported,
                "this runtime needs an allocator on the host, not on '" + allocator.backend + "'");
  require_native_policy(allocator.policy);
  const Entry* known = latest_;
  while (known != nullptr && known->memory != allocator.memory) known = known->earlier;
  if (known == nullptr) latest_ = new Entry{allocator.memory, latest_};
  current_ = allocator.memory.get();
}

void* HostHooks::allocate(std::size_t bytes, bool zeroed) const {
  AllocatorInterface* const memory = current_;
  if (memory == nullptr) return nullptr;
  require_possible(bytes);
  return memory->allocate(bytes, {.zeroed = zeroed});
}

void HostHooks::require_possible(std::size_t bytes) {
  if (bytes <= largest_request) return;
  throw OutOfMemory("out of memory: asked for " + format_size(bytes) + ", and this machine has " +
                        format_size(largest_request),
                    {bytes});
}

AllocatorInterface* HostHooks::owner_of(const void* pointer) const noexcept {
  for (const Entry* entry = latest_; entry != nullptr; entry = entry->earlier) {
    if (entry->memory->owns(pointer)) return entry->memory.get();
  }
  return nullptr;
}

void bind_host_hooks(nb::module_& module) {
  module.attr("torch_calls") = address_of(&torch_calls);
  module.def(
      "set_torch_allocator",
      [](const PythonAllocator* allocator) {
        allocator != nullptr ? torch_hooks.install(*allocator) : torch_hooks.uninstall();
      },
      "allocator"_a.none());
}

}  // namespace berth::python
