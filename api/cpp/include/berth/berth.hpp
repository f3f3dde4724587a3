#pragma once

#include <memory>
#include <string>
#include <string_view>

#include <berth/allocator_interface.hpp>
#include <berth/backend.hpp>
#include <berth/buffer.hpp>
#include <berth/caller_memory.hpp>
#include <berth/copy.hpp>
#include <berth/cuda.hpp>
#include <berth/defaults.hpp>
#include <berth/error.hpp>
#include <berth/forwarding_allocator.hpp>
#include <berth/handle.hpp>
#include <berth/handle_reference.hpp>
#include <berth/observer.hpp>
#include <berth/opencl.hpp>
#include <berth/pin.hpp>
#include <berth/pin_all.hpp>
#include <berth/plan.hpp>
#include <berth/policy.hpp>
#include <berth/registry.hpp>
#include <berth/size.hpp>
#include <berth/spec.hpp>

// All of Berth's C++ API but the adapters and the headers for plugins and checks. Every function here is
// thread-safe.

BERTH_BEGIN_API
namespace berth {

/// Such as "1.2.3".
[[nodiscard]] std::string_view version() noexcept;

/// The registry behind `make_allocator` and `make_backend`. It starts with the built-in policies and
/// backends and the plugins in `BERTH_PLUGINS`, takes the program's own, and is never destroyed.
/// While one of those plugins cannot be loaded, it throws as `load_plugin` does.
[[nodiscard]] Registry& default_registry();

/// Adds the built-in policies and backends to a registry of the caller's.
void add_builtins(Registry& registry);

/// Adds all of a shared library's policies and backends, or none. It stays loaded while the registry lasts,
/// or anything that was made from it. Loading the same file again does nothing. Throws `Error` with
/// `plugin_not_found`, `plugin_invalid`, `plugin_version` or `name_taken`.
void load_plugin(const std::string& path, Registry& registry = default_registry());

/// A backend from a spec such as "host", "cuda:1" or "opencl:kind=pinned". Throws as `Registry::make_backend`
/// does.
[[nodiscard]] std::shared_ptr<Backend> make_backend(std::string_view spec);

/// An allocator from a backend and a policy spec such as "compacting:capacity=8GiB".
/// Throws as `Registry::make_allocator` does.
[[nodiscard]] std::shared_ptr<AllocatorInterface> make_allocator(std::shared_ptr<Backend> backend,
                                                                 std::string_view policy_spec);
[[nodiscard]] std::shared_ptr<AllocatorInterface> make_allocator(std::string_view backend_spec,
                                                                 std::string_view policy_spec);

}  // namespace berth
BERTH_END_API
