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
/// Such as "1 block" or "2 blocks".
[[nodiscard]] std::string format_count(std::uint64_t count, const std::string& noun);
[[nodiscard]] std::string format_decimal(double value, int digits);
/// Such as "1.075x".
[[nodiscard]] std::string format_ratio(std::size_t bytes, std::size_t base);
/// Such as "0.4%" or "12%".
[[nodiscard]] std::string format_share(std::uint64_t part, std::uint64_t whole);

/// The next size from `bytes` up that is short to write, such as 110 MiB or 8.7 GiB.
[[nodiscard]] std::size_t round_up_for_people(std::size_t bytes);
/// The shortest text that a spec reads as just this size, such as "8.7GiB".
[[nodiscard]] std::string size_in_a_spec(std::size_t bytes);

}  // namespace berth::bench
