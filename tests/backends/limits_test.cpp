#include <cstring>

#include "tests/support/helpers.hpp"
#include "tests/support/in_child.hpp"
#include "tests/support/process_figures.hpp"

// The limits that the host's allocators share with the rest of the process.

namespace berth::testing {
namespace {

class SharedLimits : public ::testing::Test {
 protected:
  void SetUp() override {
    if (is_sanitized) GTEST_SKIP() << "a sanitizer's own mappings count too";
  }

  /// As the rest of the program would ask.
  [[nodiscard]] static bool others_can_have(std::size_t bytes) {
    void* const mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return mapping != MAP_FAILED && munmap(mapping, bytes) == 0;
  }
};

TEST_F(SharedLimits, PagedTakesOnlyTheAddressesThatItsBlocksNeed) {
  EXPECT_TRUE(in_child([] {
    if (!leave_only(RLIMIT_AS, 1_GiB)) return false;
    const auto memory = make_allocator("host", "paged");
    const Handle small = filled_handle(*memory, 80, 1);
    const Handle large = filled_handle(*memory, 3_MiB, 2);
    return others_can_have(1000_MiB) && holds(*memory, small, 1) && holds(*memory, large, 2);
  }));
}

TEST_F(SharedLimits, PagedServesWhateverFitsAmongSurvivors) {
  for (const int resource : {RLIMIT_AS, RLIMIT_DATA}) {
    EXPECT_TRUE(in_child([&] {
      if (!leave_only(resource, 1_GiB)) return false;
      const auto memory = make_allocator("host", "paged");
      std::vector<Handle> survivors;
      for (const std::size_t bytes : {300_MiB, 600_MiB, 900_MiB, 990_MiB}) {
        const Handle large = memory->make_handle(bytes);
        static_cast<char*>(*large)[bytes - 1] = 1;
        survivors.push_back(filled_handle(*memory, 1_MiB, survivors.size()));
      }
      if (memory->try_allocate(1_GiB) != nullptr) return false;
      memory->trim();
      return others_can_have(990_MiB) && row_is_intact(*memory, survivors);
    })) << resource;
  }
}

TEST_F(SharedLimits, ATrimFollowsALimitOnAddressesThatCameLater) {
  EXPECT_TRUE(in_child([] {
    const rlimit limit{status_bytes("VmSize:") + 1_GiB, RLIM_INFINITY};
    const auto memory = make_allocator("host", "paged");
    const Handle block = filled_handle(*memory, 2_MiB, 1);
    if (setrlimit(RLIMIT_AS, &limit) != 0 || others_can_have(1_MiB)) return false;
    memory->trim();
    return others_can_have(1000_MiB) && memory->make_handle(1000_MiB) && holds(*memory, block, 1);
  }));
}

TEST_F(SharedLimits, TrimmedRunsStopCountingAsDataAndComeBackOnlyIfThereIsRoom) {
  for (const char* spec : {"paged", "caching", "arena:capacity=512MiB", "compacting:capacity=512MiB"}) {
    EXPECT_TRUE(in_child([&] {
      if (!leave_only(RLIMIT_DATA, 600_MiB)) return false;
      const auto memory = make_allocator("host", spec);
      memory->make_handle(400_MiB).reset();
      void* const kept = memory->allocate(60_MiB);
      fill(*memory, kept, 1_MiB, 1);
      memory->trim();
      if (!others_can_have(500_MiB)) return false;

      void* const others = mmap(nullptr, 500_MiB, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      const bool are_refused =
          failure_of([&] { return memory->allocate(100_MiB); }).message.find("has no more") !=
              std::string::npos &&
          code_of([&] { return memory->reallocate(kept, 200_MiB); }) == ErrorCode::out_of_memory;
      munmap(others, 500_MiB);
      const Handle later = memory->make_handle(300_MiB);
      static_cast<char*>(*later)[300_MiB - 1] = 1;
      const bool is_whole = holds(*memory, kept, 1_MiB, 1) && memory->size_of(kept) == 60_MiB;
      memory->deallocate(kept);
      return are_refused && is_whole;
    })) << spec;
  }
}

TEST_F(SharedLimits, DirectLeavesMappingsForOthersAndNoneBehind) {
  const std::size_t limit = limit_on_mappings();
  if (limit > 100'000) GTEST_SKIP() << "this system's limit is out of reach";
  const std::size_t before = count_mappings();
  const auto memory = make_allocator("host", "direct");
  std::vector<Handle> row(limit);
  for (Handle& block : row) block = memory->make_handle(system_page);
  void* const last_freed = *row[row.size() / 2 * 2 - 2];
  std::memset(last_freed, 1, system_page);
  for (std::size_t i = 0; i < row.size(); i += 2) row[i].reset();
  EXPECT_LT(count_mappings(), limit / 3);
  EXPECT_EQ(resident_bytes(last_freed, system_page), 0U);

  // What had to stay mapped is used again.
  const std::size_t addresses = status_bytes("VmSize:");
  for (std::size_t i = 0; i < 2000; i += 2) row[i] = filled_handle(*memory, system_page, i);
  EXPECT_LT(status_bytes("VmSize:"), addresses + 500 * system_page);

  for (Handle& block : row) block = memory->make_handle(system_page, {.alignment = 16 * system_page});
  EXPECT_LT(count_mappings(), limit / 3);
  row.clear();
  EXPECT_LT(count_mappings(), before + 100);
}

TEST_F(SharedLimits, ATrimStaysWithinTheBudgetOfMappings) {
  const std::size_t limit = limit_on_mappings();
  if (limit > 100'000) GTEST_SKIP() << "this system's limit is out of reach";
  const auto memory =
      make_allocator("host:huge_pages=off", "arena:capacity=" + std::to_string(limit * 2_MiB));
  std::vector<Handle> row(limit);
  for (Handle& block : row) block = memory->make_handle(2_MiB);
  std::ranges::sort(row, {}, [](const Handle& block) { return *block; });
  for (std::size_t i = 0; i < row.size(); i += 2) row[i].reset();
  memory->trim();
  EXPECT_THAT(count_mappings(), AllOf(::testing::Gt(limit / 8), ::testing::Lt(limit / 3)));
  for (std::size_t i = 0; i < row.size(); i += 2) row[i] = memory->make_handle(2_MiB);
  for (std::size_t i = 0; i < row.size(); i += 500) *static_cast<char*>(*row[i]) = 1;
}

}  // namespace
}  // namespace berth::testing
