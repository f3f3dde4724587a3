#pragma once

#include <berth/registry.hpp>

#include "api/abi/plugin_calls.hpp"

namespace berth::detail {

/// The registry's entry for a backend's C table. Throws `Error` with `plugin_invalid` or `plugin_version`.
[[nodiscard]] BackendInfo read_backend_table(const berth_backend_table* table, const PluginHold& hold);

/// The result points into `traits`.
[[nodiscard]] berth_backend_traits to_c_traits(const BackendTraits& traits) noexcept;

}  // namespace berth::detail
