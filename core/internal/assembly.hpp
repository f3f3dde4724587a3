#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include <berth/registry.hpp>

// How a registry's entry becomes an allocator.

namespace berth::detail {

/// Adds the options that the core itself serves, for every policy.
void add_common_options(std::vector<OptionInfo>& options);
/// Whether the option is one of those that watch an allocator, and mean nothing to its policy.
[[nodiscard]] bool is_watch_option(std::string_view name) noexcept;

BERTH_BEGIN_API
/// Throws as `Registry::make_allocator` does. It is exported for `berth::check`.
[[nodiscard]] std::shared_ptr<AllocatorInterface> assemble(const Registry& registry,
                                                           std::shared_ptr<Backend> backend,
                                                           const PolicyInfo& policy, Spec spec,
                                                           bool is_trusted);
BERTH_END_API

}  // namespace berth::detail
