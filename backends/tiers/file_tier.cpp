#include <fcntl.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cerrno>
#include <mutex>

#include "backends/host/mappings.hpp"
#include "backends/tiers/file_keeper.hpp"
#include "backends/tiers/host_pieces.hpp"
#include "backends/tiers/limited_tier.hpp"
#include "backends/tiers/spill_file.hpp"
#include "backends/tiers/tiers.hpp"
#include "core/internal/pageable_memory.hpp"
#include "core/internal/process_limits.hpp"
#include "core/internal/signals.hpp"

namespace berth::detail {
namespace {

/// A smaller write is slower, and a larger one has left the cache by the time of its checksum.
constexpr std::size_t file_piece_bytes = 1_MiB;

class FileTier final : public LimitedTier {
 public:
  FileTier(std::size_t limit, std::string folder) : LimitedTier("file", limit), folder_(std::move(folder)) {
    if (open_file()) return;
    throw Error(ErrorCode::file_failure, "cannot make a spill file in " + quote(folder_) + ": " +
                                             last_system_error() +
                                             "; choose another folder with the option 'dir'");
  }

  std::unique_ptr<TierCopy> store(const DeviceBytes& from) override {
    std::unique_ptr<Copy> copy = take_room(from.size);
    const SpillFile& file = *copy->file;
    pieces_.read(from, [&](std::size_t at, std::span<std::byte> piece) {
      write(file, copy->room.front().pieces[at / file_piece_bytes], piece);
    });
    return copy;
  }

  [[nodiscard]] bool stores_side_by_side(const Backend& device) const noexcept override {
    return is_ordinary_memory(device);
  }

  std::unique_ptr<PageKeeper> make_page_keeper(Backend& device) override {
    if (PageableMemory::of(device) == nullptr)
      throw Error(ErrorCode::unsupported, "the backend is not 'host'");
    return make_file_keeper([this](std::span<std::byte> bytes) {
      auto copy = std::make_unique<WholeCopy>(take_run(bytes.size()));
      write(*copy->stored->file, copy->piece(), bytes);
      return copy;
    });
  }

  void trim() override {
    if (file_.use_count() == 1 && file_->size() != 0) file_.reset();
    if (file_ != nullptr && file_->is_open()) file_->trim();
  }

  void before_fork() noexcept override {
    // With no block in it, the child has no use for the file.
    is_file_shared_ = file_.use_count() > 1;
    may_write_on_ = !is_file_shared_ || (file_->is_open() && file_->before_fork());
  }

  /// A file that is not written again goes with the last of its blocks.
  void after_fork(bool is_child) noexcept override {
    if (is_file_shared_) file_->after_fork(is_child);
    if (is_child || !may_write_on_) file_.reset();
  }

 private:
  using Piece = SpillFile::Piece;

  struct Copy final : TierCopy {
    Copy(FileTier& owner, std::size_t bytes) : tier(owner), share(owner, bytes), file(owner.file_) {}
    Copy(const Copy&) = delete;
    Copy& operator=(const Copy&) = delete;
    ~Copy() override { file->retire(room); }

    void load(const DeviceBytes& to) override {
      tier.pieces_.write(to, [&](std::size_t offset, std::span<std::byte> piece) {
        tier.read(*file, room.front().pieces[offset / file_piece_bytes], piece);
      });
    }

    [[nodiscard]] bool loads_side_by_side(const Backend& device) const noexcept override {
      return is_ordinary_memory(device);
    }

    FileTier& tier;
    Share share;
    std::shared_ptr<SpillFile> file;
    SpillFile::HeldRoom room = file->start_room();
  };

  /// One that is a single piece, in a single run.
  struct WholeCopy final : FileCopy {
    explicit WholeCopy(std::unique_ptr<Copy> copy) noexcept : stored(std::move(copy)) {}

    [[nodiscard]] Piece& piece() const noexcept { return stored->room.front().pieces.front(); }
    [[nodiscard]] Run run() const noexcept override {
      const auto [start, bytes] = *piece().lease.runs().begin();
      return {stored->file->descriptor(), static_cast<off_t>(start), bytes};
    }
    void read(std::span<std::byte> to) override { stored->tier.read(*stored->file, piece(), to); }
    [[nodiscard]] bool matches(std::span<const std::byte> bytes) const noexcept override {
      return stored->file->is_open() && checksum_of(bytes) == piece().checksum;
    }

    std::unique_ptr<Copy> stored;
  };

  [[nodiscard]] bool open_file() {
    file_ = std::make_shared<SpillFile>(folder_);
    if (file_->descriptor() < 0) file_.reset();
    return file_ != nullptr;
  }

  /// A copy with all its room in the file, and nothing written.
  [[nodiscard]] std::unique_ptr<Copy> take_room(std::size_t bytes) {
    const std::lock_guard guard(room_lock_);
    require_file();
    bytes = align_up(bytes, Extents::grain);
    auto copy = std::make_unique<Copy>(*this, bytes);
    const std::size_t old_size = file_->size();
    if (const std::size_t size = file_->size_for(bytes);
        size > old_size && size > process_limit(RLIMIT_FSIZE))
      refuse("is at the limit on the size of files (ulimit -f), " + format_size(process_limit(RLIMIT_FSIZE)));
    for (std::size_t done = 0; done < bytes; done += file_piece_bytes)
      copy->room.front().pieces.push_back({file_->take(std::min(file_piece_bytes, bytes - done)), 0});
    allot_from(old_size);
    return copy;
  }

  /// The same as one piece that can be mapped.
  [[nodiscard]] std::unique_ptr<Copy> take_run(std::size_t bytes) {
    const std::lock_guard guard(room_lock_);
    require_file();
    auto copy = std::make_unique<Copy>(*this, bytes);
    const std::size_t old_size = file_->size();
    copy->room.front().pieces.push_back({file_->take_run(bytes, system_page()), 0});
    allot_from(old_size);
    return copy;
  }

  void require_file() {
    if ((file_ == nullptr || file_->is_replaced()) && !open_file())
      refuse("cannot make a file in " + quote(folder_) + ": " + last_system_error());
  }

  /// Writes are a quarter faster where the disk is allotted already. If it cannot be, they say why.
  void allot_from(std::size_t old_size) const noexcept {
    const std::size_t added = file_->size() - old_size;
    if (added < file_piece_bytes) return;
    const QuietWrites quiet;
    fallocate(file_->descriptor(), 0, static_cast<off_t>(old_size), static_cast<off_t>(added));
  }

  void write(const SpillFile& file, Piece& piece, std::span<std::byte> from) const {
    piece.lease.for_each(from.size(), [&](std::uint64_t start, std::size_t offset, std::size_t bytes) {
      if (!(QuietWrites(), transfer_all(pwrite, file.descriptor(), from.subspan(offset, bytes), start)))
        refuse("cannot write in " + quote(folder_) + ": " +
               (errno != 0 ? last_system_error() : "the write fell short"));
    });
    // Afterwards, since the write has brought the piece into the cache.
    piece.checksum = checksum_of(from);
  }

  void read(const SpillFile& file, const Piece& piece, std::span<std::byte> to) const {
    const auto fail = [&](const std::string& cause) {
      throw Error(ErrorCode::file_failure,
                  "a block cannot come back from the spill file in " + quote(folder_) + ": " + cause);
    };
    piece.lease.for_each(to.size(), [&](std::uint64_t start, std::size_t offset, std::size_t bytes) {
      if (!transfer_all(pread, file.descriptor(), to.subspan(offset, bytes), start))
        fail(errno != 0 ? last_system_error() : "the file has been cut short");
    });
    if (checksum_of(to) != piece.checksum) fail("it is damaged, as its checksum shows");
  }

  std::string folder_;
  std::mutex room_lock_;             ///< For stores that run side by side.
  std::shared_ptr<SpillFile> file_;  ///< Null until the next store, in a child or after a trim.
  bool is_file_shared_ = false;      ///< By the latest fork.
  bool may_write_on_ = true;
  HostPieces pieces_{file_piece_bytes};
};

}  // namespace

std::uint64_t checksum_of(std::span<const std::byte> bytes) noexcept {
  return XXH3_64bits(bytes.data(), bytes.size());
}

std::shared_ptr<Tier> make_file_tier(std::size_t limit, std::string folder) {
  return std::make_shared<FileTier>(limit, std::move(folder));
}

}  // namespace berth::detail
