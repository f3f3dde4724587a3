#pragma once

#include <berth/registry.hpp>

#include "api/abi/plugin_calls.hpp"

namespace berth::detail {

/// The registry's entry for a C table. These throw `Error` with `plugin_invalid` or `plugin_version`.
[[nodiscard]] PolicyInfo read_policy_table(const berth_policy_table* table, const PluginHold& hold);
[[nodiscard]] BackendInfo read_backend_table(const berth_backend_table* table, const PluginHold& hold);

/// The result points into `traits`.
[[nodiscard]] berth_backend_traits to_c_traits(const BackendTraits& traits) noexcept;

}  // namespace berth::detail
