#pragma once

#include <nlohmann/json.hpp>

#include <sstream>

#include "bench/baselines/baselines.hpp"
#include "tests/support/helpers.hpp"
#include "tests/support/pickle_writer.hpp"
#include "tests/support/scratch_folder.hpp"
#include "tools/berth/command_line.hpp"

namespace berth::testing {

struct Outcome {
  int status;
  std::string out;
  std::string err;

  [[nodiscard]] nlohmann::json json() const { return nlohmann::json::parse(out); }
};

class Command : public ::testing::Test {
 protected:
  Command() {
    add_builtins(registry);
    bench::add_baselines(registry);
  }

  [[nodiscard]] Outcome run(const std::vector<std::string>& words, bool on_terminal = false) {
    std::ostringstream out;
    std::ostringstream err;
    cli::ProgressLine progress(err, on_terminal, std::chrono::milliseconds(0));
    const int status = cli::run(registry, words, out, progress);
    return {status, out.str(), err.str()};
  }

  Registry registry;
  ScratchFolder folder;
  /// Peaks at 4 MiB. With nothing moving, its last block needs 6 MiB.
  std::string trace = folder.write(
      "op,id,bytes,stream\nalloc,1,1048576,0\nalloc,2,1048576,0\nalloc,3,1048576,0\nalloc,4,1048576,0\n"
      "free,1,1048576,0\nfree,2,1048576,0\nalloc,5,2097152,0\n");
  std::string snapshot = folder.write(
      pickled::snapshot({pickled::segment(0, 0, 2_MiB, {pickled::block("active_allocated", 512, 100)})},
                        {pickled::list({pickled::event("alloc", 0, 100)})}),
      "snapshot.csv");
};

}  // namespace berth::testing
