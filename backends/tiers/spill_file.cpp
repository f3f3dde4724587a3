#include "backends/tiers/spill_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <berth/size.hpp>

namespace berth::detail {
namespace {

struct flock lock_on(short type, off_t begin, off_t end) noexcept {
  struct flock lock {};
  lock.l_type = type;
  lock.l_whence = SEEK_SET;
  lock.l_start = begin;
  lock.l_len = end - begin;
  return lock;
}

}  // namespace

SpillFile::SpillFile(const std::string& folder) : descriptor_(open_unnamed_file(folder, S_IRUSR | S_IWUSR)) {}

bool SpillFile::is_replaced() const noexcept {
  struct stat status {};
  return descriptor() >= 0 && !is_open() && fstat(descriptor(), &status) == 0 && S_ISREG(status.st_mode);
}

SpillFile::HeldRoom SpillFile::start_room() const {
  HeldRoom room(1);
  room.front().first_fork = forks_;
  return room;
}

std::size_t SpillFile::size_for(std::size_t bytes) {
  if (extents_.free_bytes() < bytes) take_back_from_children();
  return size_ + bytes - std::min(bytes, extents_.free_bytes());
}

Extents::Lease SpillFile::take(std::size_t bytes) {
  if (const std::size_t missing = bytes - std::min(bytes, extents_.free_bytes()); missing != 0) {
    extents_.add(size_, missing);
    size_ += missing;
  }
  return extents_.take(bytes);
}

Extents::Lease SpillFile::take_run(std::size_t bytes, std::size_t alignment) {
  if (Extents::Lease lease = extents_.take_run(bytes, alignment); !lease.runs().empty()) return lease;
  take_back_from_children();
  if (Extents::Lease lease = extents_.take_run(bytes, alignment); !lease.runs().empty()) return lease;
  const std::size_t added = align_up(size_, alignment) + bytes - size_;
  extents_.add(size_, added);
  size_ += added;
  return extents_.take_run(bytes, alignment);
}

void SpillFile::retire(HeldRoom& room) noexcept {
  if (is_inherited_ || room.front().first_fork == forks_) return room.clear();
  room.front().end_fork = forks_;
  const std::lock_guard guard(retired_lock_);
  retired_.splice(retired_.end(), room);
}

void SpillFile::take_back_from_children() {
  for (std::unique_lock lock(retired_lock_); !retired_.empty();) {
    std::list<Room>& alike = left_to_children_[{retired_.front().first_fork, retired_.front().end_fork}];
    alike.splice(alike.end(), retired_, retired_.begin());
  }
  std::erase_if(left_to_children_, [&](const auto& entry) { return !has_child_among(entry.first); });
}

bool SpillFile::has_child_among(Forks forks) const noexcept {
  struct flock lock = lock_on(F_WRLCK, forks.first, forks.second);
  return fcntl(descriptor(), F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

void SpillFile::trim() {
  take_back_from_children();
  const Extents::Lease free = extents_.take(extents_.free_bytes());
  for (const auto& [start, bytes] : free.runs()) {
    // Some file systems cannot. The room is then only reused.
    static_cast<void>(fallocate(descriptor(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                static_cast<off_t>(start), static_cast<off_t>(bytes)));
  }
}

bool SpillFile::before_fork() noexcept try {
  // Opened anew, since such a lock lasts until the last copy of its descriptor is closed.
  childs_lock_.reset(open(path_of_descriptor(descriptor()).c_str(), O_RDONLY | O_CLOEXEC));
  const struct flock lock = lock_on(F_RDLCK, forks_, forks_ + 1);
  ++forks_;
  return childs_lock_.is_open() && fcntl(childs_lock_.get(), F_OFD_SETLK, &lock) == 0;
} catch (const std::bad_alloc&) {
  return false;
}

void SpillFile::after_fork(bool is_child) noexcept {
  is_inherited_ = is_child;
  if (!is_child) childs_lock_.reset();
}

}  // namespace berth::detail
