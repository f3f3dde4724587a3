#pragma once

#include <memory>
#include <vector>

#include "backends/tiers/extents.hpp"
#include "backends/tiers/limited_tier.hpp"

namespace berth::detail {

/// A backend's memory as a tier's storage. It grows by chunks, up to the tier's limit.
class Chunks {
 public:
  Chunks(std::shared_ptr<Backend> backend, const LimitedTier& tier) noexcept
      : backend_(std::move(backend)), tier_(tier) {}
  Chunks(const Chunks&) = delete;
  Chunks& operator=(const Chunks&) = delete;
  ~Chunks();

  [[nodiscard]] Backend& backend() const noexcept { return *backend_; }
  /// `bytes` is a multiple of the grain. Throws `OutOfMemory`.
  [[nodiscard]] Extents::Lease take(std::size_t bytes);
  [[nodiscard]] Location locate(std::uint64_t start) const noexcept {
    return {chunks_[start >> offset_bits].segment, start & ((1ULL << offset_bits) - 1)};
  }
  /// For a backend that the host can reach.
  [[nodiscard]] std::byte* address_of(std::uint64_t start) const noexcept {
    return static_cast<std::byte*>(locate(start).segment) + locate(start).offset;
  }
  /// Frees the chunks that hold nothing. No copy may be running.
  void trim();

 private:
  struct Chunk {
    void* segment = nullptr;  ///< Null if the number is not in use.
    std::size_t bytes = 0;
  };

  /// An extent starts at its chunk's number, above these bits, plus its offset there.
  static constexpr unsigned offset_bits = 40;

  void grow(std::size_t missing);

  std::shared_ptr<Backend> backend_;
  const LimitedTier& tier_;
  std::vector<Chunk> chunks_;
  std::size_t total_bytes_ = 0;
  Extents extents_;
};

}  // namespace berth::detail
