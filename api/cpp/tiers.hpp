#pragma once

#include <berth/registry.hpp>

namespace berth::detail {

/// The tiers that the options `tiers` and `dir` name, for blocks on `device`. Throws `Error`.
[[nodiscard]] Tiers tiers_from_options(const Options& options, Backend& device, const Registry& registry);
[[nodiscard]] Tiers tiers_for_sleep(const SleepOptions& options, Backend& device, const Registry& registry);

}  // namespace berth::detail
