#include "core/src/moving/copier.hpp"

#include <algorithm>

namespace berth::detail {
namespace {

std::size_t distance_of(const Transfer& transfer) {
  return std::max(transfer.to.offset, transfer.from.offset) -
         std::min(transfer.to.offset, transfer.from.offset);
}

bool overwrites(const Transfer& writer, const Transfer& reader) {
  return writer.to.segment == reader.from.segment && writer.to.offset < reader.from.offset + reader.bytes &&
         reader.from.offset < writer.to.offset + writer.bytes;
}

bool continues(const Transfer& first, const Transfer& second) {
  return second.to == first.to + first.bytes && second.from == first.from + first.bytes;
}

/// How many of the first transfers can run at once.
std::size_t count_independent(std::span<const Transfer> transfers) {
  for (std::size_t count = 0; count < transfers.size(); ++count) {
    for (const Transfer& reader : transfers.first(count + 1)) {
      if (overwrites(transfers[count], reader)) return count;
    }
  }
  return transfers.size();
}

/// How many of the first transfers fit in `room` together.
std::size_t count_fitting(std::span<const Transfer> transfers, std::size_t room) {
  std::size_t count = 0;
  for (; count < transfers.size() && transfers[count].bytes <= room; ++count) room -= transfers[count].bytes;
  return count;
}

/// A slide that stops halfway cannot be undone, so each call gets a second try.
template <class Call>
decltype(auto) try_twice(Device& device, Call call) {
  try {
    return device.call(call);
  } catch (...) {
    if (!device.is_usable()) throw;
    return device.call(call);
  }
}

}  // namespace

Copier::Copier(Device& device, std::size_t most_transfers) : device_(device) {
  merged_.reserve(most_transfers);
  merged_ends_.reserve(most_transfers);
  legs_.reserve(std::min(most_transfers, device.traits().max_batch_copies));
}

void Copier::run(std::span<const Transfer> transfers, Stream stream, std::size_t& done) {
  merge(transfers);
  for (std::size_t next = 0; next < merged_.size(); done = merged_ends_[next - 1]) {
    if (const std::size_t batched = batch(std::span(merged_).subspan(next), stream)) {
      next += batched;
      continue;
    }
    const Transfer& transfer = merged_[next++];
    const bool needs_pieces = overwrites(transfer, transfer) && !device_.traits().overlapping_copies;
    needs_pieces ? slide(transfer, stream) : copy(transfer, stream);
  }
}

void Copier::merge(std::span<const Transfer> transfers) {
  merged_.clear();
  merged_ends_.clear();
  for (std::size_t next = 0; next < transfers.size(); merged_ends_.push_back(next)) {
    Transfer& merged = merged_.emplace_back(transfers[next++]);
    while (next < transfers.size() && continues(merged, transfers[next]))
      merged.bytes += transfers[next++].bytes;
  }
}

std::size_t Copier::batch(std::span<const Transfer> transfers, Stream stream) {
  const BackendTraits& traits = device_.traits();
  const std::size_t most = std::min(transfers.size(), traits.max_batch_copies);
  std::size_t small = 0;
  while (small < most && transfers[small].bytes <= traits.max_batched_bytes) ++small;

  // Blocks that slide a short way overwrite each other's sources. Through scratch they still go in two calls.
  const std::size_t direct = count_independent(transfers.first(small));
  const std::size_t staged = count_fitting(transfers.first(small), scratch_bytes_);
  if (staged > 1 && staged > 2 * direct)
    return batch_through_scratch(transfers.first(staged), stream) ? staged : 0;
  return direct > 1 && copy_batch(transfers.first(direct), stream) ? direct : 0;
}

bool Copier::batch_through_scratch(std::span<const Transfer> transfers, Stream stream) {
  legs_.clear();
  Location at = scratch_;
  for (const Transfer& transfer : transfers) {
    legs_.push_back({at, transfer.from, transfer.bytes});
    at = at + transfer.bytes;
  }
  if (!copy_batch(legs_, stream)) return false;
  for (std::size_t i = 0; i < legs_.size(); ++i) legs_[i] = {transfers[i].to, legs_[i].to, legs_[i].bytes};
  return copy_batch(legs_, stream);
}

bool Copier::copy_batch(std::span<const Transfer> transfers, Stream stream) {
  return try_twice(device_, [&](Backend& backend) { return backend.copy_batch(transfers, stream); });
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
  try_twice(device_,
            [&](Backend& backend) { backend.copy(transfer.to, transfer.from, transfer.bytes, stream); });
}

}  // namespace berth::detail
