#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <span>

#include <berth/backend.hpp>

namespace berth::detail {

/// What the core may ask of Berth's own pageable mappings beyond `Backend`. The system gives each page of
/// them memory when it is touched, so a free page can go back while its segment stays.
///
/// A span is inside one segment, and starts on a page of the system. Every member is thread-safe, and those
/// that take a span call the system.
class PageableMemory {
 public:
  using Bytes = std::span<std::byte>;
  using Duration = std::chrono::milliseconds;

  /// A huge page. Mappings are split at multiples of this, so that there are few.
  static constexpr std::size_t granule = 2_MiB;
  /// A block of this size is worth huge pages, as NumPy judges too, and is moved rather than copied.
  static constexpr std::size_t large_block = 4_MiB;
  static constexpr Duration never = Duration::max();

  /// Null for any other memory, such as a caller's or a driver's.
  [[nodiscard]] static PageableMemory* of(const Backend& backend) noexcept { return backend.pageable_; }
  /// Says that the backend's segments are such memory, which outlasts it.
  static void declare(Backend& backend, PageableMemory* memory) noexcept { backend.pageable_ = memory; }

  [[nodiscard]] virtual std::size_t page() const noexcept = 0;
  /// How long a free page is kept, if the user has said.
  [[nodiscard]] virtual std::optional<Duration> idle_time() const noexcept = 0;
  /// Whether huge pages are to be asked for under large blocks, and there alone.
  [[nodiscard]] virtual bool has_huge_pages_on_request() const noexcept = 0;
  /// For a runtime that has a switch of its own. It does not override the user's spec.
  virtual void allow_huge_pages(bool is_allowed) noexcept = 0;
  /// Whether the process can afford a call that splits a mapping. Each answer is good for one.
  [[nodiscard]] virtual bool may_split() noexcept = 0;

  virtual void set_huge(Bytes granules, bool is_huge) noexcept = 0;
  /// Gives the pages' memory back. They stay writable.
  virtual void discard(Bytes pages) noexcept = 0;
  /// The same, and they stop counting against the process's limits. Nothing may touch them until `reopen`.
  [[nodiscard]] virtual bool close(Bytes granules) noexcept = 0;
  /// Returns false if a limit refuses.
  [[nodiscard]] virtual bool reopen(Bytes granules) noexcept = 0;
  [[nodiscard]] virtual std::size_t resident_bytes(Bytes pages) const noexcept = 0;

  /// As `memcpy` from bytes that are about to be freed, at any address. Where it can, it moves their pages,
  /// and it returns how many bytes went so. If it throws, `from` is as it was.
  [[nodiscard]] virtual std::size_t move(std::byte* to, Bytes from) = 0;
  /// Under a limit on the process's addresses, gives up those that have no memory behind them.
  virtual void follow_address_limit() noexcept = 0;

 protected:
  ~PageableMemory() = default;
};

}  // namespace berth::detail
