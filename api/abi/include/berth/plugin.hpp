#pragma once

#include <berth/detail/policy_exports.hpp>
#include <berth/policy.hpp>
#include <berth/registry.hpp>

// Makes a shared library a plugin. It needs these headers alone, and does not link Berth: only C tables pass
// between the two, so the plugin keeps working with later releases and with another compiler.

/// For one `Policy` class, with the other members of its `PolicyInfo`:
///
///     BERTH_PLUGIN_POLICY(Buddy, .name = "buddy", .summary = "halves and doubles", .needs_capacity = true)
#define BERTH_PLUGIN_POLICY(Class, ...) BERTH_PLUGIN(::berth::detail::with_factory<Class>({__VA_ARGS__}))

/// For any number of `PolicyInfo`s.
#define BERTH_PLUGIN(...) \
  const berth_plugin* berth_plugin_entry() { return ::berth::detail::PolicyExports::make({__VA_ARGS__}); }
