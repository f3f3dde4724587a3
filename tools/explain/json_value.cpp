#include "tools/explain/json_value.hpp"

#include <boost/locale/utf.hpp>
#include <rapidjson/prettywriter.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "core/internal/text.hpp"

namespace berth::bench {
namespace {

/// A path may hold any bytes, and JSON only characters.
std::string with_replacement_characters(std::string_view text) {
  namespace utf = boost::locale::utf;
  std::string result;
  while (!text.empty()) {
    const auto* end = text.begin();
    const bool is_character = utf::is_valid_codepoint(utf::utf_traits<char>::decode(end, text.end()));
    result += is_character ? std::string_view(text.begin(), end) : "\xef\xbf\xbd";
    text = {is_character ? end : text.begin() + 1, text.end()};
  }
  return result;
}

template <template <class, class, class, class, unsigned> class Style>
struct JsonPrinter {
  void operator()(std::nullptr_t) { writer.Null(); }
  void operator()(bool flag) { writer.Bool(flag); }
  void operator()(std::int64_t number) { writer.Int64(number); }
  void operator()(std::uint64_t number) { writer.Uint64(number); }
  void operator()(double number) {
    if (!std::isfinite(number)) return (*this)(nullptr);
    // RapidJSON's own last digit is often not the nearest.
    std::array<char, 32> digits{};
    std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
    if (text.find_first_of(".e") == std::string::npos) text += ".0";
    writer.RawValue(text.data(), text.size(), rapidjson::kNumberType);
  }
  void operator()(const std::string& bytes) {
    const std::string text = with_replacement_characters(bytes);
    writer.String(text.data(), static_cast<rapidjson::SizeType>(text.size()));
  }
  // NOLINTBEGIN(misc-no-recursion): the trees are our own, and shallow.
  void operator()(const Json::Array& items) {
    writer.StartArray();
    for (const Json& item : items) std::visit(*this, item.value);
    writer.EndArray();
  }
  void operator()(const Json::Object& members) {
    writer.StartObject();
    for (const auto& [key, member] : members) {
      writer.Key(key.c_str());
      std::visit(*this, member.value);
    }
    writer.EndObject();
  }
  // NOLINTEND(misc-no-recursion)

  std::string print(const Json& json) {
    std::visit(*this, json.value);
    // Scripts may compare the text with an earlier run's, so escapes stay in lower case, and the control
    // character DEL keeps one.
    std::string text(buffer.GetString(), buffer.GetSize());
    for (std::size_t at = 0; (at = text.find_first_of("\\\x7f", at)) != std::string::npos; at += 2) {
      if (text[at] == '\x7f') text.replace(at, 1, "\\u007f");
      if (text[at + 1] == 'u') text.replace(at, 6, detail::lower_case(text.substr(at, 6)));
    }
    return text;
  }

  rapidjson::StringBuffer buffer;
  Style<rapidjson::StringBuffer, rapidjson::UTF8<>, rapidjson::ASCII<>, rapidjson::CrtAllocator, 0> writer{
      buffer};
};

}  // namespace

Json& Json::operator[](std::string_view key) {
  auto& members = std::get<Object>(value);
  const auto found = std::ranges::find(members, key, &Member::first);
  return found != members.end() ? found->second : members.emplace_back(key, Json()).second;
}

void Json::update(Json other) {
  for (auto& [key, member] : std::get<Object>(other.value)) (*this)[key] = std::move(member);
}

Json operator|(Json left, Json right) {
  left.update(std::move(right));
  return left;
}

std::string to_text(const Json& json) {
  JsonPrinter<rapidjson::PrettyWriter> printer;
  printer.writer.SetIndent(' ', 2);
  return printer.print(json) + '\n';
}

std::string to_compact_text(const Json& json) { return JsonPrinter<rapidjson::Writer>().print(json); }

}  // namespace berth::bench
