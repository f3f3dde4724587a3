#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <string>
#include <utility>

#include <berth/size.hpp>

#include "core/internal/at_exit.hpp"
#include "core/internal/files.hpp"
#include "core/internal/signals.hpp"

// The table in shared memory that has the figures of each process of `berth run`.

namespace berth::python {

struct JobFigures {
  std::uint64_t is_used, peak_live_bytes, peak_reserved_bytes, remapped_bytes, backend_calls, driver_calls,
      host_waits, spilled_bytes, restored_bytes, spill_wait_ns, missed_uses;
};

struct JobRow {
  static constexpr std::size_t columns = 64;

  pid_t process;
  std::uint32_t ended_before;  ///< The first later row whose process found this one gone, or 0.
  std::uint64_t runtimes, peak_resident_bytes, unserved_resident_bytes;
  std::array<JobFigures, columns> allocators;  ///< The host's, and then each GPU's.
};

/// A file in the memory of the job's first process, with whole pages for each row. It is locked while it is
/// open.
class JobTable {
 public:
  /// A path in /proc, and an inode: the descriptor there may have been closed, and stand for another file
  /// now.
  using Name = std::pair<std::string, ino_t>;

  /// A server may fork for ever.
  static constexpr std::size_t most_rows = 4096;

  /// An empty table, which lasts as long as this process.
  [[nodiscard]] static Name make() {
    const int file = memfd_create("berth-job", MFD_CLOEXEC);
    if (file < 0) return {};
    return {"/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(file),
            detail::identity_of(file).second};
  }

  /// One that cannot be opened has no rows, and takes none.
  explicit JobTable(const Name& name) noexcept {
    struct stat status {};
    if (stat(name.first.c_str(), &status) != 0 || status.st_ino != name.second || status.st_nlink != 0)
      return;
    file_ = open(name.first.c_str(), O_RDWR | O_CLOEXEC);
    if (file_ < 0) return;
    while (flock(file_, LOCK_EX) != 0 && errno == EINTR) continue;
    if (fstat(file_, &status) == 0) rows_ = static_cast<std::size_t>(status.st_size) / stride_;
  }
  JobTable(const JobTable&) = delete;
  JobTable& operator=(const JobTable&) = delete;
  ~JobTable() {
    if (file_ >= 0 && flock(file_, LOCK_UN) == 0) close(file_);
  }

  template <class Visitor>
  void for_each(Visitor visit) const {
    auto* const all = static_cast<std::byte*>(map(0, rows_));
    if (all == nullptr) return;
    const detail::AtExit unmap([&] { munmap(all, rows_ * stride_); });
    for (std::size_t row = 0; row < rows_; ++row) visit(*reinterpret_cast<JobRow*>(all + row * stride_));
  }

  /// A row for this process, which stays mapped; or null.
  [[nodiscard]] JobRow* add() const noexcept {
    const auto size = static_cast<off_t>((rows_ + 1) * stride_);
    if (file_ < 0 || rows_ == most_rows || (detail::QuietWrites(), ftruncate(file_, size)) != 0)
      return nullptr;
    for_each([&](JobRow& row) {
      if (row.ended_before == 0 && kill(row.process, 0) != 0 && errno == ESRCH)
        row.ended_before = static_cast<std::uint32_t>(rows_);
    });
    auto* const row = static_cast<JobRow*>(map(rows_, 1));
    if (row != nullptr) row->process = getpid();
    return row;
  }

 private:
  [[nodiscard]] void* map(std::size_t first, std::size_t rows) const noexcept {
    void* const pages = mmap(nullptr, rows * stride_, PROT_READ | PROT_WRITE, MAP_SHARED, file_,
                             static_cast<off_t>(first * stride_));
    return pages != MAP_FAILED ? pages : nullptr;
  }

  std::size_t stride_ = align_up(sizeof(JobRow), static_cast<std::size_t>(sysconf(_SC_PAGESIZE)));
  int file_ = -1;
  std::size_t rows_ = 0;
};

}  // namespace berth::python
