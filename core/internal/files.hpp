#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>
#include <utility>

namespace berth::detail {

/// Makes a file in `folder` that has no name, so that it goes with the process, and returns its descriptor.
/// After a failure that is negative, and `errno` says why.
[[nodiscard]] int open_unnamed_file(const std::string& folder, mode_t mode);
/// A path by which this process can open a descriptor's file again.
[[nodiscard]] std::string path_of_descriptor(int descriptor);
/// Tells files apart. A program may close descriptors that it has not opened, as daemons do, and the number
/// of one of Berth's may then stand for a file of the program's. It is zeros for a closed descriptor.
using FileIdentity = std::pair<dev_t, ino_t>;
[[nodiscard]] FileIdentity identity_of(int descriptor) noexcept;
/// With the tag `cuda0`, `run.csv` becomes `run.cuda0.csv`, and `run.csv.gz` becomes `run.cuda0.csv.gz`.
[[nodiscard]] std::string with_tag(std::string_view path, const std::string& tag);

}  // namespace berth::detail
