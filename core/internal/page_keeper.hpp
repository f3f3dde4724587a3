#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <berth/size.hpp>

namespace berth::detail {

/// A huge page of the system. Smaller ones leave no spares behind.
inline constexpr std::size_t usual_spill_page = 2_MiB;

/// The page of a policy that spills on pages. Rounding to it wastes little of a small capacity, and a large
/// capacity needs few mappings.
[[nodiscard]] constexpr std::size_t spill_page_for(std::size_t capacity) noexcept {
  if (capacity == unlimited) return usual_spill_page;
  const std::size_t small = std::clamp(capacity / 64, 4_KiB, usual_spill_page);
  return std::bit_floor(std::clamp(capacity / 2048, small, 1_GiB));
}

/// Takes the memory from some of the host's addresses, and keeps their contents in a file. Anyone may go on
/// reading and writing there, only more slowly.
///
/// A span is whole pages of the system. Threads may call it side by side, each for spans of its own.
class PageKeeper {
 public:
  using Bytes = std::span<std::byte>;

  /// A span's contents in a file. It ends before its keeper.
  class Copy {
   public:
    Copy() = default;
    Copy(const Copy&) = delete;
    Copy& operator=(const Copy&) = delete;
    virtual ~Copy() = default;

    /// Asks the disk to begin reading.
    virtual void announce() noexcept {}
    /// Reads it into memory of its own, for `bring_back` to use. Throws as that does.
    virtual void stage() {}
    /// Gives up any memory that it has.
    virtual void unstage() noexcept {}
  };

  /// What has been done to a span while it was away.
  enum class Touch : std::uint8_t { none, read, written };

  PageKeeper() = default;
  PageKeeper(const PageKeeper&) = delete;
  PageKeeper& operator=(const PageKeeper&) = delete;
  virtual ~PageKeeper() = default;

  // These make `copy` match the span, and return whether they had to write it. If they throw, the span is as
  // it was. `OutOfMemory` says why the file has no room.

  /// The span stays.
  virtual bool write_ahead(Bytes span, std::unique_ptr<Copy>& copy) = 0;
  /// The span goes away. Other threads' writes wait meanwhile. If the caller `is_alone`, there are none.
  virtual bool send_away(Bytes span, std::unique_ptr<Copy>& copy, bool is_alone) = 0;
  /// For a span that has been written while away. No other thread may be writing it.
  virtual bool send_away_again(Bytes span, std::unique_ptr<Copy>& copy) = 0;

  /// Gives the span memory again, with what has been written to it while away. No other thread may be writing
  /// it. Throws `Error` with `file_failure` if the copy is damaged, and the span is then still away.
  virtual Touch bring_back(Bytes span, Copy& copy) = 0;
  /// Makes a span that is away plain memory again, with no contents.
  virtual void abandon(Bytes /*span*/) noexcept {}

  // New memory costs the system a clearing. So the keeper holds on to what spans leave behind, and uses it
  // for the next that come back, until it is told to let go.

  /// Takes the memory of an idle span, which stays mapped.
  virtual void take_spare(Bytes /*idle*/) noexcept {}
  /// Makes new ones until it has `bytes`, for the pages that have left none behind.
  virtual void stock_spares(std::size_t /*bytes*/) noexcept {}
  /// Puts what it has under a span that has just been mapped.
  virtual void give_spares(Bytes /*fresh*/) noexcept {}
  /// The same for a page that has these spans away, in order. Their copies get their parts of it, to be read
  /// into. Each would otherwise take small pages, one fault at a time.
  virtual void share_a_spare(Bytes /*page*/, std::span<const std::pair<Bytes, Copy*>> /*away*/) noexcept {}
  virtual void drop_spares() noexcept {}

  [[nodiscard]] virtual Touch look_at(Bytes /*span*/) const noexcept { return Touch::none; }
  /// Whether the process has so many more pages of files than at the last such answer that a look may pay.
  [[nodiscard]] virtual bool suspects_reads() noexcept { return false; }
  /// Gives back the memory that reading a span which is away has taken.
  virtual void drop_read_pages(Bytes /*span*/) noexcept {}

  /// Sends a span away with a file's contents in place of its own, and returns a copy for each `part` of it.
  /// Throws `Error` with `file_failure`.
  [[nodiscard]] virtual std::vector<std::unique_ptr<Copy>> map_file(const std::string& path, Bytes span,
                                                                    std::size_t part) = 0;
  /// Call it in a forked child.
  virtual void leave_parent() noexcept {}
};

}  // namespace berth::detail
