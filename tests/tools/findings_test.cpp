#include <functional>
#include <random>

#include "tests/tools/command.hpp"

// From a run to the line of code. tests/python/test_origins.py does the same with real scripts.

namespace berth::testing {
namespace {

/// Writes a trace of a script, whose blocks come from lines of its function `main`.
class Script {
 public:
  explicit Script(std::string file = "/job/train.py") : file_(std::move(file)) {}

  std::size_t allocate(std::size_t bytes, std::size_t line) {
    const std::string id = std::to_string(++blocks_);
    const std::string frame = std::to_string(line + 1);
    rows += "frame," + file_ + ":" + std::to_string(line) + " main," + frame + ",1\nalloc," + id + "," +
            std::to_string(bytes) + ",0\nstack," + id + "," + frame + ",0\n";
    return blocks_;
  }
  void free(std::size_t block) { rows += "free," + std::to_string(block) + ",,0\n"; }

  std::string rows = "op,id,bytes,stream\nframe,/job/start.py:1 <module>,1,0\n";

 private:
  std::string file_;
  std::size_t blocks_ = 0;
};

class Findings : public Command {
 protected:
  [[nodiscard]] nlohmann::json inspect(const std::string& rows) {
    return run({"inspect", folder.write(rows), "--json"}).json();
  }

  /// Each step has a block of its own, and line 9 holds as many blocks as `level` says for the step.
  [[nodiscard]] static std::string loop(std::size_t steps,
                                        const std::function<std::size_t(std::size_t)>& level,
                                        const char* end_of_step = "step,,,0\n", std::size_t bytes = 1_MiB) {
    Script script;
    std::vector<std::size_t> kept;
    for (std::size_t step = 0; step < steps; ++step) {
      const std::size_t own = script.allocate((1 + step % 3) * 1_MiB, 5);
      while (kept.size() < level(step)) kept.push_back(script.allocate(bytes, 9));
      for (; kept.size() > level(step); kept.pop_back()) script.free(kept.back());
      script.free(script.allocate(8, 12));
      script.free(own);
      script.rows += end_of_step;
    }
    for (const std::size_t block : kept) script.free(block);
    return script.rows;
  }
};

TEST_F(Findings, ALeakIsPrintedFirstWithItsLineAndItsRate) {
  for (const char* const end_of_step : {"step,,,0\n", "mark,,,0\n", ""}) {
    const std::string rows = loop(
        20, [](std::size_t step) { return 2 * step + 2; }, end_of_step);
    const nlohmann::json facts = inspect(rows);
    EXPECT_EQ(facts["steps"], 20);
    ASSERT_EQ(facts["leaks"].size(), 1U);
    EXPECT_EQ(facts["leaks"][0]["stack"], nlohmann::json({"job/train.py:9 main", "job/start.py:1 <module>"}));
    EXPECT_EQ(facts["leaks"][0]["bytes_per_step"], 2_MiB);
    for (const char* const command : {"inspect", "compare"})
      EXPECT_THAT(run({command, folder.write(rows)}).out,
                  ::testing::StartsWith("A leak at job/train.py:9 main"));
  }
}

TEST_F(Findings, ALeakMayBeRareOrBeginLate) {
  EXPECT_EQ(inspect(loop(41, [](std::size_t step) { return step / 8; }))["leaks"].at(0)["bytes_per_step"],
            128_KiB);
  EXPECT_EQ(inspect(loop(40, [](std::size_t step) { return std::max<std::size_t>(step, 20); }))["leaks"].at(
                0)["bytes_per_step"],
            1_MiB);
}

TEST_F(Findings, WhatLevelsOffOrComesAndGoesIsNoLeak) {
  std::mt19937_64 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same input each time.
  std::vector<std::size_t> noise(60);
  for (std::size_t& level : noise) level = random() % 30;
  const std::vector<std::function<std::size_t(std::size_t)>> levels{
      [](std::size_t step) { return std::min<std::size_t>(step, 50); },
      [](std::size_t step) { return step % 20; },
      [](std::size_t step) { return step % 30; },
      [](std::size_t step) {
        return static_cast<std::size_t>(10 * std::log(1.0 + static_cast<double>(step)));
      },
      [](std::size_t step) { return step < 30 ? 1U : 9U; },
      [&](std::size_t step) { return noise[step]; }};
  for (std::size_t index = 0; index < levels.size(); ++index) {
    for (const char* const end_of_step : {"step,,,0\n", ""})
      EXPECT_EQ(inspect(loop(60, levels[index], end_of_step))["leaks"].size(), 0U) << index;
  }
  EXPECT_EQ(inspect(loop(60, std::identity(), "step,,,0\n", 4))["leaks"].size(), 0U);
}

TEST_F(Findings, ConvertKeepsStacksStepsAndCategories) {
  const std::string source =
      folder.write(loop(9, std::identity()) + "alloc,900,99999999,0\ngradient,900,,0\n", "source");
  const nlohmann::json before = run({"inspect", source, "--json"}).json();
  EXPECT_EQ(before["by_category"][0]["name"], "gradients");
  for (const std::string name : {"/copy.csv", "/copy.pickle"}) {
    ASSERT_EQ(run({"convert", source, "-o", folder.path() + name}).status, 0);
    const nlohmann::json after = run({"inspect", folder.path() + name, "--json"}).json();
    for (const char* const key : {"leaks", "steps", "by_call_site"})
      EXPECT_EQ(after[key], before[key]) << name << key;
    EXPECT_EQ(after["by_category"] == before["by_category"], name == "/copy.csv");
  }
}

TEST_F(Findings, CategoriesAreInferredFromPyTorchsFrames) {
  const nlohmann::json groups = inspect(
      "op,id,bytes,stream\nframe,torch/nn/modules/module.py:1 _apply,1,0\nframe,torch/nn/modules/module.py:2 "
      "_call_impl,2,0\n"
      "frame,MmBackward0,3,0\nframe,torch/optim/optimizer.py:3 wrapper,4,0\n"
      "alloc,1,500,0\nstack,1,1,0\nalloc,2,400,0\nstack,2,2,0\nalloc,3,300,0\nstack,3,3,0\nalloc,9,1,"
      "0\nstack,9,3,0\nfree,9,,0\n"
      "alloc,4,200,0\nstack,4,4,0\nalloc,5,100,0\nstack,5,4,0\nfree,5,,0\nalloc,6,1,0\nstack,6,2,0\n")
      ["by_category"];
  std::string told;
  for (const nlohmann::json& group : groups)
    told += group["name"].get<std::string>() + " " + group["bytes_at_peak"].dump() + "; ";
  EXPECT_EQ(told, "parameters 500; activations 400; gradients 300; optimizer state 200; other 100; ");
}

TEST_F(Findings, BytesThatOnlyWaitComeBeforeThePeak) {
  const nlohmann::json facts =
      inspect("op,id,bytes,stream\nalloc,1,600,0\ndefer,1,,0\nalloc,2,400,0\nfree,1,,0\ndefer,2,,0\n");
  EXPECT_EQ(facts["waiting_bytes"], 600);
  EXPECT_EQ(facts["findings"][0]["kind"], "waiting");
}

TEST_F(Findings, HolesAreLaidToTheSmallBlocksThatSplitThem) {
  const std::string rows =
      "op,id,bytes,stream,site\nsegment_alloc,0,65536,0\nalloc,0,30208,0,big\nalloc,30208,512,0,loss\n"
      "alloc,30720,30720,0,big\nalloc,61440,4096,0,weights\nfree,0,,0\nfree,30720,,0\nalloc,0,512,0,"
      "log\nfree,0,,0\n";
  const nlohmann::json facts = inspect(rows + "segment_alloc,65536,40000,0\nalloc,65536,40000,0,big\n");
  EXPECT_EQ(facts["findings"][0]["kind"], "split");
  EXPECT_EQ(facts["splitters"][0],
            nlohmann::json({{"name", "loss"}, {"hole_bytes", 60928}, {"blocks", 1}, {"bytes", 512}}));
  EXPECT_THAT(inspect(rows + "oom,0,40000,0\n")["out_of_memory"][0]["explanation"],
              HasSubstr("beside 1 block (512 B) of loss"));
}

TEST_F(Findings, DiffFollowsLinesThatHaveMovedAndGatesOnGrowth) {
  Script before("/old/train.py");
  Script after("/new/train_v2.py");
  for (const auto& [line, bytes] : {std::pair(3U, 60_MiB), {4U, 30_MiB}, {5U, 10_MiB}})
    before.allocate(bytes, line);
  for (const auto& [line, bytes] : {std::pair(3U, 1_MiB), {4U, 60_MiB}, {5U, 30_MiB}, {6U, 15_MiB}})
    after.allocate(bytes, line);
  const std::string old_path = folder.write(before.rows, "old");
  const std::string new_path = folder.write(after.rows, "new");
  const nlohmann::json facts = run({"diff", old_path, new_path, "--json"}).json();
  EXPECT_EQ(facts["growth_bytes"], 6_MiB);
  ASSERT_EQ(facts["by_call_site"].size(), 2U);
  EXPECT_EQ(facts["by_call_site"][0]["name"], "new/train_v2.py:6 main");
  EXPECT_EQ(facts["by_call_site"][0]["growth_bytes"], 5_MiB);
  EXPECT_THAT(run({"diff", old_path, new_path}).out,
              ::testing::ContainsRegex("\\+1.00 MiB +0 B +1.00 MiB +new/train_v2.py:3"));
  for (const auto& [limit, status] :
       {std::pair("5%", 1), {"6%", 0}, {"6MiB", 0}, {"0", 1}, {"5", 2}, {"-1%", 2}, {"lots", 2}})
    EXPECT_EQ(run({"diff", old_path, new_path, "--max-growth", limit}).status, status) << limit;
  EXPECT_EQ(run({"diff", new_path, old_path, "--max-growth", "0%"}).status, 0);
}

}  // namespace
}  // namespace berth::testing
