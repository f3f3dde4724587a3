#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace berth::bench {

/// Turns a stream of UTF-16, as spreadsheets and PowerShell write it, into UTF-8.
class Utf16Decoder {
 public:
  /// Fills the space that it is given, unless the input ends first, and returns how many bytes.
  using Source = std::function<std::size_t(std::span<char>)>;

  /// The name of the encoding, if text that starts with these two bytes is UTF-16. Otherwise null.
  [[nodiscard]] static const char* encoding_of(std::string_view head) noexcept;

  /// `head` is what has been read of the input already.
  Utf16Decoder(const char* encoding, std::string_view head);

  /// Fills `space` as far as whole characters and the input go. Throws `TraceError`.
  [[nodiscard]] std::size_t fill(std::span<char> space, const Source& source);
  [[nodiscard]] bool is_drained() const noexcept { return undecoded_.empty(); }

 private:
  std::shared_ptr<void> converter_;
  std::string undecoded_;
};

}  // namespace berth::bench
