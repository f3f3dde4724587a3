#include "bench/trace/input_file.hpp"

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

}  // namespace

void InputFile::Closer::operator()(gzFile_s* file) const noexcept { gzclose(file); }

InputFile::InputFile(const std::string& path, ProgressCallback progress)
    : file_(path == "-" ? gzdopen(dup(STDIN_FILENO), "rb") : gzopen(path.c_str(), "rb")),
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
  if (const char* const encoding = Utf16Decoder::encoding_of(peek(2))) {
    decoder_.emplace(encoding, std::string_view(buffer_.data(), std::exchange(end_, 0)));
  }
  if (peek(3) == "\xef\xbb\xbf") take(3);
}

std::optional<std::string_view> InputFile::take_line() {
  const std::string_view rest = peek(window);
  if (rest.empty()) return std::nullopt;
  const auto* const stop =
      std::find_if(rest.begin(), rest.end(), [](char byte) { return byte == '\n' || byte == '\r'; });
  const auto length = static_cast<std::size_t>(stop - rest.begin());
  if (length + 1 >= window) throw TraceError("the line is longer than 1 MiB");
  begin_ += std::min(rest.size(), length + (rest.substr(length).starts_with("\r\n") ? 2 : 1));
  return rest.substr(0, length);
}

void InputFile::refill() {
  if (gzeof(file_.get()) != 0 && (!decoder_ || decoder_->is_drained())) return;
  std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
  buffer_offset_ += begin_;
  end_ -= std::exchange(begin_, 0);

  const std::span<char> space = std::span(buffer_).subspan(end_);
  end_ += decoder_ ? decoder_->fill(space, [this](std::span<char> raw) { return unzip(raw); }) : unzip(space);
  require_within_size(buffer_offset_ + end_);
  // A pipe has no offset, so there the size alone is bounded.
  if (const z_off_t zipped = gzoffset(file_.get()); zipped >= 0)
    require_within_expansion(buffer_offset_ + end_, static_cast<std::size_t>(zipped));
  if (progress_ && file_bytes_ != 0)
    progress_(static_cast<double>(gzoffset(file_.get())) / static_cast<double>(file_bytes_));
}

std::size_t InputFile::unzip(std::span<char> space) {
  const int count = gzread(file_.get(), space.data(), static_cast<unsigned>(space.size()));
  int status = Z_OK;
  gzerror(file_.get(), &status);
  if (status == Z_ERRNO) throw TraceError("cannot read it: " + std::generic_category().message(errno));
  if (status != Z_OK) {
    throw TraceError(std::string("the gzip data is ") + (status == Z_BUF_ERROR ? "cut short" : "damaged") +
                     " at or before byte " + std::to_string(gzoffset(file_.get())) + " of the file");
  }
  return static_cast<std::size_t>(count);
}

}  // namespace berth::bench
