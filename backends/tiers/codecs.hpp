#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace berth::detail {

/// One thread uses it at a time.
class Codec {
 public:
  /// What to compress in one call: it stays in a core's cache, beside its result.
  static constexpr std::size_t piece_bytes = 256U << 10U;

  Codec() = default;
  Codec(const Codec&) = delete;
  Codec& operator=(const Codec&) = delete;
  virtual ~Codec() = default;

  /// Returns the compressed size, or 0 if that is more than `to` holds.
  [[nodiscard]] virtual std::size_t compress(std::span<std::byte> to, std::span<const std::byte> from) = 0;
  /// Returns whether that filled `to` exactly.
  [[nodiscard]] virtual bool decompress(std::span<std::byte> to, std::span<const std::byte> from) = 0;
};

/// These load the system's library, so that a program which uses neither needs neither. They throw `Error`
/// with `unavailable`.
[[nodiscard]] std::unique_ptr<Codec> make_lz4();
[[nodiscard]] std::unique_ptr<Codec> make_zstd();

}  // namespace berth::detail
