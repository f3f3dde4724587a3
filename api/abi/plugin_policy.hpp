#pragma once

#include <berth/registry.hpp>

#include "api/abi/plugin_calls.hpp"

namespace berth::detail {

/// The registry's entry for a policy's C table. Throws `Error` with `plugin_invalid` or `plugin_version`.
[[nodiscard]] PolicyInfo read_policy_table(const berth_policy_table* table, const PluginHold& hold);

}  // namespace berth::detail
