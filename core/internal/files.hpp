#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

namespace berth::detail {

/// Makes a file in `folder` that has no name, so that it goes with the process, and returns its descriptor.
/// After a failure that is negative, and `errno` says why.
[[nodiscard]] int open_unnamed_file(const std::string& folder, mode_t mode);
/// A path by which this process can open a descriptor's file again.
[[nodiscard]] std::string path_of_descriptor(int descriptor);
/// With the tag `cuda0`, `run.csv` becomes `run.cuda0.csv`, and `run.csv.gz` becomes `run.cuda0.csv.gz`.
[[nodiscard]] std::string with_tag(std::string_view path, const std::string& tag);

}  // namespace berth::detail
