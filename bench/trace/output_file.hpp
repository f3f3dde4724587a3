#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

struct gzFile_s;

namespace berth::bench {

/// Where a writer's bytes go.
class Output {
 public:
  virtual void write(std::string_view bytes) = 0;

 protected:
  ~Output() = default;
};

/// A file that takes the place of any old one only once it is whole, and is gzipped if its name ends in
/// ".gz". Until then it has no name, so an interrupted command leaves nothing. Every member throws `Error`
/// with `file_failure`.
class OutputFile final : public Output {
 public:
  explicit OutputFile(std::string path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::string_view bytes) override;
  void commit();

 private:
  /// For a file system that cannot give an unnamed file a name.
  void copy_draft_to(const std::string& path) const;
  [[noreturn]] void fail() const;

  std::string path_;
  std::filesystem::path target_;                       ///< With links followed.
  std::optional<std::filesystem::perms> permissions_;  ///< The old file's.
  int draft_ = -1;  ///< There is none for a pipe or a device, which is written in place.
  gzFile_s* file_ = nullptr;
};

}  // namespace berth::bench
