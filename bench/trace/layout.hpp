#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <vector>

namespace berth::bench {

/// Memory that an allocator took from its device, or gave back.
struct SegmentChange {
  std::uint64_t address = 0;
  std::size_t bytes = 0;
  std::uint64_t stream = 0;  ///< Whose request it was taken for, as the file names streams.
  bool is_taken = true;
  bool is_pages = false;  ///< Part of a range that grows and shrinks, so it joins its neighbours.
  std::size_t event = 0;
};

/// Where one run, recorded or replayed, kept a trace's blocks. What has an `event` happens just before the
/// event of that index. Blocks are numbered as `lifetimes_of` lists them.
struct Layout {
  struct Level {
    std::size_t event = 0;
    std::size_t bytes = 0;
  };

  struct Move {
    std::size_t event = 0;
    std::size_t block = 0;
    std::uint64_t address = 0;
  };

  static constexpr std::uint64_t nowhere = ~std::uint64_t{0};

  std::vector<Level> reserved;  ///< Empty if not known, as are the others.
  std::vector<SegmentChange> segments;
  std::vector<std::uint64_t> addresses;  ///< Where each block began; `nowhere` if the run did not place it.
  std::vector<Move> moves;

  /// Just before the event of this index.
  [[nodiscard]] std::size_t reserved_at(std::size_t event) const noexcept;
  /// The latest address of each block, be it live or not.
  [[nodiscard]] std::vector<std::uint64_t> addresses_at(std::size_t event) const;
  /// By address. O(changes × log).
  [[nodiscard]] std::vector<SegmentChange> segments_at(std::size_t event) const;
};

/// The segments that are held after some changes. Changes that overlap do no harm: the later one holds.
class SegmentMap {
 public:
  /// Hears each part that a change takes away. Its `event` is when it was taken.
  using OnCut = std::function<void(const SegmentChange& part)>;

  void apply(const SegmentChange& change, const OnCut& on_cut = {});
  /// By address.
  [[nodiscard]] std::vector<SegmentChange> segments() const;

 private:
  std::map<std::uint64_t, SegmentChange> by_address_;
};

}  // namespace berth::bench
