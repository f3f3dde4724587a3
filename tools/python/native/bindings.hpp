#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <memory>
#include <optional>

#include <berth/berth.hpp>

#include "core/internal/at_exit.hpp"
#include "tools/python/native/gil.hpp"

// What the parts of the module `berth._native` share.

namespace berth::python {

namespace nb = nanobind;
using nb::literals::operator""_a;

/// Addresses and streams are ints in Python.
using Address = std::uintptr_t;

[[nodiscard]] inline void* pointer_at(Address address) noexcept { return reinterpret_cast<void*>(address); }
[[nodiscard]] inline Address address_of(const void* pointer) noexcept {
  return reinterpret_cast<Address>(pointer);
}
[[nodiscard]] inline std::optional<Stream> stream_of(std::optional<Address> stream) noexcept {
  return stream ? std::optional(Stream(pointer_at(*stream))) : std::nullopt;
}
[[nodiscard]] inline std::optional<std::size_t> unless_unlimited(std::size_t bytes) noexcept {
  return bytes != unlimited ? std::optional(bytes) : std::nullopt;
}

/// The built-in policies and backends, the baselines, the plugins, and the policies written in Python.
[[nodiscard]] Registry& registry();
/// Throws `Error` with `unsupported` for a policy that is written in Python.
void require_native_policy(const std::string& spec);

[[nodiscard]] bool spills_blocks(const std::string& spec);

struct PythonAllocator {
  /// For tensors, a policy that spills stands on pages unless its spec says otherwise.
  PythonAllocator(std::shared_ptr<Backend> made, std::string backend_spec, std::string policy_spec,
                  bool is_for_tensors = false);

  [[nodiscard]] AllocatorInterface* operator->() const noexcept { return memory.get(); }

  std::shared_ptr<AllocatorInterface> memory;
  std::string backend;
  std::string policy;
  std::optional<std::size_t> job_column;  ///< Set if `berth run` counts it.
};

/// A call that has dropped the GIL keeps a copy of `handle`, so another thread may reset it meanwhile.
struct PythonHandle {
  PythonHandle(Handle own, const PythonAllocator& allocator)
      : size(own.size()), handle(share(std::move(own))), backend(allocator->backend()) {}

  void require_not_changing() const {
    if (is_changing)
      throw Error(ErrorCode::block_pinned, "another thread is unbinding or migrating this Handle");
  }

  /// For a call that needs the Handle to itself, and may drop the GIL.
  template <class Call>
  auto change(Call call) {
    require_not_changing();
    if (handle.use_count() > 1) throw Error(ErrorCode::block_pinned, "another thread is using this Handle");
    is_changing = true;
    const detail::AtExit done([this] { is_changing = false; });
    return call(*handle);
  }

  std::size_t size;
  bool is_changing = false;
  std::shared_ptr<Handle> handle;  ///< Null once it is reset.
  std::shared_ptr<Backend> backend;
};

void bind_errors(nb::module_& module);
void bind_handles(nb::module_& module);
void bind_allocators(nb::module_& module);
void bind_pools(nb::module_& module, nb::class_<PythonAllocator>& type);
void bind_policies(nb::module_& module);
void bind_traces(nb::module_& module);
void bind_host_hooks(nb::module_& module);
void bind_numpy_handler(nb::module_& module);
void bind_cuda_hooks(nb::module_& module);
void bind_cuda_shim_calls(nb::module_& module);
void bind_spill_shim_calls(nb::module_& module);
void bind_origins(nb::module_& module);
void bind_job_member(nb::module_& module);

}  // namespace berth::python
