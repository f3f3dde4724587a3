#pragma once

#include <string_view>

#include <berth/plugin.h>
#include <berth/registry.hpp>

namespace berth::detail {

/// As `load_plugin`.
void load_plugin_file(Registry& registry, std::string_view path);
/// The same for tables that are in the program already.
void add_tables(Registry& registry, const berth_plugin& plugin);

}  // namespace berth::detail
