#pragma once

#include <atomic>
#include <memory>

#include <berth/check.hpp>

namespace berth::detail {

/// What a faulty backend has handed out and not got back, and how much it will give.
struct BackendAccount {
  std::atomic<std::size_t> objects{0};    ///< Segments, ranges, blocks and fences.
  std::atomic<std::size_t> bytes{0};      ///< Of segments and pages, but for a pool's.
  std::atomic<std::size_t> addresses{0};  ///< The bytes of all ranges, mapped or not.
  /// It refuses to hold more bytes than this, as if others had the rest, and its traits do not say so.
  std::size_t limit = unlimited;
  /// After so many it throws, which ends a loop that would ask for ever.
  std::size_t refusals_left = unlimited;
};

/// From here on the subject has one backend, with each call open to the armed `Fault`.
[[nodiscard]] std::shared_ptr<BackendAccount> make_backend_faulty(check::Subject& subject);

}  // namespace berth::detail
