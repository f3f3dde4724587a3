#pragma once

#include "backends/host/mappings.hpp"
#include "core/internal/files.hpp"

namespace berth::detail {

/// Makes other threads' writes to some pages wait, with no signal, so that none falls between a copy of the
/// pages and their replacement. It is a `userfaultfd` whose events no one reads. Thread-safe.
class WriteBarrier {
 public:
  /// The writes wait for as long as this lives, and so does any use of a page that has been taken away. The
  /// pages may be replaced meanwhile.
  class [[nodiscard]] Hold {
   public:
    /// The pages are anonymous. Throws `Error` with `backend_failure`.
    Hold(const WriteBarrier& barrier, HostBytes pages);
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold() { let_go(); }

   private:
    void let_go() const noexcept;

    int descriptor_;
    HostBytes pages_;
  };

  /// Throws `Error` with `unsupported` if the system does not allow it.
  WriteBarrier();

  /// Without the privilege for that, a system call fails where it would have to wait.
  [[nodiscard]] bool holds_system_calls() const noexcept { return holds_system_calls_; }
  /// For a forked child, whose descriptor stands for its parent's memory.
  void reopen() noexcept;

 private:
  Descriptor descriptor_;
  bool holds_system_calls_ = false;
};

}  // namespace berth::detail
