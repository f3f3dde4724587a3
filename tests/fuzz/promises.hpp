#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <string>
#include <string_view>

#include <berth/berth.hpp>

#include "bench/replay/replay.hpp"
#include "bench/trace/read_trace.hpp"
#include "core/internal/assembly.hpp"
#include "core/internal/text.hpp"
#include "tools/explain/findings.hpp"

// What must hold for any input. Any exception but the one that is promised ends the program too.

namespace berth::fuzzing {

inline void require(bool holds, std::string_view otherwise) {
  if (holds) return;
  std::cerr << "a promise is broken: " << detail::printable(otherwise) << '\n';
  std::abort();
}

inline void require_printable(const std::string& text) { require(detail::printable(text) == text, text); }

[[nodiscard]] inline std::string text_of(const std::uint8_t* data, std::size_t size) {
  return {data, data + size};
}

/// A file is refused as a plan, or else the core's own check finds no fault in the places that it gives.
inline void follow_as_plan(const std::string& path) {
  const std::shared_ptr<Backend> backend = make_backend("sim");
  std::shared_ptr<AllocatorInterface> memory;
  try {
    const Registry& registry = default_registry();
    memory = detail::assemble(registry, backend, registry.policy(*backend, "planned"),
                              {"planned", {{"plan", path}}}, false);
  } catch (const Error& error) {
    return require_printable(error.what());
  }
  std::array<Handle, 3> live;
  for (std::size_t i = 0; i < 12; ++i) live.at(i % 3) = memory->make_handle(256 * (1 + i % 4));
}

/// A file is refused with a message, or gives a trace that replays with the peak that the reader found.
inline void read_and_replay(const std::string& contents) {
  static const int file = memfd_create("trace", 0);
  require(
      ftruncate(file, 0) == 0 && pwrite(file, contents.data(), contents.size(), 0) == std::ssize(contents),
      "the input could not be written");
  const std::string path = "/proc/self/fd/" + std::to_string(file);
  follow_as_plan(path);
  bench::Trace trace;
  try {
    trace = bench::read_trace(path);
  } catch (const bench::TraceError& error) {
    return require_printable(error.what());
  }
  for (const std::string& warning : trace.warnings) require_printable(warning);
  for (const std::string& site : trace.sites) require_printable(site);
  for (const bench::Finding& finding : findings_of(trace, default_registry()).ranked) {
    require_printable(finding.title);
    for (const std::string& line : finding.lines) require_printable(line);
  }
  if (trace.recording) require_printable(trace.recording->policy + trace.recording->backend);
  const auto memory =
      make_allocator("sim", contents.size() % 2 == 0 ? "compacting" : "compacting:capacity=1MiB");
  memory->set_error_handler([](const Error& error) { require(false, error.what()); });
  const bench::ReplayResult result = replay(trace, *memory, {.raw = contents.size() % 3 == 0});
  // A block that is resized by way of a new one counts twice for a moment.
  require(!result.succeeded() || result.stats.peak_live_bytes >= trace.peak_live_bytes, "the peaks differ");
  require(memory->stats().live_blocks == 0, "the replay left a block");
}

}  // namespace berth::fuzzing
