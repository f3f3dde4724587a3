#include <csignal>
#include <future>

#include "tests/pools/pools.hpp"
#include "tests/support/in_child.hpp"
#include "tests/support/process_figures.hpp"
#include "tests/support/scratch_folder.hpp"

// What a sleep on the host means for the process.

namespace berth::testing {
namespace {

/// The signal that ends a forked child which reads this byte, or 0.
int signal_from_reading(const void* address) {
  const pid_t child = fork();
  if (child == 0) {
    const rlimit no_core{0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    static_cast<void>(std::signal(SIGSEGV, SIG_DFL));  // A sanitizer has a handler.
    _exit(*static_cast<const volatile char*>(address) == 0 ? 0 : 1);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

/// The descriptors of the files that this process has open in a folder.
std::vector<std::filesystem::path> files_in(const ScratchFolder& folder) {
  std::vector<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    if (read_symlink(entry, closed).string().starts_with(folder.path())) files.push_back(entry);
  }
  return files;
}

TEST(SleepOnTheHost, ThePagesLeaveTheProcessAndATouchEndsIt) {
  for (const char* const policy : {"paged", "paged:page=4KiB"}) {
    const auto memory = make_allocator("host", policy);
    FilledBlocks blocks(*memory, "weights");
    blocks.free(2);
    struct sigaction before {};
    sigaction(SIGSEGV, nullptr, &before);
    memory->sleep();
    EXPECT_EQ(resident_bytes(blocks[0], 5_MiB), 0U);
    for (const std::size_t index : {0U, 1U, 3U, 5U})
      EXPECT_EQ(signal_from_reading(blocks[index]), SIGSEGV) << policy;
    struct sigaction after {};
    sigaction(SIGSEGV, nullptr, &after);
    EXPECT_EQ(after.sa_handler, before.sa_handler);
    memory->wake();
    EXPECT_EQ(signal_from_reading(blocks[0]), 0);
  }
}

TEST(SleepOnTheHost, ATouchEndsEvenAProcessThatHasUsedUpItsShareOfMappings) {
  if (is_sanitized || limit_on_mappings() > 200'000) GTEST_SKIP() << "it would take too long to use them up";
  EXPECT_TRUE(in_child([] {
    const auto memory = make_allocator("host", "paged");
    const FilledBlocks blocks(*memory, "weights");
    for (std::size_t count = 0; count < limit_on_mappings() / 2; ++count)
      if (mmap(nullptr, 1, count % 2 == 0 ? PROT_READ : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) ==
          MAP_FAILED)
        break;
    // Until the calls that Berth had counted on are used up too.
    for (std::size_t count = 0; count < limit_on_mappings() / 8; ++count)
      memory->make_handle(1, {.reserve = 2}).reset();
    memory->sleep();
    const bool has_ended = signal_from_reading(blocks[0]) == SIGSEGV;
    memory->wake();
    return has_ended && blocks.are_intact();
  }));
}

TEST(SleepOnTheHost, ALimitThatRefusesTheWakeLeavesThePoolWhole) {
  if (is_sanitized) GTEST_SKIP() << "a sanitizer cannot run under a limit";
  EXPECT_TRUE(in_child([] {
    const auto memory = make_allocator("host", "paged");
    const FilledBlocks blocks(*memory, "weights", {32_MiB, 100});
    memory->sleep();
    Handle other = memory->make_handle(32_MiB);
    const bool is_refused = leave_only(RLIMIT_DATA, 16_MiB) &&
                            code_of([&] { return memory->wake(); }) == ErrorCode::out_of_memory;
    other.reset();
    memory->wake();
    return is_refused && blocks.are_intact();
  }));
}

TEST(SleepOnTheHost, BothSidesOfAForkCanWakeAndTheProcessMayExitAsleep) {
  const ScratchFolder folder;
  const auto memory = make_allocator("host", "paged");
  const FilledBlocks blocks(*memory, "weights");
  memory->sleep("weights", {.dir = folder.path()});
  EXPECT_TRUE(in_child([&] {
    memory->wake();
    const bool are_intact = blocks.are_intact();
    fill(*memory, blocks[0], 5_MiB, 99);
    return are_intact && memory->sleep("weights", {.dir = folder.path()}) != 0;
  }));
  memory->wake();
  EXPECT_TRUE(blocks.are_intact());
  EXPECT_THAT(files_in(folder), IsEmpty());
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST(SleepOnTheHost, ADamagedFileGivesAnErrorAndThePoolSleepsOn) {
  const ScratchFolder folder;
  const auto memory = make_allocator("host", "paged");
  const FilledBlocks blocks(*memory, "weights");
  memory->sleep("weights", {.dir = folder.path()});
  std::fstream file(files_in(folder).at(0), std::ios::in | std::ios::out | std::ios::binary);
  const auto flip = [&] {
    const int byte = file.seekg(4_MiB).get();
    file.seekp(4_MiB).put(static_cast<char>(~byte)).flush();
  };
  flip();
  EXPECT_EQ(code_of([&] { return memory->wake(); }), ErrorCode::file_failure);
  EXPECT_EQ(memory->stats().reserved_bytes, 0U);
  flip();
  memory->wake();
  EXPECT_TRUE(blocks.are_intact());
}

TEST(SleepOnTheHost, ALargePoolGoesOnSeveralThreadsThatEndWithTheCallEvenIfItFails) {
  const auto memory = make_allocator("host", "paged");
  const FilledBlocks blocks(*memory, "weights", {40_MiB + 1, 100, 9_MiB});
  std::thread([] {}).join();  // With that, a sanitizer has started its own.
  const std::string threads = status_of("Threads:");
  EXPECT_EQ(code_of([&] { return memory->sleep({}, {.tiers = "file@33MiB"}); }), ErrorCode::out_of_memory);
  for (const char* const tiers : {"file", "host"}) {
    memory->sleep({}, {.tiers = tiers});
    memory->wake();
    EXPECT_TRUE(blocks.are_intact());
  }
  EXPECT_TRUE(comes_true([&] { return std::stoi(status_of("Threads:")) <= std::stoi(threads); }));
}

/// Host memory as a tier, whose first chunk comes only when the test says.
class SlowTier final : public Backend {
 public:
  void* allocate(std::size_t bytes, std::size_t alignment) override {
    if (!std::exchange(has_stalled_, true)) {
      is_asked.set_value();
      may_answer.get_future().wait();
    }
    return host_->allocate(bytes, alignment);
  }
  void deallocate(void* segment, std::size_t bytes, Stream stream) override {
    host_->deallocate(segment, bytes, stream);
  }

  std::promise<void> is_asked;
  std::promise<void> may_answer;

 private:
  std::shared_ptr<Backend> host_ = make_backend("host");
  bool has_stalled_ = false;
};

TEST(SleepOnTheHost, OtherPoolsGoOnWhileOneIsBeingCopied) {
  auto slow = std::make_shared<SlowTier>();
  Registry registry;
  add_builtins(registry);
  registry.add_backend({.name = "slow", .make = [&](const Options&) { return slow; }});
  const auto memory = registry.make_allocator(make_backend("host"), "paged");
  FilledBlocks blocks(*memory, "weights");
  std::future<std::size_t> sleep =
      std::async(std::launch::async, [&] { return memory->sleep("weights", {.tiers = "slow"}); });
  slow->is_asked.get_future().wait();
  EXPECT_TRUE(FilledBlocks(*memory, "cache").are_intact());
  blocks.free(0);
  memory->trim();
  EXPECT_EQ(code_of([&] { return memory->allocate(1, {.pool = "weights"}); }), ErrorCode::pool_asleep);
  slow->may_answer.set_value();
  sleep.get();
  memory->wake();
  EXPECT_TRUE(blocks.are_intact());
  detail::verify_bookkeeping(*memory);
}

}  // namespace
}  // namespace berth::testing
