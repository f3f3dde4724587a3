#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "bench/trace/trace.hpp"

struct gzFile_s;

namespace berth::bench {

/// Reads a file from front to back, unzipping it if it is gzipped. Every member throws `TraceError`.
/// The path "-" is standard input. A returned view lasts until the next call.
class InputFile final : public detail::LineSource {
 public:
  /// The most that one call can return.
  static constexpr std::size_t window = longest_line;

  /// After unzipping. Real snapshots reach 2 GB.
  static constexpr std::size_t most_bytes = std::size_t{16} << 30U;
  /// Real traces shrink to about a 20th. A file that is small when unzipped may shrink by any ratio.
  static constexpr std::size_t most_expansion = 400;
  static constexpr std::size_t free_expansion_bytes = 16U << 20U;

  InputFile(const std::string& path, ProgressCallback progress);

  /// Says that the file is text, before anything is taken. From here on it reads as UTF-8 with no BOM.
  void read_as_text();

  /// The next `count` bytes, or fewer at the end of the file.
  [[nodiscard]] std::string_view peek(std::size_t count) {
    if (end_ - begin_ < count) refill();
    return {buffer_.data() + begin_, std::min(count, end_ - begin_)};
  }

  std::string_view take(std::size_t count) {
    const std::string_view bytes = peek(count);
    begin_ += bytes.size();
    return bytes;
  }

  // Gzip data that is cut short reads as if it ended there. The reader must then call one of these.

  /// Returns whether it is cut short.
  [[nodiscard]] bool accept_cut() noexcept { return std::exchange(is_cut_, false); }
  void require_no_cut() const;

  [[nodiscard]] std::optional<std::string_view> take_line() override;
  /// After unzipping.
  [[nodiscard]] std::size_t offset() const noexcept override { return buffer_offset_ + begin_; }

 private:
  void refill();
  /// Fills the space, unless the file ends first.
  [[nodiscard]] std::size_t unzip(std::span<char> space);
  /// The same for UTF-16, as far as whole characters go.
  [[nodiscard]] std::size_t decode(std::span<char> space);

  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  ProgressCallback progress_;
  std::size_t file_bytes_ = 0;
  bool has_ended_ = false;
  bool is_cut_ = false;
  std::shared_ptr<void> from_utf16_;  ///< An `iconv_t`, or null if the file is not UTF-16.
  std::string undecoded_;
  std::vector<char> buffer_;
  std::size_t buffer_offset_ = 0;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
};

}  // namespace berth::bench
