#include <berth/berth.hpp>
#include <berth/c_allocator.hpp>
#include <berth/plugin.h>

#include "api/abi/plugin_loader.hpp"
#include "api/c/boundary.hpp"

namespace berth {

berth_allocator* to_c(std::shared_ptr<AllocatorInterface> allocator) {
  return allocator != nullptr ? new berth_allocator{std::move(allocator)} : nullptr;
}

std::shared_ptr<AllocatorInterface> from_c(const berth_allocator* allocator) noexcept {
  return allocator != nullptr ? allocator->memory : nullptr;
}

}  // namespace berth

// A function with C linkage is the same function in any namespace, but GCC forgets its visibility there.
namespace berth::detail::c {
BERTH_BEGIN_API
extern "C" {

berth_status berth_make_allocator(const char* backend, const char* policy, berth_allocator** allocator) {
  return produce(allocator, [&] {
    return to_c(make_allocator(text_of(backend, "backend"), text_of(policy, "policy")));
  });
}

berth_status berth_make_allocator_on_region(const berth_region* region, const char* policy,
                                            berth_allocator** allocator) {
  return produce(allocator, [&] {
    const berth_region read = read_sized(region, "berth_region");
    const auto is_adopted = std::make_shared<bool>(false);
    const auto deleter = [read, is_adopted](void* base) {
      if (*is_adopted && read.deleter != nullptr) read.deleter(read.context, base);
    };
    MemoryOptions options;
    if (read.alignment != 0) options.alignment = read.alignment;
    berth_allocator* const made = to_c(make_allocator(
        make_backend(Region{read.base, read.size, deleter}, options), text_of(policy, "policy")));
    *is_adopted = true;
    return made;
  });
}

berth_status berth_make_allocator_on_queue(berth_stream queue, const char* policy,
                                           berth_allocator** allocator) {
  return produce(allocator, [&] {
    return to_c(
        make_allocator(opencl::make_backend(static_cast<_cl_command_queue*>(stream_of(queue).native())),
                       text_of(policy, "policy")));
  });
}

berth_allocator* berth_allocator_retain(berth_allocator* allocator) {
  if (allocator != nullptr) allocator->references.fetch_add(1, std::memory_order_relaxed);
  return allocator;
}

int berth_allocator_equal(const berth_allocator* one, const berth_allocator* other) {
  return static_cast<int>(from_c(one) == from_c(other));
}

void berth_allocator_release(berth_allocator* allocator) {
  if (allocator != nullptr && allocator->references.fetch_sub(1, std::memory_order_acq_rel) == 1)
    delete allocator;
}

berth_status berth_default_allocator(const char* backend, berth_allocator** allocator) {
  return produce(allocator, [&] { return to_c(default_allocator(text_of(backend, "backend"))); });
}

berth_status berth_set_default_allocator(const char* backend, berth_allocator* allocator) {
  return guarded([&] { set_default_allocator(text_of(backend, "backend"), from_c(allocator)); });
}

berth_status berth_load_plugin(const char* path) {
  return guarded([&] { load_plugin(std::string(text_of(path, "path"))); });
}

berth_status berth_add_plugin(const berth_plugin* plugin) {
  return guarded([&] { add_tables(default_registry(), given(plugin, "plugin")); });
}

}  // extern "C"
BERTH_END_API
}  // namespace berth::detail::c
