#pragma once

#include <cstdint>
#include <memory>

#include <berth/handle.hpp>

namespace berth::detail {
class Migrations;
}  // namespace berth::detail

BERTH_BEGIN_API
namespace berth {

/// A weak, copyable view of a Handle's block, which follows it when it migrates. It expires for good when the
/// Handle is reset, unbound or destroyed, and it may outlive the allocator: it keeps only the allocator's
/// bookkeeping of blocks alive.
///
/// Const members may be called from many threads at once, and while another thread ends the Handle.
/// They throw as the Handle's do.
class HandleReference {
 public:
  HandleReference() noexcept = default;
  // NOLINTNEXTLINE(google-explicit-constructor): a Handle is passed wherever a reference is wanted.
  HandleReference(const Handle& handle) noexcept;

  [[nodiscard]] bool expired() const noexcept;
  explicit operator bool() const noexcept { return !expired(); }

  /// As on a Handle; the pin is empty if the reference has expired.
  Pin pin(Stream stream, Access access = Access::read_write) const;
  Pin pin(Access access = Access::read_write) const;

  /// As on a Handle; null if the reference has expired.
  [[nodiscard]] void* operator*() const { return pin().get(); }

 private:
  friend class detail::Migrations;

  /// A pin that is counted, and the word that it was added to. With no binding there is no pin.
  struct Count {
    detail::Binding* binding = nullptr;
    std::uint64_t word = 0;
    bool is_leaving = false;  ///< For another allocator, so the pin must be tried again.
  };

  [[nodiscard]] bool is_current() const noexcept;
  [[nodiscard]] Count try_add_pin() const noexcept;
  [[nodiscard]] Count add_pin() const noexcept;

  std::shared_ptr<detail::Binding> binding_;
  std::uint64_t generation_ = 0;
};

}  // namespace berth
BERTH_END_API
