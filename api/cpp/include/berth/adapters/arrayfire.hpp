#pragma once

#include <arrayfire.h>
#include <dlfcn.h>

#include <array>
#include <iostream>

#include <berth/detail/arrayfire_manager.hpp>
#include <berth/snapshot.hpp>

static_assert(AF_API_VERSION >= 38, "Berth needs ArrayFire 3.8 or later");

namespace berth::detail::arrayfire {

using Memory = ArrayFireCalls::Memory;

inline void check(af_err status) {
  if (status != AF_SUCCESS)
    throw Error(ErrorCode::backend_failure, std::string("ArrayFire: ") + af_err_to_string(status));
}

/// Makes a call whose first parameter takes the result.
template <class Result, class... Parameters, class... Arguments>
Result ask(af_err (*call)(Result*, Parameters...), Arguments... arguments) {
  Result result{};
  check(call != nullptr ? call(&result, arguments...) : AF_ERR_LOAD_SYM);
  return result;
}

/// A backend's own call, which the libraries of the others lack.
template <class... Parameters>
auto find(const char* name) {
  return reinterpret_cast<af_err (*)(Parameters...)>(dlsym(RTLD_DEFAULT, name));
}

inline ArrayFireCalls calls_for(Memory memory, af_memory_manager handle) {
  return {.memory = memory,
          .device = [] { return ask(af_get_device); },
          .device_bytes =
              [=] {
                std::size_t bytes = 0;
                check(af_memory_manager_get_max_memory_size(handle, &bytes, ask(af_get_device)));
                return bytes != 0 ? bytes : unlimited;
              },
          .wait_for_queue = [] { check(af_sync(-1)); },
          .queue =
              [=] {
                return memory == Memory::opencl
                           ? ask(find<void**, bool>("afcl_get_queue"), false)
                           : ask(find<void**, int>("afcu_get_stream"), ask(af_get_device));
              },
          .cuda_ordinal = [] { return ask(find<int*, int>("afcu_get_native_id"), ask(af_get_device)); },
          .native_allocate =
              [=](std::size_t bytes) {
                void* block = nullptr;
                return af_memory_manager_native_alloc(handle, &block, bytes) == AF_SUCCESS ? block : nullptr;
              },
          .native_free = [=](void* block) { check(af_memory_manager_native_free(handle, block)); }};
}

/// A status is all that ArrayFire takes back, so the reason goes to stderr.
template <class Work>
af_err run(af_memory_manager handle, Work work) noexcept {
  try {
    void* manager = nullptr;
    check(af_memory_manager_get_payload(handle, &manager));
    work(*static_cast<ArrayFireManager*>(manager));
    return AF_SUCCESS;
  } catch (const std::exception& error) {
    std::cerr << "berth: " << error.what() << '\n';
    return dynamic_cast<const std::bad_alloc*>(&error) != nullptr ? AF_ERR_NO_MEM : AF_ERR_RUNTIME;
  }
}

inline void connect(af_memory_manager to, ArrayFireManager& manager) {
  using H = af_memory_manager;
  check(af_memory_manager_set_payload(to, &manager));
  af_memory_manager_set_initialize_fn(to, [](H) { return AF_SUCCESS; });
  af_memory_manager_set_shutdown_fn(to, [](H h) {
    run(h, [](auto& m) { m.shut_down(); });
    return AF_SUCCESS;
  });
  af_memory_manager_set_alloc_fn(
      to, [](H h, void** block, int is_for_user, unsigned rank, dim_t* dims, unsigned element) {
        std::size_t bytes = element;
        for (unsigned i = 0; i < rank; ++i) {
          if (__builtin_mul_overflow(bytes, dims[i], &bytes)) return AF_ERR_NO_MEM;
        }
        return run(h, [&](auto& m) { *block = m.allocate(bytes, is_for_user != 0); });
      });
  // ArrayFire unlocks in destructors, where a failure would end the program.
  af_memory_manager_set_unlock_fn(to, [](H h, void* block, int is_by_user) {
    run(h, [&](auto& m) { m.unlock(block, is_by_user != 0); });
    return AF_SUCCESS;
  });
  af_memory_manager_set_allocated_fn(to, [](H h, std::size_t* bytes, void* data) {
    return run(h, [&](auto& m) { *bytes = m.size_of(data); });
  });
  af_memory_manager_set_user_lock_fn(
      to, [](H h, void* block) { return run(h, [&](auto& m) { m.set_user_lock(block, true); }); });
  af_memory_manager_set_user_unlock_fn(
      to, [](H h, void* block) { return run(h, [&](auto& m) { m.set_user_lock(block, false); }); });
  af_memory_manager_set_is_user_locked_fn(to, [](H h, int* is_locked, void* data) {
    return run(h, [&](auto& m) { *is_locked = m.is_locked_by_user(data); });
  });
  af_memory_manager_set_get_memory_pressure_fn(
      to, [](H h, float* pressure) { return run(h, [&](auto& m) { *pressure = m.pressure(); }); });
  af_memory_manager_set_jit_tree_exceeds_memory_pressure_fn(to, [](H h, int* exceeds, std::size_t bytes) {
    return run(h, [&](auto& m) { *exceeds = m.holds_too_much(bytes); });
  });
  af_memory_manager_set_signal_memory_cleanup_fn(to,
                                                 [](H h) { return run(h, [](auto& m) { m.clean_up(); }); });
  af_memory_manager_set_print_info_fn(to, [](H h, char* title, int /*device*/) {
    return run(h, [&](auto& m) { std::cout << title << '\n' << m.allocator()->snapshot(); });
  });
  af_memory_manager_set_add_memory_management_fn(to, [](H, int) {});
  af_memory_manager_set_remove_memory_management_fn(
      to, [](H h, int device) { run(h, [&](auto& m) { m.remove_device(device); }); });
}

inline Memory present_memory() {
  const af_backend backend = ask(af_get_active_backend);
  if (backend == AF_BACKEND_CPU) return Memory::cpu;
  if (backend == AF_BACKEND_OPENCL) return Memory::opencl;
  if (backend == AF_BACKEND_CUDA) return Memory::cuda;
  throw Error(ErrorCode::unsupported, "Berth serves ArrayFire's CPU, OpenCL and CUDA backends only");
}

/// The latest for each backend, of which the unified library has several. None ends, since a static array may
/// outlive anything else.
inline std::array<ArrayFireManager*, 3> installed{};

/// It changes nothing if the policy cannot be made.
inline ArrayFireManager* install(Memory memory, std::string_view policy, af_err (*set)(af_memory_manager)) {
  std::unique_ptr<void, af_err (*)(af_memory_manager)> handle(ask(af_create_memory_manager),
                                                              af_release_memory_manager);
  auto manager = std::make_unique<ArrayFireManager>(calls_for(memory, handle.get()), std::string(policy));
  static_cast<void>(manager->allocator());
  connect(handle.get(), *manager);
  ArrayFireManager* const kept = manager.release();
  // ArrayFire visits every device to shut the old manager down, and stays on the last.
  const int device = ask(af_get_device);
  check(set(handle.release()));
  check(af_set_device(device));
  return kept;
}

}  // namespace berth::detail::arrayfire

namespace berth::arrayfire {

/// The allocator of ArrayFire's present backend and device, or null if Berth is not installed there.
[[nodiscard]] inline std::shared_ptr<AllocatorInterface> allocator() {
  detail::ArrayFireManager* const manager =
      detail::arrayfire::installed.at(static_cast<std::size_t>(detail::arrayfire::present_memory()));
  return manager != nullptr && !manager->is_shut_down() ? manager->allocator() : nullptr;
}

/// Makes Berth the memory manager of ArrayFire's present backend, and returns `allocator()`. Call it before
/// the first array, and before other threads use ArrayFire. Each device gets an allocator with `policy`,
/// which by default is `paged`, or on OpenCL `caching`. Pinned memory gets `caching`.
///
/// Throws as `make_allocator` does, or `Error` with `invalid_argument` if Berth is installed there already.
inline std::shared_ptr<AllocatorInterface> install(std::string_view policy = {}) {
  namespace binding = detail::arrayfire;
  if (allocator() != nullptr)
    throw Error(ErrorCode::invalid_argument, "Berth is already the memory manager of this ArrayFire backend");
  const binding::Memory memory = binding::present_memory();
  binding::installed.at(static_cast<std::size_t>(memory)) =
      binding::install(memory, policy, af_set_memory_manager);
  // On the CPU, pinned memory comes from the one manager.
  if (memory != binding::Memory::cpu)
    binding::install(binding::Memory::pinned, "caching", af_set_memory_manager_pinned);
  return allocator();
}

}  // namespace berth::arrayfire
