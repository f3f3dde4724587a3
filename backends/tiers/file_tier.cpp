#include <fcntl.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <mutex>

#include "backends/host/mappings.hpp"
#include "backends/tiers/file_keeper.hpp"
#include "backends/tiers/host_pieces.hpp"
#include "backends/tiers/limited_tier.hpp"
#include "backends/tiers/spill_file.hpp"
#include "backends/tiers/tiers.hpp"
#include "core/internal/at_exit.hpp"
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
    if (open_file(lanes_.front())) return;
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
      Lane& lane = enter_a_lane();
      const AtExit leave([&] { --lane.writers; });
      auto copy = std::make_unique<WholeCopy>(take_run(lane, bytes.size()));
      write(*copy->stored->file, copy->piece(), bytes);
      return copy;
    });
  }

  void trim() override {
    for (Lane& lane : lanes_) {
      if (lane.file.use_count() == 1 && lane.file->size() != 0) lane.file.reset();
      if (lane.file != nullptr && lane.file->is_open()) lane.file->trim();
    }
  }

  void before_fork() noexcept override {
    for (Lane& lane : lanes_) {
      // With no block in it, the child has no use for the file.
      lane.is_shared = lane.file.use_count() > 1;
      lane.may_write_on = !lane.is_shared || (lane.file->is_open() && lane.file->before_fork());
    }
  }

  /// A file that is not written again goes with the last of its blocks.
  void after_fork(bool is_child) noexcept override {
    for (Lane& lane : lanes_) {
      if (lane.is_shared) lane.file->after_fork(is_child);
      if (is_child || !lane.may_write_on) lane.file.reset();
    }
  }

 private:
  using Piece = SpillFile::Piece;

  /// The kernel lets one thread at a time write a file. So those that spill in place each get their own.
  struct Lane {
    std::shared_ptr<SpillFile> file;  ///< Null until it is needed, also in a child or after a trim.
    std::atomic<int> writers = 0;
    bool is_shared = false;  ///< By the latest fork.
    bool may_write_on = true;
  };

  struct Copy final : TierCopy {
    Copy(FileTier& owner, const Lane& lane, std::size_t bytes)
        : tier(owner), share(owner, bytes), file(lane.file) {}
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

  [[nodiscard]] bool open_file(Lane& lane) const {
    lane.file = std::make_shared<SpillFile>(folder_);
    if (lane.file->descriptor() < 0) lane.file.reset();
    return lane.file != nullptr;
  }

  /// The least busy one. Among those it prefers free room, so that the files grow only when they must.
  [[nodiscard]] Lane& enter_a_lane() {
    const std::lock_guard guard(room_lock_);
    Lane& lane = *std::ranges::max_element(lanes_, {}, [](const Lane& one) {
      return std::pair(-one.writers, one.file != nullptr ? one.file->free_bytes() : 0);
    });
    ++lane.writers;
    return lane;
  }

  /// A copy with all its room in the first file, and nothing written.
  [[nodiscard]] std::unique_ptr<Copy> take_room(std::size_t bytes) {
    const std::lock_guard guard(room_lock_);
    SpillFile& file = file_of(lanes_.front());
    bytes = align_up(bytes, Extents::grain);
    auto copy = std::make_unique<Copy>(*this, lanes_.front(), bytes);
    const std::size_t old_size = file.size();
    if (const std::size_t size = file.size_for(bytes); size > old_size && size > process_limit(RLIMIT_FSIZE))
      refuse("is at the limit on the size of files (ulimit -f), " + format_size(process_limit(RLIMIT_FSIZE)));
    for (std::size_t done = 0; done < bytes; done += file_piece_bytes)
      copy->room.front().pieces.push_back({file.take(std::min(file_piece_bytes, bytes - done)), 0});
    allot_from(file, old_size);
    return copy;
  }

  /// The same as one piece that can be mapped.
  [[nodiscard]] std::unique_ptr<Copy> take_run(Lane& lane, std::size_t bytes) {
    const std::lock_guard guard(room_lock_);
    SpillFile& file = file_of(lane);
    auto copy = std::make_unique<Copy>(*this, lane, bytes);
    const std::size_t old_size = file.size();
    copy->room.front().pieces.push_back({file.take_run(bytes, system_page()), 0});
    allot_from(file, old_size);
    return copy;
  }

  [[nodiscard]] SpillFile& file_of(Lane& lane) const {
    if ((lane.file == nullptr || lane.file->is_replaced()) && !open_file(lane))
      refuse("cannot make a file in " + quote(folder_) + ": " + last_system_error());
    return *lane.file;
  }

  /// Writes are a quarter faster where the disk is allotted already. If it cannot be, they say why.
  static void allot_from(const SpillFile& file, std::size_t old_size) noexcept {
    const std::size_t added = file.size() - old_size;
    if (added < file_piece_bytes) return;
    const QuietWrites quiet;
    fallocate(file.descriptor(), 0, static_cast<off_t>(old_size), static_cast<off_t>(added));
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
  std::mutex room_lock_;  ///< For stores that run side by side.
  std::array<Lane, 4> lanes_;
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
