#include "core/internal/text.hpp"

#include <boost/algorithm/hex.hpp>
#include <boost/algorithm/string/join.hpp>
#include <boost/locale/utf.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <locale>
#include <numeric>

namespace berth::detail {
namespace {

constexpr std::size_t longest_quote = 60;

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

/// The length of the UTF-8 sequence that `text` starts with, or 0 if that is malformed or a control.
std::size_t printable_prefix(std::string_view text) {
  namespace utf = boost::locale::utf;
  const auto* end = text.begin();
  const utf::code_point letter = utf::utf_traits<char>::decode(end, text.end());
  const bool is_control = letter < 0x20 || (letter >= 0x7f && letter < 0xa0);
  return utf::is_valid_codepoint(letter) && !is_control ? static_cast<std::size_t>(end - text.begin()) : 0;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::size_t length = printable_prefix(text);
    result += length != 0 ? std::string(text.substr(0, length))
                          : "\\x" + boost::algorithm::hex_lower(std::string(1, text[0]));
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return result;
}

std::string quote(std::string_view text) {
  return '\'' + printable(text.substr(0, longest_quote)) + (text.size() > longest_quote ? "...'" : "'");
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  std::use_facet<std::ctype<char>>(std::locale::classic())
      .tolower(result.data(), result.data() + result.size());
  return result;
}

std::string_view strip(std::string_view text) noexcept {
  constexpr std::string_view blanks = " \t\r";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

std::string_view take_digits(std::string_view& text) noexcept {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return digits;
}

std::string join(std::span<const std::string> words, std::string_view separator) {
  return boost::algorithm::join(boost::make_iterator_range(words.begin(), words.end()), separator);
}

std::string format_pointer(const void* pointer) {
  std::array<char, 18> text{'0', 'x'};
  const auto written = std::to_chars(text.data() + 2, text.data() + text.size(),
                                     reinterpret_cast<std::uintptr_t>(pointer), 16);
  return {text.data(), written.ptr};
}

std::string suggestion(std::string_view word, std::span<const std::string> known) {
  const std::string typed = lower_case(word.substr(0, longest_quote));
  const std::string* best = nullptr;
  std::size_t best_distance = std::max<std::size_t>(2, typed.size() / 3) + 1;
  for (const std::string& candidate : known) {
    // A shared stem counts as close: "cache" for "caching", "compaction" for "compacting".
    const bool same_stem = typed.size() >= 4 && candidate.starts_with(typed.substr(0, typed.size() - 1));
    const std::size_t distance = std::min(edit_distance(typed, candidate), same_stem ? 2 : best_distance);
    if (distance < best_distance && distance < typed.size()) {
      best = &candidate;
      best_distance = distance;
    }
  }
  return best != nullptr ? " Did you mean " + quote(*best) + "?" : "";
}

}  // namespace berth::detail
