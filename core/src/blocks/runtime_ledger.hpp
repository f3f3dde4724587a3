#pragma once

#include <vector>

#include "core/internal/runtime_access.hpp"
#include "core/src/blocks/block_table.hpp"

namespace berth::detail {

/// Keeps the figures that PyTorch reports beyond Berth's own. It counts under the allocator's lock, since a
/// second lock would take a good part of a call's time. The caller holds that lock.
class RuntimeLedger final : public SegmentListener {
 public:
  RuntimeLedger(const SegmentTable& segments, const BlockTable& blocks) noexcept
      : segments_(segments), blocks_(blocks) {}

  void add(std::size_t bytes) noexcept {
    const bool is_small = bytes <= SizeClasses::largest_small;
    figures_.blocks.add(is_small, 1);
    figures_.rounded_bytes.add(is_small, rounded(bytes));
    figures_.requested_bytes.add(is_small, bytes);
  }
  void remove(std::size_t bytes) noexcept {
    const bool is_small = bytes <= SizeClasses::largest_small;
    figures_.blocks.remove(is_small, 1);
    figures_.rounded_bytes.remove(is_small, rounded(bytes));
    figures_.requested_bytes.remove(is_small, bytes);
  }
  void count_retry() noexcept { ++figures_.retries; }

  [[nodiscard]] const RuntimeFigures& counted() const noexcept { return figures_; }
  /// It looks at every block if some that are freed may be waiting, or if a segment has no pages. The caller
  /// owns the lock.
  [[nodiscard]] RuntimeFigures read(AllocatorLock& lock, bool may_have_waiting);
  /// Both also restart the figures of these pools.
  template <class Owners>
  void restart_peaks(const Owners& owners) noexcept {
    for_each_figure(owners, [](Figure& figure) { figure.peak = figure.current; });
  }
  template <class Owners>
  void restart_sums(const Owners& owners) noexcept {
    for_each_figure(owners, [](Figure& figure) { figure.added = figure.removed = 0; });
    figures_.retries = figures_.takes = figures_.returns = 0;
    earlier_waits_ = segments_.driver_cost().host_waits;
  }

  [[nodiscard]] RuntimeRun describe(const Pages& run) const noexcept;
  /// Returns the changes that were logged so far, and says whether to log from here on.
  [[nodiscard]] std::vector<RunChange> take_changes(bool logs) noexcept {
    logs_ = logs;
    return std::exchange(changes_, {});
  }

  void on_acquire(const Segment& /*segment*/) noexcept override {}
  void on_map(const Pages& part) noexcept override { note(part, true); }
  void on_unmap(const Pages& part) noexcept override { note(part, false); }
  void on_release(const Segment& /*segment*/) noexcept override {}

 private:
  struct Survey {
    SizeClasses waiting_blocks;
    SizeClasses waiting_bytes;
    SizeClasses split_segments;
    SizeClasses split_bytes;
  };

  [[nodiscard]] std::size_t rounded(std::size_t bytes) const noexcept {
    return align_up(bytes, blocks_.default_alignment());
  }
  [[nodiscard]] Survey survey() const;
  void note(const Pages& part, bool is_taken) noexcept;
  [[nodiscard]] std::size_t resident_neighbours(const Pages& part) const noexcept;

  template <class Owners, class Visitor>
  void for_each_figure(const Owners& owners, Visitor visit) noexcept {
    const auto visit_classes = [&](SizeClasses& classes) {
      for (Figure* const figure : {&classes.all, &classes.small, &classes.large}) visit(*figure);
    };
    for (SizeClasses* const classes :
         {&figures_.blocks, &figures_.rounded_bytes, &figures_.requested_bytes, &figures_.runs,
          &figures_.reserved_bytes, &figures_.active_blocks, &figures_.active_bytes, &figures_.split_segments,
          &figures_.split_bytes})
      visit_classes(*classes);
    for (const auto& owner : owners) visit_classes(owner->reserved_for_runtime);
  }

  RuntimeFigures figures_;
  const SegmentTable& segments_;
  const BlockTable& blocks_;
  std::size_t pageless_segments_ = 0;
  std::uint64_t earlier_waits_ = 0;
  bool logs_ = false;
  std::vector<RunChange> changes_;
};

}  // namespace berth::detail
