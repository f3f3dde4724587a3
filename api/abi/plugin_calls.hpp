#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include <berth/plugin.h>
#include <berth/spec.hpp>

// What a plugin's policies and backends have in common: options go in, and failures come out.

namespace berth::detail {

/// Keeps a plugin's tables and code where they are.
using PluginHold = std::shared_ptr<const void>;

[[nodiscard]] inline std::string text_or_empty(const char* text) { return text != nullptr ? text : ""; }
[[noreturn]] void throw_bad_table(const std::string& fault);

[[nodiscard]] std::vector<OptionInfo> read_option_table(const berth_option* options, std::size_t count);
/// The result points into both arguments.
[[nodiscard]] std::vector<berth_option_value> option_values(std::span<const OptionInfo> declared,
                                                            const Options& options);

/// The `berth_fail` that plugins are given.
berth_status note_plugin_failure(berth_status status, const char* message) noexcept;
/// Keeps the exception that is being handled, to be thrown again if the plugin passes the result on.
berth_status pass_failure_to_plugin() noexcept;
/// Throws what a plugin's function has returned. `title` is such as "policy 'buddy'". `own` is the code for a
/// failure that has no better one.
[[noreturn]] void throw_plugin_failure(berth_status status, const std::string& title, ErrorCode own);

}  // namespace berth::detail
