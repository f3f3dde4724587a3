#pragma once

#include <string_view>

#include <berth/plugin.h>
#include <berth/registry.hpp>

namespace berth::detail {

/// As `load_plugin`.
void load_plugin_file(Registry& registry, std::string_view path);
/// The same for tables that are in memory already. The program's own have no `library` and no `path`.
void add_tables(Registry& registry, const berth_plugin& given, const std::shared_ptr<void>& library = {},
                const std::string& path = {});

}  // namespace berth::detail
