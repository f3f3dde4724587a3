#pragma once

#include <algorithm>
#include <locale>
#include <string>

#include "bench/trace/input_file.hpp"

// NOLINTBEGIN(readability-identifier-naming): RapidJSON chooses the names of a stream's members.

namespace berth::bench {

/// A profile's text, for RapidJSON's parser.
class ProfileStream {
 public:
  using Ch = char;

  explicit ProfileStream(InputFile& input) : input_(input) { refill(); }

  [[nodiscard]] char Peek() const noexcept { return *next_; }
  char Take() {
    const char letter = *next_;
    if (++next_ == end_) refill();
    return letter;
  }
  /// Goes to the brace that opens the next event, or to the end. Returns false if it passes the figures of a
  /// memory event. `last` is the last mark that it has passed.
  [[nodiscard]] bool skip_to_next_event(char& last) {
    for (std::string passed; !has_ended_ && !is_at_event();) {
      if (passed.size() > 1024) passed.erase(0, 1000);
      passed += Take();
      if (passed.ends_with(R"("Device Type")")) return false;
      if (!std::isspace(passed.back(), std::locale::classic())) last = passed.back();
    }
    return true;
  }
  [[nodiscard]] std::size_t Tell() const noexcept {
    return input_.offset() - (has_ended_ ? 0 : static_cast<std::size_t>(end_ - next_));
  }
  [[nodiscard]] bool has_ended() const noexcept { return has_ended_; }

  // For parsing in place, which is not done.
  static char* PutBegin() noexcept { return nullptr; }
  static void Put(char /*letter*/) noexcept {}
  static std::size_t PutEnd(char* /*begin*/) noexcept { return 0; }

 private:
  /// PyTorch begins each with its phase.
  [[nodiscard]] bool is_at_event() {
    constexpr std::size_t look = 64;
    if (*next_ != '{') return false;
    std::string ahead(next_, std::min<std::size_t>(look, static_cast<std::size_t>(end_ - next_)));
    ahead += input_.peek(look - ahead.size());
    std::erase_if(ahead, [](char letter) { return std::isspace(letter, std::locale::classic()); });
    return ahead.starts_with(R"({"ph":")");
  }

  [[gnu::noinline]] void refill() {
    std::string_view piece = piece_ = input_.take(InputFile::window);
    has_ended_ = piece.empty();
    if (has_ended_) piece = {"\0", 1};
    next_ = piece.data();
    end_ = next_ + piece.size();
  }

  InputFile& input_;
  std::string piece_;  ///< A copy, since looking ahead may move the file's own.
  const char* next_ = nullptr;
  const char* end_ = nullptr;
  bool has_ended_ = false;
};

}  // namespace berth::bench

// NOLINTEND(readability-identifier-naming)
