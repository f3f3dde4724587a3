#include "bench/trace/input_file.hpp"

#include <iconv.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <system_error>
#include <utility>

#include <berth/size.hpp>

namespace berth::bench {
namespace {

void require_within_size(std::size_t bytes) {
  if (bytes > InputFile::most_bytes)
    throw TraceError("it has more than the limit of " + format_size(InputFile::most_bytes) +
                     "; record a shorter run");
}

void require_within_expansion(std::size_t unzipped, std::size_t zipped) {
  if (unzipped <= InputFile::free_expansion_bytes || unzipped / InputFile::most_expansion <= zipped) return;
  throw TraceError("it unzips to more than " + std::to_string(InputFile::most_expansion) +
                   " times its size; if it really is a trace, unzip it first");
}

/// Spreadsheets and PowerShell write UTF-16. With no BOM, a header's first letter has a zero byte beside it.
const char* utf16_encoding_of(std::string_view head) noexcept {
  if (head.size() < 2 || head[0] == head[1]) return nullptr;
  // A lone zero is what a serial line makes at reset.
  const bool has_more_zeros = head.find('\0', 2) != std::string_view::npos;
  if (head.starts_with("\xff\xfe") || (head[1] == '\0' && has_more_zeros)) return "UTF-16LE";
  return head.starts_with("\xfe\xff") || (head[0] == '\0' && has_more_zeros) ? "UTF-16BE" : nullptr;
}

}  // namespace

InputFile::InputFile(const std::string& path, ProgressCallback progress)
    : file_(path == "-" ? gzdopen(dup(STDIN_FILENO), "rb") : gzopen(path.c_str(), "rb"), gzclose),
      progress_(std::move(progress)) {
  if (file_ == nullptr) throw TraceError("cannot open it: " + std::generic_category().message(errno));
  gzbuffer(file_.get(), 128_KiB);
  buffer_.resize(2 * window);
  if (path == "-") return;
  std::error_code no_size;  // A pipe has none, and then there is no progress to show.
  if (std::filesystem::is_directory(path, no_size)) throw TraceError("it is a folder; name the files in it");
  const std::uintmax_t size = std::filesystem::file_size(path, no_size);
  file_bytes_ = no_size ? 0 : size;
  require_within_size(file_bytes_);
}

void InputFile::read_as_text() {
  if (const char* const encoding = utf16_encoding_of(peek(128))) {
    void* const converter = iconv_open("UTF-8", encoding);
    if (reinterpret_cast<std::intptr_t>(converter) == -1)
      throw TraceError("it is UTF-16 text, which this system cannot convert; save it as UTF-8");
    from_utf16_.reset(converter, iconv_close);
    undecoded_.assign(buffer_.data(), std::exchange(end_, 0));
  }
  if (peek(3) == "\xef\xbb\xbf") take(3);
}

std::optional<std::string_view> InputFile::take_line() {
  const std::optional<std::string_view> line = detail::take_first_line(peek(window), begin_);
  if (line && line->size() + 1 >= window) throw TraceError("the line is longer than 1 MiB");
  return line;
}

void InputFile::refill() {
  if (has_ended_ && undecoded_.empty()) return;
  std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
  buffer_offset_ += begin_;
  end_ -= std::exchange(begin_, 0);

  const std::span<char> space = std::span(buffer_).subspan(end_);
  end_ += from_utf16_ ? decode(space) : unzip(space);
  require_within_size(buffer_offset_ + end_);
  // A pipe has no offset, so there the size alone is bounded.
  if (const z_off_t zipped = gzoffset(file_.get()); zipped >= 0)
    require_within_expansion(buffer_offset_ + end_, static_cast<std::size_t>(zipped));
  if (progress_ && file_bytes_ != 0)
    progress_(static_cast<double>(gzoffset(file_.get())) / static_cast<double>(file_bytes_));
}

void InputFile::require_no_cut() const {
  if (!is_cut_) return;
  throw TraceError("the gzip data is cut short at or before byte " + std::to_string(gzoffset(file_.get())) +
                   " of the file");
}

std::size_t InputFile::unzip(std::span<char> space) {
  if (has_ended_) return 0;
  const int count = gzread(file_.get(), space.data(), static_cast<unsigned>(space.size()));
  int status = Z_OK;
  gzerror(file_.get(), &status);
  if (status == Z_ERRNO) throw TraceError("cannot read it: " + std::generic_category().message(errno));
  if (status != Z_OK && status != Z_BUF_ERROR)
    throw TraceError("the gzip data is damaged at or before byte " + std::to_string(gzoffset(file_.get())) +
                     " of the file");
  is_cut_ = status == Z_BUF_ERROR;
  has_ended_ = is_cut_ || gzeof(file_.get()) != 0;
  return static_cast<std::size_t>(count);
}

std::size_t InputFile::decode(std::span<char> space) {
  // Every two bytes give at least one, so this many fill the space.
  std::size_t left = undecoded_.size();
  undecoded_.resize(std::max(left, 2 * space.size()));
  undecoded_.resize(left += unzip(std::span(undecoded_).subspan(left)));
  char* in = undecoded_.data();
  char* out = space.data();
  std::size_t room = space.size();
  const int fault = iconv(from_utf16_.get(), &in, &left, &out, &room) == ~std::size_t{0} ? errno : 0;
  if (fault == EILSEQ || (fault == EINVAL && has_ended_))
    throw TraceError("it starts as UTF-16 text, but is damaged or is no text; save it again as UTF-8");
  undecoded_.erase(0, undecoded_.size() - left);
  return space.size() - room;
}

}  // namespace berth::bench
