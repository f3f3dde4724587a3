#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/src/segments/device.hpp"

namespace berth::detail {

/// Turns moves into few copies that the backend accepts. Neighbours go as one, others in batches where the
/// backend has them, and a slide that overlaps itself goes in pieces where the backend cannot overlap a copy.
/// It runs unlocked, one rebalance at a time.
class Copier {
 public:
  /// `most_transfers` is the longest list that `run` will get. After this it needs no heap.
  Copier(Device& device, std::size_t most_transfers);

  void set_scratch(Location scratch, std::size_t bytes) noexcept {
    scratch_ = scratch;
    scratch_bytes_ = bytes;
  }

  /// Enqueues the transfers as if in order, and counts those that it has in `done`. No source may overlap an
  /// earlier destination. If it throws, the rest are untouched, or else the device is marked as lost.
  void run(std::span<const Transfer> transfers, Stream stream, std::size_t& done);

 private:
  void merge(std::span<const Transfer> transfers);
  /// Enqueues as many of the first transfers as pays in a batch, and returns how many.
  [[nodiscard]] std::size_t batch(std::span<const Transfer> transfers, Stream stream);
  [[nodiscard]] bool batch_through_scratch(std::span<const Transfer> transfers, Stream stream);
  [[nodiscard]] bool copy_batch(std::span<const Transfer> transfers, Stream stream);
  void slide(const Transfer& transfer, Stream stream);
  void copy(const Transfer& transfer, Stream stream);

  Device& device_;
  Location scratch_;
  std::size_t scratch_bytes_ = 0;
  std::vector<Transfer> merged_;
  std::vector<std::size_t> merged_ends_;  ///< How many transfers are done with each merged one.
  std::vector<Transfer> legs_;            ///< To or from the scratch space.
};

}  // namespace berth::detail
