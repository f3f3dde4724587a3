#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <utility>

#include "core/src/segments/segment_table.hpp"
#include "core/src/streams/block_uses.hpp"
#include "core/src/support/error_reporter.hpp"

namespace berth::detail {

/// Keeps a pool from hiding a program's memory errors, in two ways that work apart or together.
///
/// With *patterns*, bytes that the program may not write hold a known value, which is checked before they
/// are used again. With *marks*, AddressSanitizer is told of them, and stops the access itself.
///
/// The caller owns the lock. Patterns make it wait for the device, so that they need no stream order.
/// What is found goes to the reporter, deferred, and the call goes on.
class Checker final : public SegmentListener {
 public:
  Checker(Device& device, SegmentTable& segments, BlockUses& uses, ErrorReporter& reporter) noexcept
      : device_(device), segments_(segments), uses_(uses), reporter_(reporter) {}

  /// Does what the option `check` means on this backend. Throws `Error` with `unsupported`.
  void start(std::optional<bool> option);
  [[nodiscard]] bool is_on() const noexcept { return has_patterns_ || has_marks_; }
  /// For pages that come and go beneath live blocks, which the marks cannot follow.
  void forbid_nothing_more() noexcept;

  /// The least room that a block needs after its last byte.
  [[nodiscard]] std::size_t guard_bytes() const noexcept { return has_patterns_ ? 32 : 0; }

  /// `block` is about to hold `bytes`, first for `stream`.
  void admit(const Block& block, std::size_t bytes, Stream stream);
  /// A raw block is about to have this place and size, where it stands.
  void resize(const Block& block, const Placement& placement, std::size_t bytes);
  /// Waits for the work on `stream`, before `retire` writes over what it reads.
  void finish(Stream stream);
  void retire(const Block& block) noexcept;
  void before_moves(std::span<const Move> moves);
  /// The first `copied` were made, on `stream`.
  void after_moves(std::span<const Move> moves, std::size_t copied, Stream stream) noexcept;
  /// Marks the bytes after a block again, which a move has had to touch.
  void mark_tail(const Placement& placement, std::size_t bytes) const noexcept;
  /// Lets the core itself touch a range.
  void allow(const Placement& range) const noexcept;
  void check_free_memory() noexcept;

  void on_acquire(const Segment& segment) noexcept override;
  void on_map(const Pages& part) noexcept override;
  void on_unmap(const Pages& part) noexcept override;
  void on_release(const Segment& segment) noexcept override;

 private:
  void forbid(const Placement& range) const noexcept;
  void fill(const Placement& range, std::byte value, Stream stream);
  /// How far into `range` the first byte with another value is.
  [[nodiscard]] std::optional<std::size_t> find_damage(const Placement& range, std::byte value);

  void check_guard(const Block& block);
  void poison(const Placement& range, Stream stream);
  /// Checks and forgets the poison that `range` overlaps.
  void reclaim(const Placement& range);
  void check_poison(const Placement& range);
  void report(ErrorCode code, const std::string& message) noexcept;

  bool has_patterns_ = false;
  bool has_marks_ = false;
  bool may_forbid_ = true;
  Device& device_;
  SegmentTable& segments_;
  BlockUses& uses_;
  ErrorReporter& reporter_;
  std::map<std::pair<SegmentId, std::size_t>, std::size_t> poisoned_;  ///< Sizes, by start.
};

}  // namespace berth::detail
