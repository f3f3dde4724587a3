#pragma once

#include <csignal>

namespace berth::detail {

/// Holds back every signal from this thread for a scope. A thread that is started meanwhile keeps that mask.
class SignalsBlocked {
 public:
  SignalsBlocked() noexcept;
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked();

 private:
  sigset_t before_{};
};

/// For a scope, a write to a closed pipe or past `ulimit -f` fails without the signal that would end the
/// process. It goes by `errno`, so the write must be the last call in the scope.
class QuietWrites {
 public:
  QuietWrites() noexcept;
  QuietWrites(const QuietWrites&) = delete;
  QuietWrites& operator=(const QuietWrites&) = delete;
  ~QuietWrites();

 private:
  sigset_t before_{};
};

}  // namespace berth::detail
