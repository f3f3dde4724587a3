#include "backends/tiers/chunks.hpp"

#include <algorithm>

namespace berth::detail {
namespace {

/// Pinning memory takes milliseconds for each call, so chunks grow with the tier, between these.
constexpr std::size_t least_chunk = 256_KiB;
constexpr std::size_t most_spare_bytes = 64_MiB;
constexpr std::size_t largest_chunk = 4_GiB;

}  // namespace

Chunks::~Chunks() {
  for (const Chunk& chunk : chunks_) {
    try {
      if (chunk.segment != nullptr) backend_->deallocate(chunk.segment, chunk.bytes, {});
    } catch (...) {
      // The driver is gone, or is a parent process's. Either way the chunk is not ours to free.
    }
  }
}

Extents::Lease Chunks::take(std::size_t bytes) {
  for (std::size_t free = 0; (free = extents_.free_bytes()) < bytes;) grow(bytes - free);
  return extents_.take(bytes);
}

void Chunks::grow(std::size_t missing) {
  const BackendTraits& traits = backend_->traits();
  const std::size_t most = align_down(
      std::min({tier_.limit() - total_bytes_, traits.max_segment_bytes, largest_chunk}), Extents::grain);
  if (most == 0) tier_.refuse_as_full();
  auto chunk = std::ranges::find(chunks_, nullptr, &Chunk::segment);
  if (chunk == chunks_.end()) chunk = chunks_.emplace(chunk);

  const std::size_t generous =
      align_up(std::clamp(total_bytes_ / 2, least_chunk, most_spare_bytes), least_chunk);
  std::size_t bytes = std::min(std::max(missing, generous), most);
  void* segment = backend_->allocate(bytes, traits.segment_alignment);
  if (segment == nullptr && bytes > missing)
    segment = backend_->allocate(bytes = missing, traits.segment_alignment);
  if (segment == nullptr) tier_.refuse("can get no more memory than its " + format_size(total_bytes_));
  try {
    extents_.add(static_cast<std::uint64_t>(chunk - chunks_.begin()) << offset_bits, bytes);
  } catch (...) {
    backend_->deallocate(segment, bytes, {});
    throw;
  }
  *chunk = {segment, bytes};
  total_bytes_ += bytes;
}

void Chunks::trim() {
  for (std::uint64_t number = 0; number < chunks_.size(); ++number) {
    if (!extents_.remove(number << offset_bits, chunks_[number].bytes)) continue;
    const Chunk chunk = std::exchange(chunks_[number], {});
    total_bytes_ -= chunk.bytes;
    backend_->deallocate(chunk.segment, chunk.bytes, {});
  }
}

}  // namespace berth::detail
