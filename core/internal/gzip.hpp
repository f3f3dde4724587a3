#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace berth::detail {

/// Makes members of a gzip file, which is read as the texts of all its members in a row. zlib is loaded when
/// it is first needed, so that the library does not depend on it.
class Gzip {
 public:
  /// Throws `Error` with `unavailable`.
  Gzip();

  /// Many times as quick for a short text, which has under 64 KiB.
  [[nodiscard]] std::string stored(std::string_view text) const;
  [[nodiscard]] std::string compressed(std::string_view text) const;
  /// The text of a gzip file, of which it stops reading past `most_bytes`. None if that is damaged.
  [[nodiscard]] std::optional<std::string> read(const std::string& path, std::size_t most_bytes) const;

 private:
  using Length = unsigned long;

  [[nodiscard]] std::string member(std::string_view deflated, std::string_view text) const;

  void* zlib_;
  int (*compress_)(char* to, Length* to_size, const char* from, Length from_size) = nullptr;
  Length (*crc32_)(Length earlier, const char* text, unsigned size) = nullptr;
};

}  // namespace berth::detail
