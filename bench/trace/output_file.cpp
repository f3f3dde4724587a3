#include "bench/trace/output_file.hpp"

#include <fcntl.h>
#include <sys/sendfile.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <utility>

#include <berth/error.hpp>

#include "core/internal/at_exit.hpp"
#include "core/internal/files.hpp"
#include "core/internal/signals.hpp"
#include "core/internal/text.hpp"

namespace berth::bench {

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  std::error_code unknown;
  const std::filesystem::file_status old = std::filesystem::status(path_, unknown);
  const std::string mode = path_.ends_with(".gz") ? "we" : "weT";
  if (exists(old) && !is_regular_file(old)) {
    file_ = gzopen(path_.c_str(), mode.c_str());
  } else {
    target_ =
        exists(old) ? std::filesystem::canonical(path_, unknown) : std::filesystem::absolute(path_, unknown);
    if (exists(old)) permissions_ = old.permissions();
    draft_ = detail::open_unnamed_file(target_.parent_path(), 0666);
    if (draft_ >= 0) file_ = gzdopen(fcntl(draft_, F_DUPFD_CLOEXEC, 0), mode.c_str());
  }
  if (file_ != nullptr) return;
  if (draft_ >= 0) close(draft_);
  fail();
}

OutputFile::~OutputFile() {
  if (file_ != nullptr) gzclose(file_);
  if (draft_ >= 0) close(draft_);
}

void OutputFile::write(std::string_view bytes) {
  if (gzfwrite(bytes.data(), 1, bytes.size(), file_) != bytes.size()) fail();
}

void OutputFile::commit() {
  if (gzclose(std::exchange(file_, nullptr)) != Z_OK) fail();
  if (draft_ < 0) return;
  // A link cannot replace a file, so the draft has another name for a moment.
  const std::string part = target_.string() + ".part" + std::to_string(getpid());
  const detail::SignalsBlocked blocked;
  const detail::AtExit remove([&] { unlink(part.c_str()); });
  const std::string source = detail::path_of_descriptor(draft_);
  if (linkat(AT_FDCWD, source.c_str(), AT_FDCWD, part.c_str(), AT_SYMLINK_FOLLOW) != 0) copy_draft_to(part);
  std::error_code unknown;
  if (permissions_) std::filesystem::permissions(part, *permissions_, unknown);
  if (std::rename(part.c_str(), target_.c_str()) != 0) fail();
}

void OutputFile::copy_draft_to(const std::string& path) const {
  const int copy = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (copy < 0) fail();
  ssize_t sent = 1;
  for (off_t offset = 0; sent > 0;) sent = sendfile(copy, draft_, &offset, std::size_t{1} << 30U);
  if (close(copy) != 0 || sent < 0) fail();
}

void OutputFile::fail() const {
  const std::string cause = std::generic_category().message(errno);
  throw Error(ErrorCode::file_failure, "cannot write " + detail::printable(path_) + ": " + cause);
}

}  // namespace berth::bench
