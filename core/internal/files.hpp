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
/// Tells files apart. It is zeros for a closed descriptor.
using FileIdentity = std::pair<dev_t, ino_t>;
[[nodiscard]] FileIdentity identity_of(int descriptor) noexcept;

/// Owns a descriptor for a long time. A program may close descriptors that it has not opened, as daemons do,
/// and the number may then stand for a file of the program's, which this never closes.
class Descriptor {
 public:
  /// A negative one is none, and leaves `errno` as it is.
  explicit Descriptor(int number = -1) noexcept : number_(number), identity_(identity_of(number)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { reset(); }

  [[nodiscard]] int get() const noexcept { return number_; }
  /// Whether the number still stands for the file. It asks the system.
  [[nodiscard]] bool is_open() const noexcept { return number_ >= 0 && identity_of(number_) == identity_; }
  void reset(int number = -1) noexcept;

 private:
  int number_;
  FileIdentity identity_;
};

/// With the tag `cuda0`, `run.csv` becomes `run.cuda0.csv`, and `run.csv.gz` becomes `run.cuda0.csv.gz`.
[[nodiscard]] std::string with_tag(std::string_view path, const std::string& tag);

}  // namespace berth::detail
