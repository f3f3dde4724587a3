#include "tests/fuzz/promises.hpp"

// Every reader, and the step that tells the formats apart. Each kind of file has a corpus of its own.

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  berth::fuzzing::read_and_replay(berth::fuzzing::text_of(data, size));
  return 0;
}
