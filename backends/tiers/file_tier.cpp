#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "backends/tiers/extents.hpp"
#include "backends/tiers/host_pieces.hpp"
#include "backends/tiers/limited_tier.hpp"
#include "backends/tiers/tiers.hpp"

namespace berth::detail {
namespace {

/// A smaller write is slower, and a larger one has left the cache by the time of its checksum.
constexpr std::size_t file_piece_bytes = 1_MiB;

std::string last_system_error() { return std::generic_category().message(errno); }

/// A file that only its owner may open, and that has no name, so that it goes with the process.
struct SpillFile {
  explicit SpillFile(const std::string& folder)
      : descriptor(open(folder.c_str(), O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR)) {
    if (descriptor >= 0 || (errno != EOPNOTSUPP && errno != EISDIR)) return;
    // On some file systems, such as NFS, it must have a name for a moment.
    std::string path = folder + "/.berth-spill-XXXXXX";
    descriptor = mkostemp(path.data(), O_CLOEXEC);
    if (descriptor >= 0) unlink(path.c_str());
  }
  SpillFile(const SpillFile&) = delete;
  SpillFile& operator=(const SpillFile&) = delete;
  ~SpillFile() {
    if (descriptor >= 0) close(descriptor);
  }

  int descriptor;
  std::size_t size = 0;
  Extents extents;
};

/// Calls `pread` or `pwrite` until all is done. After a failure `errno` says why, and is 0 at the file's end.
template <class Call>
bool transfer_all(Call call, int descriptor, std::span<std::byte> bytes, std::uint64_t position) {
  while (!bytes.empty()) {
    errno = 0;
    const ssize_t done = call(descriptor, bytes.data(), bytes.size(), static_cast<off_t>(position));
    if (done < 0 && errno == EINTR) continue;
    if (done <= 0) return false;
    bytes = bytes.subspan(static_cast<std::size_t>(done));
    position += static_cast<std::size_t>(done);
  }
  return true;
}

class FileTier final : public LimitedTier {
 public:
  FileTier(std::size_t limit, std::string folder) : LimitedTier("file", limit), folder_(std::move(folder)) {
    if (open_file()) return;
    throw Error(ErrorCode::file_failure, "cannot make a spill file in " + quote(folder_) + ": " +
                                             last_system_error() +
                                             "; choose another folder with the option 'dir'");
  }

  std::unique_ptr<TierCopy> store(const DeviceBytes& from) override {
    if (file_ == nullptr && !open_file())
      refuse("cannot make a file in " + quote(folder_) + ": " + last_system_error());
    auto copy = std::make_unique<Copy>(*this, align_up(from.size, Extents::grain));
    pieces_.read(from, [&](std::size_t /*offset*/, std::span<std::byte> piece) {
      Extents::Lease lease = take(align_up(piece.size(), Extents::grain));
      lease.for_each(piece.size(), [&](std::uint64_t start, std::size_t offset, std::size_t bytes) {
        if (!transfer_all(pwrite, file_->descriptor, piece.subspan(offset, bytes), start))
          refuse("cannot write in " + quote(folder_) + ": " +
                 (errno != 0 ? last_system_error() : "the write fell short"));
      });
      // Afterwards, since the write has brought the piece into the cache.
      copy->pieces.push_back({std::move(lease), XXH3_64bits(piece.data(), piece.size())});
    });
    return copy;
  }

  void trim() override {
    if (file_.use_count() == 1 && file_->size != 0) file_.reset();
  }

  /// Both processes have blocks in the file, so neither writes to it again. It goes with the last of those.
  void after_fork() noexcept override { file_.reset(); }

 private:
  struct Piece {
    Extents::Lease lease;
    std::uint64_t checksum;
  };

  struct Copy final : TierCopy {
    Copy(FileTier& owner, std::size_t bytes) : tier(owner), share(owner, bytes), file(owner.file_) {}
    void load(const DeviceBytes& to) override {
      tier.pieces_.write(to, [&](std::size_t offset, std::span<std::byte> piece) {
        tier.read(*file, pieces[offset / file_piece_bytes], piece);
      });
    }

    FileTier& tier;
    Share share;
    std::shared_ptr<SpillFile> file;
    std::vector<Piece> pieces;
  };

  [[nodiscard]] bool open_file() {
    file_ = std::make_shared<SpillFile>(folder_);
    if (file_->descriptor < 0) file_.reset();
    return file_ != nullptr;
  }

  [[nodiscard]] Extents::Lease take(std::size_t bytes) {
    const std::size_t missing = bytes - std::min(bytes, file_->extents.free_bytes());
    if (missing != 0) {
      // Past this limit a write would raise SIGXFSZ, which ends the process.
      if (rlimit most{}; getrlimit(RLIMIT_FSIZE, &most) == 0 && file_->size + missing > most.rlim_cur)
        refuse("is at the limit on the size of files (ulimit -f), " + format_size(most.rlim_cur));
      file_->extents.add(file_->size, missing);
      file_->size += missing;
    }
    return file_->extents.take(bytes);
  }

  void read(const SpillFile& file, const Piece& piece, std::span<std::byte> to) const {
    const auto fail = [&](const std::string& cause) {
      throw Error(ErrorCode::file_failure,
                  "a block cannot come back from the spill file in " + quote(folder_) + ": " + cause);
    };
    piece.lease.for_each(to.size(), [&](std::uint64_t start, std::size_t offset, std::size_t bytes) {
      if (!transfer_all(pread, file.descriptor, to.subspan(offset, bytes), start))
        fail(errno != 0 ? last_system_error() : "the file has been cut short");
    });
    if (XXH3_64bits(to.data(), to.size()) != piece.checksum) fail("it is damaged, as its checksum shows");
  }

  std::string folder_;
  std::shared_ptr<SpillFile> file_;  ///< Null until the next store, after a fork or a trim.
  HostPieces pieces_{file_piece_bytes};
};

}  // namespace

std::shared_ptr<Tier> make_file_tier(std::size_t limit, std::string folder) {
  return std::make_shared<FileTier>(limit, std::move(folder));
}

}  // namespace berth::detail
