#include "core/src/watching/record_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

#include <berth/error.hpp>

#include "core/internal/text.hpp"

namespace berth::detail {
namespace {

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
std::string with_process_id(std::filesystem::path path, int attempt) {
  const std::string tag = std::to_string(getpid()) + (attempt == 1 ? "" : "-" + std::to_string(attempt));
  return path.replace_extension(tag + path.extension().string());
}

std::string failure_text(const std::string& path, int error) {
  return "cannot write the recording '" + printable(path) + "': " + std::generic_category().message(error);
}

}  // namespace

RecordFile::RecordFile(std::string pattern) : pattern_(std::move(pattern)) {
  std::error_code ignored;
  folder_ = std::filesystem::current_path(ignored);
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
  size_ = 0;
  descriptor_ = ::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor_ < 0) throw Error(ErrorCode::file_failure, failure_text(path, errno));
  struct stat status {};
  if (fstat(descriptor_, &status) == 0 && !S_ISREG(status.st_mode)) return true;
  // A file system without locks gives another error, and is written all the same.
  const bool is_taken = flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  if (!is_taken && ftruncate(descriptor_, 0) == 0) return true;
  const int error = errno;
  close();
  if (!is_taken) throw Error(ErrorCode::file_failure, failure_text(path, error));
  return false;
}

void RecordFile::append(std::string_view text) {
  for (std::string_view rest = text; !rest.empty();) {
    const ssize_t written = write(descriptor_, rest.data(), rest.size());
    const int error = written == 0 ? ENOSPC : errno;
    if (written > 0) rest.remove_prefix(static_cast<std::size_t>(written));
    if (written > 0 || error == EINTR) continue;
    const bool is_whole =
        ftruncate(descriptor_, static_cast<off_t>(size_)) == 0 || rest.size() == text.size();
    close();
    throw Error(ErrorCode::file_failure, failure_text(path_, error) + ". It ends here" +
                                             (is_whole ? "" : ", in the middle of a row") +
                                             ", and the allocator goes on.");
  }
  size_ += text.size();
}

void RecordFile::close() noexcept {
  if (is_open()) ::close(std::exchange(descriptor_, -1));
}

}  // namespace berth::detail
