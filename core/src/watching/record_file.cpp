#include "core/src/watching/record_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

#include <berth/error.hpp>
#include <berth/size.hpp>

#include "core/internal/signals.hpp"
#include "core/internal/text.hpp"

namespace berth::detail {
namespace {

/// Less compresses badly. More would take several pages to rewrite, between which a kill could come.
constexpr std::size_t most_loose_bytes = 8_KiB;

std::string expand(const std::string& pattern) {
  std::string path;
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    if (pattern[i] != '%') {
      path += pattern[i];
    } else if (pattern[++i] == 'p') {
      path += std::to_string(getpid());
    } else if (pattern[i] == '%') {
      path += '%';
    } else {
      throw Error(ErrorCode::invalid_spec, "option 'record': in " + quote(pattern) +
                                               ", write %p for the process id and %% for a percent sign");
    }
  }
  return path;
}

/// `run.csv` becomes `run.1234.csv`, and then `run.1234-2.csv`.
std::string with_process_id(const std::string& path, int attempt) {
  return with_tag(path, std::to_string(getpid()) + (attempt == 1 ? "" : "-" + std::to_string(attempt)));
}

std::string failure_text(const std::string& path, int error) {
  return "cannot write the recording '" + printable(path) + "': " + std::generic_category().message(error);
}

}  // namespace

RecordFile::RecordFile(std::string pattern) : pattern_(std::move(pattern)) {
  std::error_code ignored;
  folder_ = std::filesystem::current_path(ignored);
  if (pattern_.ends_with(".gz")) gzip_.emplace();
}

void RecordFile::open() {
  const std::string path = std::filesystem::path(folder_) / expand(pattern_);
  const bool is_parents = path == first_path_;
  if (first_path_.empty()) first_path_ = path;
  if (!is_parents && try_open(path)) return;
  for (int attempt = 1; !try_open(with_process_id(path, attempt));) ++attempt;
}

bool RecordFile::try_open(const std::string& path) {
  path_ = path;
  size_ = packed_size_ = 0;
  loose_text_.clear();
  descriptor_.reset(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  if (!is_open()) throw Error(ErrorCode::file_failure, failure_text(path, errno));
  struct stat status {};
  is_regular_ = fstat(descriptor_.get(), &status) != 0 || S_ISREG(status.st_mode);
  if (!is_regular_) return true;
  // A file system without locks gives another error, and is written all the same.
  const bool is_taken = flock(descriptor_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  if (!is_taken && ftruncate(descriptor_.get(), 0) == 0) return true;
  const int error = errno;
  close();
  if (!is_taken) throw Error(ErrorCode::file_failure, failure_text(path, error));
  return false;
}

void RecordFile::append(std::string_view text) {
  if (!descriptor_.is_open()) {
    close();
    throw Error(ErrorCode::file_failure, "the program has closed the recording '" + printable(path_) +
                                             "'. It ends here, and the allocator goes on.");
  }
  if (!gzip_) return write_at(size_, text);
  if (!is_regular_)
    return write_at(size_, text.size() < most_loose_bytes ? gzip_->stored(text) : gzip_->compressed(text));
  loose_text_ += text;
  loose_text_.size() < most_loose_bytes ? write_at(size_, gzip_->stored(text)) : pack();
}

void RecordFile::pack() {
  const std::string member = gzip_->compressed(loose_text_);
  // What goes past the end comes first, so that a full disk leaves the file as it was.
  const std::size_t replaced = std::min(member.size(), size_ - packed_size_);
  write_at(size_, std::string_view(member).substr(replaced));
  write_at(packed_size_, std::string_view(member).substr(0, replaced));
  size_ = packed_size_ += member.size();
  loose_text_.clear();
  if (ftruncate(descriptor_.get(), static_cast<off_t>(size_)) != 0)
    throw Error(ErrorCode::file_failure, failure_text(path_, errno));
}

void RecordFile::write_at(std::size_t offset, std::string_view text) {
  for (std::string_view rest = text; !rest.empty();) {
    const auto at = static_cast<off_t>(offset + text.size() - rest.size());
    const ssize_t written =
        (QuietWrites(), is_regular_ ? pwrite(descriptor_.get(), rest.data(), rest.size(), at)
                                    : write(descriptor_.get(), rest.data(), rest.size()));
    const int error = written == 0 ? ENOSPC : errno;
    if (written > 0) rest.remove_prefix(static_cast<std::size_t>(written));
    if (written > 0 || error == EINTR) continue;
    const bool is_whole =
        ftruncate(descriptor_.get(), static_cast<off_t>(size_)) == 0 || rest.size() == text.size();
    close();
    throw Error(ErrorCode::file_failure, failure_text(path_, error) + ". It ends here" +
                                             (is_whole ? "" : ", in the middle of a row") +
                                             ", and the allocator goes on.");
  }
  size_ = std::max(size_, offset + text.size());
}

}  // namespace berth::detail
