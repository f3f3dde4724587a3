#pragma once

#include <map>
#include <optional>
#include <string>

#include "bench/trace/read_trace.hpp"
#include "tests/support/helpers.hpp"
#include "tests/support/scratch_folder.hpp"

namespace berth::testing {

/// The blocks' events in short: "+100" allocates, "-100" frees, "u100" uses, "d100" defers, "!100" fails, and
/// "@1" is any stream but the first.
[[nodiscard]] inline std::string story_of(const bench::Trace& trace) {
  using Op = bench::Event::Op;
  static const std::map<Op, std::string> signs{
      {Op::allocate, "+"}, {Op::free, "-"}, {Op::use, "u"}, {Op::defer, "d"}, {Op::shortage, "!"}};
  std::string story;
  for (const bench::Event& event : trace.events) {
    if (!signs.contains(event.op)) continue;
    story.append(story.empty() ? "" : " ").append(signs.at(event.op)).append(std::to_string(event.bytes));
    if (event.stream != 0) story.append("@").append(std::to_string(event.stream));
  }
  return story;
}

/// Empty if the file reads.
[[nodiscard]] inline std::string refusal_at(const std::string& path, std::optional<std::size_t> device = {}) {
  try {
    static_cast<void>(bench::read_trace(path, {.device = device}));
  } catch (const bench::TraceError& error) {
    return error.what();
  }
  return "";
}

class Reading : public ::testing::Test {
 protected:
  [[nodiscard]] bench::Trace read(std::string_view contents, std::optional<std::size_t> device = {}) const {
    return bench::read_trace(folder.write(contents), {.device = device});
  }

  [[nodiscard]] std::string refusal_of(std::string_view contents,
                                       std::optional<std::size_t> device = {}) const {
    return refusal_at(folder.write(contents), device);
  }

  ScratchFolder folder;
};

}  // namespace berth::testing
