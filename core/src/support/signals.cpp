#include "core/internal/signals.hpp"

#include <cerrno>
#include <ctime>

namespace berth::detail {

SignalsBlocked::SignalsBlocked() noexcept {
  sigset_t all{};
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before_);
}

SignalsBlocked::~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

QuietWrites::QuietWrites() noexcept {
  sigset_t both{};
  sigemptyset(&both);
  sigaddset(&both, SIGPIPE);
  sigaddset(&both, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &both, &before_);
  errno = 0;
}

QuietWrites::~QuietWrites() {
  const int error = errno;
  if (error == EPIPE || error == EFBIG) {
    sigset_t raised{};
    sigemptyset(&raised);
    sigaddset(&raised, error == EPIPE ? SIGPIPE : SIGXFSZ);
    const timespec at_once{};
    sigtimedwait(&raised, nullptr, &at_once);
  }
  pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  errno = error;
}

}  // namespace berth::detail
