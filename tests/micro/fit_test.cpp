#include <array>
#include <random>

#include <berth/micro_recorder.hpp>

#include "tests/tools/command.hpp"

namespace berth::testing {
namespace {

constexpr std::size_t records = 10;
constexpr std::size_t roomy = 8192;

struct DeviceSlot {
  micro::Handle handle;
  void* raw = nullptr;
  micro::Pin pin;
};

void use_slot(micro::Allocator& arena, DeviceSlot& slot, std::size_t choice, std::mt19937& random) {
  if (choice < 3) {
    arena.deallocate(std::exchange(slot.raw, nullptr));
    slot.handle.reset();
  } else if (choice == 3) {
    arena.rebalance(random() % 3 == 0 ? SIZE_MAX : random() % 3 * 100);
  } else if (choice < 7 || slot.pin) {
    slot.pin = slot.pin ? micro::Pin() : slot.handle.pin();
  } else if (slot.handle) {
    slot.raw = arena.unbind(slot.handle);
  }
}

/// Runs a random program on the firmware arena. Its calls follow from its seed alone. Returns the bytes that
/// moved, or none if a request failed.
std::optional<std::size_t> run_on_device(unsigned seed, std::size_t capacity,
                                         void (*print)(const char*) = nullptr) {
  alignas(64) std::array<char, roomy> buffer{};
  micro::BufferArena<records, 4> arena(buffer.data(), capacity);
  std::optional<micro::Recorder<records>> recorder;
  if (print != nullptr) recorder.emplace(arena, print);
  std::array<DeviceSlot, records> slots;
  std::mt19937 random(seed);
  for (int step = 0; step < 150; ++step) {
    DeviceSlot& slot = slots.at(random() % records);
    const std::size_t choice = random() % (seed % 4 == 0 ? 4 : 8);
    if (slot.handle || slot.raw != nullptr || slot.pin) {
      use_slot(arena, slot, choice, random);
      continue;
    }
    const std::size_t alignment = seed % 3 == 0 ? 1U << random() % 7 : 0;
    slot.raw = arena.allocate(1 + random() % 200, alignment);
    if (slot.raw == nullptr) return std::nullopt;
    if (choice != 7) arena.bind(std::exchange(slot.raw, nullptr), slot.handle);
  }
  return arena.stats().moved_bytes;
}

class MicroFit : public Command {
 protected:
  [[nodiscard]] std::string record(unsigned seed) const {
    static std::string printed;
    printed.clear();
    EXPECT_TRUE(run_on_device(seed, roomy, [](const char* text) { printed += text; }));
    return folder.write(printed);
  }
};

TEST_F(MicroFit, PredictsTheDevicesLeastArenaToTheByte) {
  std::size_t lucky_smaller_sizes = 0;
  for (unsigned seed = 1; seed <= 60; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const std::string path = record(seed);
    const Outcome fit = run({"fit", path, "--policy", "micro", "--json"});
    ASSERT_EQ(fit.status, 0) << fit.err;
    const std::size_t least = fit.json()["least_capacity_bytes"];
    EXPECT_FALSE(run_on_device(seed, least - 1));
    for (std::size_t capacity = least; capacity < least + 600; capacity += 4)
      ASSERT_TRUE(run_on_device(seed, capacity)) << capacity;
    for (std::size_t less = 8; less < 200; less += 8)
      lucky_smaller_sizes += run_on_device(seed, least - less) ? 1U : 0U;

    const Outcome replay =
        run({"replay", path, "--policy", "micro:capacity=" + std::to_string(least), "--json"});
    EXPECT_EQ(replay.json()["moved_bytes"], run_on_device(seed, least).value_or(0));
  }
  EXPECT_GT(lucky_smaller_sizes, 0U) << "a search by halves would have done";
}

TEST_F(MicroFit, PrintsTheLineToPasteUnlessTheRunFailed) {
  const auto answer_for = [&](const std::string& rows) {
    const std::string path = folder.write("op,id,bytes,stream,alignment\nalloc,1,101,0\nfree,1,,0\n" + rows);
    return run({"fit", path, "--policy", "micro", "--backend", "sim:alignment=8"}).out;
  };
  EXPECT_THAT(answer_for("alloc,1,9,0\nalloc,2,9,0\n"),
              HasSubstr("  static berth::micro::Arena<101, 2, 8> arena;"));
  EXPECT_THAT(answer_for("alloc,1,9,0,32\n"), HasSubstr("alignas(32) static berth::micro::Arena<101, 1, 8>"));
  EXPECT_THAT(answer_for("oom,0,500,0\n"), AllOf(HasSubstr("record again"), Not(HasSubstr("Arena<"))));
}

TEST_F(MicroFit, ReadsACaptureFromASerialTerminalOrSaysWhatIsWrong) {
  using namespace std::string_literals;
  const std::string heading = "# berth-recording 1\n";
  const std::string rest =
      "# alignment 8\n# moves "
      "on\nop,id,bytes,stream\nalloc,0,64,0\nalloc,1,64,0\nfree,0,64,0\nalloc,0,128,0\n";
  const auto fit = [&](const std::string& text) {
    return run({"fit", folder.write(text), "--policy", "micro"});
  };
  std::string boot_log;
  for (int line = 0; line < 60; ++line) boot_log += "boot: step " + std::to_string(line) + "\r\n";
  const std::string whole = heading + rest;
  for (const std::string& before : {""s, "ready> "s, "\0"s, "\0\n"s, "\xff"s, "\033[2J"s, boot_log})
    EXPECT_THAT(fit(before + whole).out, HasSubstr("Arena<256, 2, 8>")) << before;
  EXPECT_THAT(fit(rest).err, HasSubstr("'# berth-recording 1' is missing"));
  EXPECT_THAT(fit(whole + whole).err,
              HasSubstr("line 9: the row has 1 field where the header has 4: '# berth-recording 1'"));
}

TEST_F(MicroFit, CompareRunsThePolicyOnlyWhenItIsNamed) {
  EXPECT_THAT(run({"compare", trace}).out, Not(HasSubstr("micro")));
  EXPECT_THAT(run({"compare", trace, "--policy", "micro"}).out, HasSubstr("micro"));
}

}  // namespace
}  // namespace berth::testing
