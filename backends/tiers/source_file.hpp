#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "backends/tiers/file_copy.hpp"

namespace berth::detail {

/// Takes a file of the program's for the copies of `bytes`, one for each `part` of them. Past the file's end
/// they are zeros. Berth never writes the file, and learns each part's checksum when it first reads it.
/// Throws `Error` with `file_failure`.
[[nodiscard]] std::vector<std::unique_ptr<FileCopy>> copies_in_source_file(const std::string& path,
                                                                           std::size_t bytes,
                                                                           std::size_t part);

}  // namespace berth::detail
