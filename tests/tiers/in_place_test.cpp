#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <fstream>
#include <random>
#include <thread>

#include "core/internal/allocator_access.hpp"
#include "core/internal/files.hpp"
#include "core/internal/tensor_access.hpp"
#include "tests/tiers/tiers.hpp"

namespace berth::testing {
namespace {

using detail::Operation;
using detail::TensorUse;

[[nodiscard]] bool allows_userfaultfd() {
  constexpr int user_mode_only = 1;
  return detail::Descriptor(static_cast<int>(syscall(SYS_userfaultfd, user_mode_only))).is_open();
}

/// Plays a runtime whose tensors are each one byte over and over.
class InPlace : public ::testing::Test {
 protected:
  struct Tensor {
    unsigned char* bytes = nullptr;
    std::size_t size = 0;
    unsigned char value = 0;

    [[nodiscard]] bool is_intact() const {
      return bytes[0] == value && std::memcmp(bytes, bytes + 1, size - 1) == 0;
    }
    void set(unsigned char next) { std::memset(bytes, value = next, size); }
  };

  void SetUp() override {
    if (!allows_userfaultfd()) GTEST_SKIP() << "this system forbids userfaultfd";
  }

  void start(std::size_t capacity, const std::string& options = "") {
    memory = make_allocator("host", "tiered:pages=on,capacity=" + std::to_string(capacity) + options);
    ASSERT_EQ(detail::start_spilling_in_place(*memory, {.is_alone = [] { return false; }}), "");
  }

  Tensor make(std::size_t size, unsigned char value) {
    Operation operation{.name = "make", .leaves_a_core_free = copies_ahead};
    Tensor tensor{static_cast<unsigned char*>(detail::allocate_tensor(*memory, size, &operation)), size};
    tensor.set(value);
    detail::end_operation(*memory, operation);
    return tensor;
  }

  /// Returns whether the tensor was intact. It then gets the `next` value, if there is one.
  bool use(Tensor& tensor, std::optional<unsigned char> next = {}) {
    Operation operation{.name = "use", .leaves_a_core_free = copies_ahead};
    const TensorUse whole{tensor.bytes, tensor.bytes, tensor.size, next.has_value()};
    detail::use_tensors(*memory, operation, {&whole, 1});
    const bool is_intact = tensor.is_intact();
    if (next) tensor.set(*next);
    detail::end_operation(*memory, operation);
    return is_intact;
  }

  void free(const Tensor& tensor) { detail::free_tensor(*memory, tensor.bytes, nullptr); }

  /// Returns whether the tensor was intact, as far as it has looked.
  bool use_somehow(Tensor& tensor, std::size_t way, unsigned char next) {
    if (way < 2) return use(tensor, way == 0 ? std::optional(next) : std::nullopt);
    // Past the operators.
    if (way == 2) return tensor.is_intact();
    tensor.set(next);
    return true;
  }

  /// Returns how often a tensor was not intact.
  int run_at_random(unsigned seed, std::size_t largest, int steps) {
    std::mt19937 random(seed);
    std::vector<Tensor> tensors;
    int faults = 0;
    for (int step = 0; step < steps; ++step) {
      const auto value = static_cast<unsigned char>(random());
      if (tensors.size() < 30) {
        const std::size_t most = largest >> (random() % 4);
        tensors.push_back(make(1 + random() % most, value));
      }
      Tensor& tensor = tensors[random() % tensors.size()];
      faults += use_somehow(tensor, random() % 4, value) ? 0 : 1;
      if (random() % 5 != 0) continue;
      free(std::exchange(tensor, tensors.back()));
      tensors.pop_back();
    }
    for (Tensor& tensor : tensors) {
      faults += use(tensor) ? 0 : 1;
      free(tensor);
    }
    return faults;
  }

  std::shared_ptr<AllocatorInterface> memory;
  bool copies_ahead = false;
};

TEST_F(InPlace, ARandomRunKeepsEveryByteAndTheCapacity) {
  // The second has huge pages, which are passed on.
  for (const auto& [capacity, steps] : {std::pair(4_MiB, 3000), std::pair(128_MiB, 150)}) {
    start(capacity);
    EXPECT_EQ(run_at_random(1, capacity / 4, steps), 0);
    const Stats stats = memory->stats();
    EXPECT_LE(stats.peak_reserved_bytes, capacity);
    EXPECT_GT(stats.peak_live_bytes, capacity);
    EXPECT_EQ(stats.nonresident_bytes, 0U);
    EXPECT_GT(detail::spill_figures(*memory).missed_uses, 0U);
    EXPECT_EQ(memory->snapshot().tiers.front().held_bytes, 0U);
    detail::verify_bookkeeping(*memory);
    memory->trim();
    EXPECT_EQ(memory->stats().reserved_bytes, 0U);
  }
}

TEST_F(InPlace, ThreadsShareTheCapacityWhileItCopiesAhead) {
  if (std::string_view(BERTH_SANITIZE) == "thread")
    GTEST_SKIP() << "the kernel holds writes back during a copy, which TSan cannot see";
  start(8_MiB);
  copies_ahead = true;
  std::atomic<int> faults = 0;
  {
    std::vector<std::jthread> threads;
    for (unsigned seed = 0; seed < 3; ++seed)
      threads.emplace_back([&, seed] { faults += run_at_random(seed, 1_MiB, 1000); });
  }
  EXPECT_EQ(faults, 0);
  EXPECT_LE(memory->stats().peak_reserved_bytes, 8_MiB);
  EXPECT_EQ(memory->stats().nonresident_bytes, 0U);
}

TEST_F(InPlace, AnotherThreadsHoldsMakeWayWithNoShortage) {
  start(4_MiB);
  Tensor first = make(3_MiB, 1);
  Operation other{.name = "other"};
  const TensorUse whole{first.bytes, first.bytes, first.size, true};
  detail::use_tensors(*memory, other, {&whole, 1});
  int shortages = 0;
  memory->set_pressure_callback([&](const Pressure& /*pressure*/) { return ++shortages == 0; });
  Tensor second;
  std::thread([&] {
    second = make(3_MiB, 2);
    // It stays away for a further operator, since the first may be writing it.
    EXPECT_TRUE(use(first));
  }).join();
  EXPECT_EQ(shortages, 0);
  EXPECT_LT(memory->stats().restored_bytes, 1_MiB);
  first.set(3);
  detail::end_operation(*memory, other);
  for (Tensor* const tensor : {&second, &first}) {
    EXPECT_TRUE(use(*tensor));
    free(*tensor);
  }
}

TEST_F(InPlace, WhatIsNeededLastGoesFirstAndOnlyWhatMust) {
  start(16_MiB);
  std::vector<Tensor> saved;
  for (unsigned char layer = 0; layer < 24; ++layer) saved.push_back(make(1_MiB, layer));
  EXPECT_EQ(memory->stats().spilled_bytes, 8_MiB);
  for (; !saved.empty(); saved.pop_back()) {
    EXPECT_EQ(memory->stats().restored_bytes, (8 - std::min<std::size_t>(8, saved.size())) * 1_MiB);
    EXPECT_TRUE(use(saved.back()));
    free(saved.back());
  }
  EXPECT_EQ(memory->stats().spilled_bytes, 8_MiB);
  EXPECT_EQ(detail::spill_figures(*memory).missed_uses, 0U);
}

TEST_F(InPlace, OtherBlocksStayAndPushTensorsOut) {
  start(8_MiB);
  std::vector<Tensor> tensors;
  for (unsigned char value = 0; value < 10; ++value) tensors.push_back(make(700'001, value));
  void* const raw = memory->allocate(3_MiB, {.zeroed = true});
  void* const pooled = memory->allocate(2_MiB, {.zeroed = true, .pool = "kept"});
  const Handle handle = filled_handle(*memory, 1_MiB, 5);
  for (Tensor& tensor : tensors) EXPECT_TRUE(use(tensor));
  EXPECT_TRUE((Tensor{static_cast<unsigned char*>(raw), 3_MiB}.is_intact()));
  EXPECT_TRUE((Tensor{static_cast<unsigned char*>(pooled), 2_MiB}.is_intact()));
  EXPECT_TRUE(holds(*memory, handle, 5));
  memory->sleep("kept");
  for (Tensor& tensor : tensors) EXPECT_TRUE(use(tensor));
  memory->wake();
  EXPECT_THAT(failure_of([&] { return memory->allocate(4_MiB); }).message, HasSubstr("that cannot spill"));
  for (Tensor& tensor : tensors) {
    EXPECT_TRUE(use(tensor));
    free(tensor);
  }
  memory->deallocate(raw);
  memory->deallocate(pooled);
}

TEST_F(InPlace, WhatWasReadAheadMakesWayWhenTheTierIsFull) {
  if (std::string_view(BERTH_SANITIZE) == "thread")
    GTEST_SKIP() << "the kernel holds writes back during a copy, which TSan cannot see";
  start(16_MiB, ",tiers=file@8MiB");
  copies_ahead = true;
  std::vector<Tensor> tensors;
  for (unsigned char value = 0; value < 23; ++value) tensors.push_back(make(1_MiB, value));
  for (int round = 0; round < 5; ++round) {
    for (Tensor& tensor : tensors) {
      EXPECT_TRUE(use(tensor));
      std::this_thread::sleep_for(std::chrono::milliseconds(1));  // Time to read ahead.
    }
  }
  for (const Tensor& tensor : tensors) free(tensor);
}

TEST_F(InPlace, AMisuseIsNoShortageAtAnySize) {
  start(8_MiB);
  const PoolScope scope = memory->pool("weights");
  memory->sleep("weights");
  for (const std::size_t bytes : {std::size_t{100}, 1_MiB})
    EXPECT_EQ(code_of([&] { return detail::allocate_tensor(*memory, bytes, nullptr); }),
              ErrorCode::pool_asleep);
}

TEST_F(InPlace, AMappedFileIsReadAndNeverWritten) {
  start(2_MiB);
  const std::string path = ::testing::TempDir() + "berth-weights-" + std::to_string(getpid());
  const std::size_t size = 5_MiB + 77;
  std::ofstream(path) << std::string(size, 'w');
  auto* const bytes = static_cast<unsigned char*>(detail::map_tensor_file(*memory, path, size));
  EXPECT_EQ(memory->stats().nonresident_bytes, size);
  std::vector<Tensor> parts;
  for (std::size_t at = 0; at < size; at += 500'000)
    parts.push_back({bytes + at, std::min<std::size_t>(500'000, size - at), 'w'});
  for (Tensor& part : parts) EXPECT_TRUE(use(part));
  EXPECT_EQ(memory->stats().spilled_bytes, 0U);
  EXPECT_TRUE(use(parts.back(), 'x'));
  for (Tensor& part : parts) EXPECT_TRUE(use(part));
  std::string text;
  std::ifstream(path) >> text;
  EXPECT_TRUE(text == std::string(size, 'w'));

  std::ofstream(path) << std::string(size, 'y');
  const auto use_all = [&] { return std::ranges::all_of(parts, [&](Tensor& part) { return use(part); }); };
  EXPECT_THAT(failure_of(use_all).message, HasSubstr("the file has changed"));
  free({bytes});
  unlink(path.c_str());
  EXPECT_EQ(code_of([&] { return detail::map_tensor_file(*memory, path, size); }), ErrorCode::file_failure);
  EXPECT_EQ(memory->stats().live_bytes, 0U);
}

TEST(InPlaceOrNot, ItSaysWhyItCannot) {
  const auto obstacle = [](const char* spec) {
    return detail::start_spilling_in_place(*make_allocator("host", spec), {});
  };
  EXPECT_THAT(obstacle("tiered"), HasSubstr("pages=on"));
  EXPECT_THAT(obstacle("tiered:pages=on,tiers=lz4+file"), HasSubstr("'file'"));
  EXPECT_THAT(obstacle("tiered:pages=on,check=on"), HasSubstr("'check'"));
  // As Docker's default profile does. The filter ends with its thread.
  std::thread([&] {
    std::array<sock_filter, 4> rules{{{BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)},
                                      {BPF_JMP | BPF_JEQ | BPF_K, 0, 1, SYS_userfaultfd},
                                      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ERRNO | EPERM},
                                      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW}}};
    const sock_fprog filter{rules.size(), rules.data()};
    ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
    EXPECT_THAT(obstacle("tiered:pages=on"), HasSubstr("userfaultfd"));
  }).join();
}

}  // namespace
}  // namespace berth::testing
