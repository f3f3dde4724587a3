#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "backends/tiers/codecs.hpp"
#include "core/internal/tier.hpp"

namespace berth::detail {

/// The memory of another backend, taken as it is needed. Where `device` can copy to it, the host does not
/// wait.
[[nodiscard]] std::shared_ptr<Tier> make_backend_tier(std::string name, std::size_t limit,
                                                      std::shared_ptr<Backend> memory, const Backend& device);

/// Compressed in the memory of `host`. Pieces that do not shrink are kept as they are.
[[nodiscard]] std::shared_ptr<Tier> make_compressed_tier(std::string name, std::size_t limit,
                                                         std::unique_ptr<Codec> codec,
                                                         std::shared_ptr<Backend> host);

/// In a checksummed file in `folder` that has no name. Throws `Error` with `file_failure`.
[[nodiscard]] std::shared_ptr<Tier> make_file_tier(std::size_t limit, std::string folder);

/// For a device that has no bytes: it only counts, and nothing shrinks.
[[nodiscard]] std::shared_ptr<Tier> make_simulated_tier(std::string name, std::size_t limit);

}  // namespace berth::detail
