#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

// Numbers for people.

namespace berth::bench {

/// 0 if `whole` is.
[[nodiscard]] inline double ratio_of(std::uint64_t part, std::uint64_t whole) noexcept {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

/// Such as "12,345".
[[nodiscard]] std::string format_count(std::uint64_t count);
[[nodiscard]] std::string format_decimal(double value, int digits);
/// Such as "1.075x".
[[nodiscard]] std::string format_ratio(std::size_t bytes, std::size_t base);
/// Such as "0.4%" or "12%".
[[nodiscard]] std::string format_share(std::uint64_t part, std::uint64_t whole);

}  // namespace berth::bench
