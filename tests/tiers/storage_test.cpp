#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <random>

#include "tests/support/in_child.hpp"
#include "tests/support/scratch_folder.hpp"
#include "tests/tiers/tiers.hpp"

namespace berth::testing {
namespace {

TEST(TierList, IsFilledInOrderAndAFullOneSaysSo) {
  const auto memory = make_allocator("host", tiered_spec(1, "tiers=host@640KiB + file@320KiB"));
  std::vector<Handle> row = filled_handles(*memory, 4);
  const Snapshot snapshot = memory->snapshot();
  EXPECT_EQ(snapshot.tiers.at(0).held_bytes, 2 * tier_block);
  EXPECT_EQ(snapshot.tiers.at(1).held_bytes, tier_block);
  EXPECT_THAT(to_string(snapshot), HasSubstr("tier file: 320.00 KiB (peak 320.00 KiB) of 320.00 KiB"));

  const auto names_both =
      AllOf(HasSubstr("'host' is full at its limit of 640.00 KiB"), HasSubstr("'file' is full"));
  EXPECT_THAT(failure_of([&] { return memory->make_handle(tier_block); }).message, names_both);
  EXPECT_THAT(failure_of([&] { return memory->rebalance({.free_bytes = 1}); }).message, names_both);
  EXPECT_TRUE(holds(*memory, row[3], 3));
  row[3].reset();
  EXPECT_TRUE(row_is_intact(*memory, row));
}

TEST(TierList, MistakesAreNamed) {
  for (const auto& [options, cause] : std::vector<std::pair<std::string, std::string>>{
           {"tiers=lz5", "there is no tier 'lz5'. Did you mean 'lz4'?"},
           {"tiers=file+", "there is no tier ''"},
           {"tiers=file@8G", "option 'tiers': '8G' is not a size"},
           {"tiers=sim", "'sim' cannot keep a block's contents"},
           {"dir=/no/such/folder", "cannot make a spill file in '/no/such/folder': No such file"}})
    EXPECT_THAT(
        failure_of([&, &text = options] { return make_allocator("host", tiered_spec(1, text)); }).message,
        HasSubstr(cause));
}

/// The tier's peak over the block's size, after a round trip.
double stored_share(const std::string& tier, const std::function<float(std::mt19937&, std::size_t)>& make) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same data each time.
  std::vector<float> values(300'001);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = make(random, i);
  const std::size_t bytes = values.size() * sizeof(float);
  const auto memory = make_allocator("host", "tiered:tiers=" + tier);
  const Handle handle = memory->make_handle(bytes);
  std::memcpy(*handle, values.data(), bytes);
  memory->rebalance({.free_bytes = unlimited});
  EXPECT_EQ(memory->stats().reserved_bytes, 0U);
  EXPECT_EQ(std::memcmp(*handle, values.data(), bytes), 0) << tier;
  return static_cast<double>(memory->snapshot().tiers[0].peak_bytes) / static_cast<double>(bytes);
}

TEST(Compression, ShrinksWhatItCanAndKeepsTheRestAsItIs) {
  const auto noise = [](std::mt19937& random, std::size_t /*index*/) {
    return std::bit_cast<float>(static_cast<std::uint32_t>(random()));
  };
  const auto weights = [](std::mt19937& random, std::size_t /*index*/) {
    return std::normal_distribution<float>(0, 0.02F)(random);
  };
  const auto after_relu = [&](std::mt19937& random, std::size_t index) {
    return std::max(weights(random, index), 0.0F);
  };
  const auto half_padding = [&](std::mt19937& random, std::size_t index) {
    return index < 150'000 ? noise(random, index) : 0.0F;
  };
  for (const char* const tier : {"lz4", "zstd"}) {
    EXPECT_NEAR(stored_share(tier, noise), 1, 1e-4);
    EXPECT_LT(stored_share(tier, after_relu), 0.85);
    EXPECT_LT(stored_share(tier, half_padding), 0.55);
  }
  EXPECT_LT(stored_share("lz4", weights), 1.0001);
  EXPECT_LT(stored_share("zstd", weights), 0.95);
}

class SpillFile : public ::testing::Test {
 protected:
  /// The file has no name, so it is found by what this process has open.
  [[nodiscard]] int descriptor() const {
    for (const std::filesystem::path& link : std::filesystem::directory_iterator("/proc/self/fd")) {
      std::error_code is_gone;
      if (std::filesystem::read_symlink(link, is_gone).string().starts_with(folder.path()))
        return std::stoi(link.filename());
    }
    return -1;
  }

  void expect_a_refusal_that_loses_nothing(const char* cause) {
    const Failure failure = failure_of([&] { return memory->make_handle(tier_block); });
    EXPECT_EQ(failure.code, ErrorCode::out_of_memory);
    EXPECT_THAT(failure.message, HasSubstr(cause));
    EXPECT_EQ(residence_of(row), "..#");
    EXPECT_TRUE(holds(*memory, row[2], 2));
  }

  ScratchFolder folder;
  std::shared_ptr<AllocatorInterface> memory = make_allocator("host", tiered_spec(1, "dir=" + folder.path()));
  std::vector<Handle> row = filled_handles(*memory, 3);
};

TEST_F(SpillFile, IsPrivateAndHasNoName) {
  struct stat facts {};
  ASSERT_EQ(fstat(descriptor(), &facts), 0);
  EXPECT_EQ(facts.st_mode & 077U, 0U);
  EXPECT_EQ(facts.st_nlink, 0U);
  EXPECT_EQ(facts.st_size, 2 * tier_block);
  EXPECT_EQ(fcntl(descriptor(), F_GETFD), FD_CLOEXEC);
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
  row.clear();
  memory->trim();
  EXPECT_EQ(descriptor(), -1);
}

TEST_F(SpillFile, DamageGivesAnErrorAndNeverWrongBytes) {
  row[2].reset();
  ASSERT_EQ(pwrite(descriptor(), "x", 1, 300'000), 1);
  ASSERT_EQ(ftruncate(descriptor(), 2 * tier_block - 1), 0);
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(failure_of([&] { return row[0].pin(); }).message, HasSubstr("it is damaged"));
    EXPECT_THAT(failure_of([&] { return row[1].pin(); }).message, HasSubstr("cut short"));
  }
  row[0].prefetch();
  EXPECT_EQ(code_of([&] { return memory->unbind(row[0]); }), ErrorCode::file_failure);
  row = filled_handles(*memory, 3);
  EXPECT_TRUE(row_is_intact(*memory, row));
}

TEST_F(SpillFile, AFullDiskLeavesTheBlockWhereItWas) {
  const int file = descriptor();
  const int real = dup(file);
  const int full = open("/dev/full", O_WRONLY | O_CLOEXEC);
  ASSERT_EQ(dup2(full, file), file);
  expect_a_refusal_that_loses_nothing("No space left on device");
  dup2(real, file);
  close(real);
  close(full);
  EXPECT_TRUE(row_is_intact(*memory, row));
}

TEST_F(SpillFile, NeverGoesIntoAFileThatTheProgramHasOpenedInItsPlace) {
  const int file = descriptor();
  const std::string path = folder.write("", "own");
  const int own = open(path.c_str(), O_RDWR | O_CLOEXEC);
  ASSERT_EQ(dup2(own, file), file);
  EXPECT_EQ(code_of([&] { return row[0].pin(); }), ErrorCode::file_failure);
  row = filled_handles(*memory, 3);
  EXPECT_TRUE(row_is_intact(*memory, row));
  EXPECT_EQ(std::filesystem::file_size(path), 0U);
  EXPECT_EQ(close(file) + close(own), 0);
}

TEST_F(SpillFile, SoDoALimitOnItsSizeAndAShortWrite) {
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight{2 * tier_block + 5000, usual.rlim_max};
  setrlimit(RLIMIT_FSIZE, &tight);
  expect_a_refusal_that_loses_nothing("ulimit -f");

  // Once the file has grown, a write begins below the limit and is cut off at it.
  setrlimit(RLIMIT_FSIZE, &usual);
  memory->make_handle(tier_block).reset();
  row[2].pin().reset();
  setrlimit(RLIMIT_FSIZE, &tight);
  expect_a_refusal_that_loses_nothing("File too large");
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_TRUE(row_is_intact(*memory, row));
}

TEST_F(SpillFile, NeitherSideOfAForkDamagesTheOthersBlocks) {
  const auto overwrite_all = [&] {
    for (int pass = 0; pass < 2; ++pass) {
      for (const Handle& handle : row) fill(*memory, *handle, tier_block, 50);
    }
  };
  EXPECT_TRUE(in_child([&] {
    const bool had_them = row_is_intact(*memory, row);
    overwrite_all();
    return had_them && holds(*memory, row[0], 50);
  }));
  EXPECT_TRUE(row_is_intact(*memory, row));

  const pid_t child = fork();
  if (child == 0) _exit(raise(SIGSTOP) == 0 && row_is_intact(*memory, row) ? 0 : 1);
  int status = -1;
  waitpid(child, &status, WUNTRACED);
  overwrite_all();
  kill(child, SIGCONT);
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(SpillFile, ForksLeaveNeitherFilesNorDiskBehind) {
  const auto disk_bytes = [&] {
    struct stat facts {};
    fstat(descriptor(), &facts);
    return static_cast<std::size_t>(facts.st_blocks) * 512;
  };
  const auto count_descriptors = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  const auto descriptors = count_descriptors();
  std::vector<Handle> kept;
  for (std::size_t round = 0; round < 20; ++round) {
    const Handle scratch = filled_handle(*memory, tier_block, 9);
    kept.push_back(filled_handle(*memory, 100, round));
    memory->rebalance({.free_bytes = unlimited});
    EXPECT_TRUE(in_child([&] { return holds(*memory, scratch, 9); }));
  }
  EXPECT_EQ(count_descriptors(), descriptors);
  EXPECT_LT(disk_bytes(), 5 * tier_block);
  EXPECT_TRUE(row_is_intact(*memory, row));
  row.clear();
  memory->trim();
  EXPECT_LT(disk_bytes(), tier_block);
  EXPECT_TRUE(row_is_intact(*memory, kept));
}

TEST_F(SpillFile, AGrandchildKeepsItsBlocksWhenItsParentHasEnded) {
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
  char answer = 'n';
  EXPECT_TRUE(in_child([&] {
    if (fork() != 0) return true;
    answer = read(ends[1], &answer, 1) == 1 && row_is_intact(*memory, row) ? 'y' : 'n';
    return write(ends[1], &answer, 1) == 1;
  }));
  close(ends[1]);
  row = filled_handles(*memory, 1);
  memory->trim();
  for (int i = 0; i < 4; ++i) row.push_back(filled_handle(*memory, tier_block, 50));
  EXPECT_TRUE(write(ends[0], &answer, 1) == 1 && read(ends[0], &answer, 1) == 1);
  EXPECT_EQ(answer, 'y');
  close(ends[0]);
}

}  // namespace
}  // namespace berth::testing
