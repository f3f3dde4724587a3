#include "backends/host/write_barrier.hpp"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>

#include <berth/error.hpp>

#include "core/internal/at_exit.hpp"

namespace berth::detail {
namespace {

/// UFFD_USER_MODE_ONLY, from Linux 5.11. It needs no privilege.
constexpr int user_mode_only = 1;
/// MADV_POPULATE_READ, from Linux 5.14.
constexpr int populate_for_reading = 22;

uffdio_range range_of(HostBytes pages) noexcept {
  return {reinterpret_cast<std::uintptr_t>(pages.data()), pages.size()};
}

int open_userfaultfd(int flags) noexcept {
  return static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | flags));
}

}  // namespace

WriteBarrier::WriteBarrier() try {
  reopen();
  if (!descriptor_.is_open()) throw_system_failure("userfaultfd");
  std::byte* const trial = map_anywhere(system_page(), PROT_READ | PROT_WRITE);
  if (trial == nullptr) throw_system_failure("mmap");
  const AtExit unmap([&] { munmap(trial, system_page()); });
  const Hold hold(*this, {trial, system_page()});
} catch (const Error& error) {
  throw Error(ErrorCode::unsupported, std::string("this system cannot hold writes back: ") + error.what());
}

void WriteBarrier::reopen() noexcept {
  descriptor_.reset(open_userfaultfd(0));
  holds_system_calls_ = descriptor_.is_open();
  if (!holds_system_calls_) descriptor_.reset(open_userfaultfd(user_mode_only));
  if (!descriptor_.is_open()) return;
  // If this fails, so does each hold.
  uffdio_api handshake{.api = UFFD_API, .features = UFFD_FEATURE_PAGEFAULT_FLAG_WP, .ioctls = 0};
  ioctl(descriptor_.get(), UFFDIO_API, &handshake);
}

WriteBarrier::Hold::Hold(const WriteBarrier& barrier, HostBytes pages)
    : descriptor_(barrier.descriptor_.get()), pages_(pages) {
  uffdio_register registration{
      .range = range_of(pages), .mode = UFFDIO_REGISTER_MODE_WP | UFFDIO_REGISTER_MODE_MISSING, .ioctls = 0};
  uffdio_writeprotect protection{.range = range_of(pages), .mode = UFFDIO_WRITEPROTECT_MODE_WP};
  // Only a page that is present can be protected.
  if (madvise(pages.data(), pages.size(), populate_for_reading) != 0) throw_system_failure("madvise");
  if (ioctl(descriptor_, UFFDIO_REGISTER, &registration) != 0) throw_system_failure("userfaultfd");
  AtExit undo([&] { let_go(); });
  if (ioctl(descriptor_, UFFDIO_WRITEPROTECT, &protection) != 0) throw_system_failure("userfaultfd");
  undo.cancel();
}

void WriteBarrier::Hold::let_go() const noexcept {
  uffdio_range range = range_of(pages_);
  uffdio_writeprotect protection{.range = range, .mode = 0};
  // The first two fail where the pages have been replaced.
  ioctl(descriptor_, UFFDIO_WRITEPROTECT, &protection);
  ioctl(descriptor_, UFFDIO_UNREGISTER, &range);
  ioctl(descriptor_, UFFDIO_WAKE, &range);
}

}  // namespace berth::detail
