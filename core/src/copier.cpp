#include "core/src/copier.hpp"

#include <algorithm>

namespace berth::detail {
namespace {

bool overlaps_itself(const Transfer& transfer) {
  return overlap(transfer.to, transfer.bytes, transfer.from, transfer.bytes);
}

}  // namespace

void Copier::run(std::span<const Transfer> transfers, Stream stream) {
  for (auto next = transfers.begin(); next != transfers.end();) {
    Transfer merged = *next++;
    for (; next != transfers.end() && next->to == merged.to + merged.bytes &&
           next->from == merged.from + merged.bytes;
         ++next) {
      merged.bytes += next->bytes;
    }
    if (overlaps_itself(merged) && !device_.traits().overlapping_copies) {
      slide(merged, stream);
    } else {
      copy(merged, stream);
    }
  }
}

void Copier::slide(const Transfer& transfer, Stream stream) {
  const bool downwards = transfer.to.offset < transfer.from.offset;
  const auto [low, high] = std::minmax(transfer.to.offset, transfer.from.offset);
  if (low == high) return;
  // A piece no longer than the distance cannot overlap itself. Scratch allows longer ones, at two copies
  // each.
  const bool through_scratch = 2 * (high - low) < scratch_bytes_;
  const std::size_t piece = through_scratch ? scratch_bytes_ : high - low;
  for (std::size_t done = 0; done < transfer.bytes; done += piece) {
    const std::size_t bytes = std::min(piece, transfer.bytes - done);
    const std::size_t at = downwards ? done : transfer.bytes - done - bytes;
    if (through_scratch) copy({scratch_, transfer.from + at, bytes}, stream);
    copy({transfer.to + at, through_scratch ? scratch_ : transfer.from + at, bytes}, stream);
  }
}

void Copier::copy(const Transfer& transfer, Stream stream) {
  const auto enqueue = [&](Backend& backend) {
    backend.copy(transfer.to, transfer.from, transfer.bytes, stream);
  };
  try {
    device_.call(enqueue);
  } catch (...) {
    // A slide that stops halfway cannot be undone, so a copy that is safe to repeat gets a second try.
    if (!device_.is_usable() || overlaps_itself(transfer)) throw;
    device_.call(enqueue);
  }
}

}  // namespace berth::detail
