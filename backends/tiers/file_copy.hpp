#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <system_error>

namespace berth::detail {

/// Some bytes that lie in one run of a file, from the start of a page of the system on. They have a checksum.
class FileCopy {
 public:
  struct Run {
    int descriptor;
    off_t position;
    std::size_t bytes;
  };

  FileCopy() = default;
  FileCopy(const FileCopy&) = delete;
  FileCopy& operator=(const FileCopy&) = delete;
  virtual ~FileCopy() = default;

  [[nodiscard]] virtual Run run() const noexcept = 0;
  /// Throws `Error` with `file_failure` if they are damaged.
  virtual void read(std::span<std::byte> to) = 0;
  /// Whether it can stand for these bytes, by the checksum.
  [[nodiscard]] virtual bool matches(std::span<const std::byte> bytes) const noexcept = 0;
};

[[nodiscard]] std::uint64_t checksum_of(std::span<const std::byte> bytes) noexcept;

[[nodiscard]] inline std::string last_system_error() { return std::generic_category().message(errno); }

/// Calls `pread` or `pwrite` until all is done. After a failure `errno` says why, and is 0 at the file's end.
template <class Call>
bool transfer_all(Call call, int descriptor, std::span<std::byte> bytes, std::uint64_t position) {
  while (!bytes.empty()) {
    errno = 0;
    const ssize_t done = call(descriptor, bytes.data(), bytes.size(), static_cast<off_t>(position));
    if (done < 0 && errno == EINTR) continue;
    if (done <= 0) return false;
    bytes = bytes.subspan(static_cast<std::size_t>(done));
    position += static_cast<std::size_t>(done);
  }
  return true;
}

}  // namespace berth::detail
