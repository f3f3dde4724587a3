#include "bench/trace/output_file.hpp"

#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <utility>

#include <berth/error.hpp>

#include "core/internal/text.hpp"

namespace berth::bench {

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  std::error_code unknown;
  const std::filesystem::file_status old = std::filesystem::status(path_, unknown);
  target_ = is_regular_file(old) ? std::filesystem::canonical(path_, unknown).string() : path_;
  if (is_regular_file(old) || !exists(old)) draft_ = target_ + ".part" + std::to_string(getpid());
  const std::string mode =
      std::string("we") + (draft_.empty() ? "" : "x") + (path_.ends_with(".gz") ? "" : "T");
  file_ = gzopen((draft_.empty() ? path_ : draft_).c_str(), mode.c_str());
  if (file_ == nullptr) fail();
  if (is_regular_file(old)) std::filesystem::permissions(draft_, old.permissions(), unknown);
}

OutputFile::~OutputFile() {
  if (file_ != nullptr) gzclose(file_);
  if (!draft_.empty()) unlink(draft_.c_str());
}

void OutputFile::write(std::string_view bytes) {
  if (gzfwrite(bytes.data(), 1, bytes.size(), file_) != bytes.size()) fail();
}

void OutputFile::commit() {
  if (gzclose(std::exchange(file_, nullptr)) != Z_OK) fail();
  if (!draft_.empty() && std::rename(draft_.c_str(), target_.c_str()) != 0) fail();
  draft_.clear();
}

void OutputFile::fail() const {
  const std::string cause = std::generic_category().message(errno);
  throw Error(ErrorCode::file_failure, "cannot write " + detail::printable(path_) + ": " + cause);
}

}  // namespace berth::bench
