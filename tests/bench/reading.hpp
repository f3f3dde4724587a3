#pragma once

#include <optional>
#include <string>

#include "bench/trace/read_trace.hpp"
#include "tests/support/helpers.hpp"
#include "tests/support/scratch_folder.hpp"

namespace berth::testing {

/// The events in short: "+100" allocates, "-100" frees, and "@1" is any stream but the first.
[[nodiscard]] inline std::string story_of(const bench::Trace& trace) {
  std::string story;
  for (const bench::Event& event : trace.events) {
    story.append(story.empty() ? "" : " ")
        .append(event.op == bench::Event::Op::allocate ? "+" : "-")
        .append(std::to_string(event.bytes));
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
