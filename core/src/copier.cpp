#include "core/src/copier.hpp"

#include <algorithm>

namespace berth::detail {
namespace {

std::size_t distance_of(const Transfer& transfer) {
  return std::max(transfer.to.offset, transfer.from.offset) -
         std::min(transfer.to.offset, transfer.from.offset);
}

bool overlaps_itself(const Transfer& transfer) {
  return transfer.to.segment == transfer.from.segment && distance_of(transfer) < transfer.bytes;
}

bool continues(const Transfer& first, const Transfer& second) {
  return second.to == first.to + first.bytes && second.from == first.from + first.bytes;
}

}  // namespace

void Copier::run(std::span<const Transfer> transfers, Stream stream, std::size_t& done) {
  for (std::size_t next = 0; next < transfers.size(); done = next) {
    Transfer merged = transfers[next++];
    while (next < transfers.size() && continues(merged, transfers[next]))
      merged.bytes += transfers[next++].bytes;
    if (overlaps_itself(merged) && !device_.traits().overlapping_copies) {
      slide(merged, stream);
    } else {
      copy(merged, stream);
    }
  }
}

void Copier::slide(const Transfer& transfer, Stream stream) {
  const bool downwards = transfer.to.offset < transfer.from.offset;
  const std::size_t distance = distance_of(transfer);
  if (distance == 0) return;
  // A piece no longer than the distance cannot overlap itself. Scratch allows longer ones, at two copies
  // each.
  const bool through_scratch = 2 * distance < scratch_bytes_;
  const std::size_t piece = through_scratch ? scratch_bytes_ : distance;
  std::size_t slid = 0;
  try {
    for (; slid < transfer.bytes; slid += piece) {
      const std::size_t bytes = std::min(piece, transfer.bytes - slid);
      const std::size_t at = downwards ? slid : transfer.bytes - slid - bytes;
      if (through_scratch) copy({scratch_, transfer.from + at, bytes}, stream);
      copy({transfer.to + at, through_scratch ? scratch_ : transfer.from + at, bytes}, stream);
    }
  } catch (...) {
    if (slid > distance) device_.mark_lost();  // It has overwritten its own source.
    throw;
  }
}

void Copier::copy(const Transfer& transfer, Stream stream) {
  const auto enqueue = [&](Backend& backend) {
    backend.copy(transfer.to, transfer.from, transfer.bytes, stream);
  };
  try {
    device_.call(enqueue);
  } catch (...) {
    // A slide that stops halfway cannot be undone, so a copy gets a second try.
    if (!device_.is_usable()) throw;
    device_.call(enqueue);
  }
}

}  // namespace berth::detail
