#pragma once

#include <functional>
#include <memory>

#include "backends/tiers/file_copy.hpp"
#include "core/internal/page_keeper.hpp"

namespace berth::detail {

/// Writes a copy. Threads may call it at once. Throws `OutOfMemory`, with the cause.
using WriteFileCopy = std::function<std::unique_ptr<FileCopy>(std::span<std::byte>)>;

/// A span that is away is a private mapping of its copy. So a read finds the file, and a write makes a page
/// of the process's own, also in a forked child. Throws `Error` with `unsupported`.
[[nodiscard]] std::unique_ptr<PageKeeper> make_file_keeper(WriteFileCopy write);

}  // namespace berth::detail
