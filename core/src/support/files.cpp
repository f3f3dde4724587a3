#include "core/internal/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "core/internal/signals.hpp"

namespace berth::detail {

int open_unnamed_file(const std::string& folder, mode_t mode) {
  int descriptor = open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
  if (descriptor >= 0 || (errno != EOPNOTSUPP && errno != EISDIR)) return descriptor;
  // On some file systems, such as NFS, it must have a name for a moment.
  std::string path = folder + "/.berth-XXXXXX";
  const SignalsBlocked blocked;
  descriptor = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor >= 0) unlink(path.c_str());
  return descriptor;
}

std::string path_of_descriptor(int descriptor) { return "/proc/self/fd/" + std::to_string(descriptor); }

FileIdentity identity_of(int descriptor) noexcept {
  struct stat status {};
  return descriptor >= 0 && fstat(descriptor, &status) == 0 ? FileIdentity(status.st_dev, status.st_ino)
                                                            : FileIdentity();
}

void Descriptor::reset(int number) noexcept {
  // The same number can only have come from a new file, after the program has closed this one.
  if (number != number_ && is_open()) close(number_);
  number_ = number;
  identity_ = identity_of(number);
}

std::string with_tag(std::string_view path, const std::string& tag) {
  const std::string_view zipped = path.ends_with(".gz") ? ".gz" : "";
  std::filesystem::path plain(path.substr(0, path.size() - zipped.size()));
  const std::string extension = plain.extension().string();
  return plain.replace_extension().string().append(".").append(tag).append(extension).append(zipped);
}

}  // namespace berth::detail
