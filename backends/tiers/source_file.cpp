#include "backends/tiers/source_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <optional>

#include <berth/error.hpp>
#include <berth/size.hpp>

#include "backends/host/mappings.hpp"
#include "core/internal/files.hpp"
#include "core/internal/text.hpp"

namespace berth::detail {
namespace {

struct SourceFile {
  explicit SourceFile(std::string name) : path(std::move(name)) {}

  [[noreturn]] void fail(const std::string& cause) const {
    throw Error(ErrorCode::file_failure, "a tensor cannot be read from " + quote(path) + ": " + cause);
  }

  std::string path;
  Descriptor descriptor{open(path.c_str(), O_RDONLY | O_CLOEXEC)};
};

class SourceCopy final : public FileCopy {
 public:
  SourceCopy(std::shared_ptr<const SourceFile> file, std::uint64_t position, std::size_t bytes) noexcept
      : file_(std::move(file)), position_(position), bytes_(bytes) {}

  void read(std::span<std::byte> all) override {
    if (!file_->descriptor.is_open()) file_->fail("the program has closed Berth's descriptor");
    if (!transfer_all(pread, file_->descriptor.get(), all.first(bytes_), position_))
      file_->fail(errno != 0 ? last_system_error() : "the file has been cut short");
    std::ranges::fill(all.subspan(bytes_), std::byte{});
    const std::uint64_t checksum = checksum_of(all);
    if (checksum != checksum_.value_or(checksum)) file_->fail("the file has changed, as a checksum shows");
    checksum_ = checksum;
  }

  /// A mapping that reached further past the file's end would fault.
  [[nodiscard]] Run run() const noexcept override {
    return {file_->descriptor.get(), static_cast<off_t>(position_), align_up(bytes_, system_page())};
  }

  [[nodiscard]] bool matches(std::span<const std::byte> bytes) const noexcept override {
    return file_->descriptor.is_open() && checksum_ == checksum_of(bytes);
  }

 private:
  std::shared_ptr<const SourceFile> file_;
  std::uint64_t position_;
  std::size_t bytes_;  ///< Those that the file has.
  std::optional<std::uint64_t> checksum_;
};

}  // namespace

std::vector<std::unique_ptr<FileCopy>> copies_in_source_file(const std::string& path, std::size_t bytes,
                                                             std::size_t part) {
  const auto file = std::make_shared<const SourceFile>(path);
  struct stat status {};
  if (!file->descriptor.is_open() || fstat(file->descriptor.get(), &status) != 0)
    file->fail(last_system_error());
  const auto size = static_cast<std::size_t>(status.st_size);
  std::vector<std::unique_ptr<FileCopy>> copies;
  for (std::size_t at = 0; at < bytes; at += part)
    copies.push_back(std::make_unique<SourceCopy>(file, at, std::min(part, size - std::min(at, size))));
  return copies;
}

}  // namespace berth::detail
