#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "core/internal/files.hpp"
#include "core/internal/gzip.hpp"

namespace berth::detail {

/// The file of one recording, which no other recording can be writing. Failures are `Error`s with
/// `file_failure`.
///
/// Nothing is buffered. A process that is killed, or a forked worker that leaves by `_exit`, loses no row.
/// So under a name that ends in ".gz", each text is first written as a gzip member of its own, and every so
/// often these *loose* members are replaced by one that is compressed.
class RecordFile {
 public:
  /// In `pattern`, `%p` is the process id. Throws `Error` with `invalid_spec` for any other `%` but `%%`.
  explicit RecordFile(std::string pattern);

  /// Where the name is in use, or is that of a parent process's file, the process id is added to it.
  void open();
  [[nodiscard]] bool is_open() const noexcept { return descriptor_.get() >= 0; }
  [[nodiscard]] const std::string& path() const noexcept { return path_; }
  /// If it fails, the file ends with the last whole text, and is closed.
  void append(std::string_view text);
  /// Safe in a forked child, and leaves the parent's file as it is.
  void close() noexcept { descriptor_.reset(); }

 private:
  /// Returns false if another recording has the file.
  [[nodiscard]] bool try_open(const std::string& path);
  void pack();
  void write_at(std::size_t offset, std::string_view text);

  std::string pattern_;
  std::string first_path_;
  std::string folder_;  ///< The working directory at the start, which a worker may leave.
  std::string path_;
  std::size_t size_ = 0;
  Descriptor descriptor_;
  bool is_regular_ = true;
  std::optional<Gzip> gzip_;
  std::size_t packed_size_ = 0;  ///< Where the loose members begin.
  std::string loose_text_;
};

}  // namespace berth::detail
