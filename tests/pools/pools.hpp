#pragma once

#include <string>
#include <vector>

#include "core/internal/allocator_access.hpp"
#include "tests/support/helpers.hpp"
#include "tests/support/test_device.hpp"

namespace berth::testing {

/// Raw blocks of several sizes in one pool, each with contents of its own. It frees those that are left.
class FilledBlocks {
 public:
  /// 9 MiB and a little, in large blocks and small.
  static inline const std::vector<std::size_t> usual_sizes{5_MiB + 1, 100, 4_KiB, 3_MiB, 1_MiB - 1, 7};

  FilledBlocks(AllocatorInterface& memory, const std::string& pool,
               std::vector<std::size_t> sizes = usual_sizes)
      : memory_(memory), sizes_(std::move(sizes)) {
    for (const std::size_t bytes : sizes_) {
      blocks_.push_back(memory.allocate(bytes, {.pool = pool}));
      fill(memory, blocks_.back(), bytes, blocks_.size());
    }
  }
  FilledBlocks(const FilledBlocks&) = delete;
  FilledBlocks& operator=(const FilledBlocks&) = delete;
  ~FilledBlocks() {
    for (void* const block : blocks_) memory_.deallocate(block);
  }

  [[nodiscard]] void* operator[](std::size_t index) const { return blocks_.at(index); }
  void free(std::size_t index) { memory_.deallocate(std::exchange(blocks_.at(index), nullptr)); }

  [[nodiscard]] bool are_intact() const {
    return all([&](std::size_t index) { return holds(memory_, blocks_[index], sizes_[index], index + 1); });
  }
  [[nodiscard]] bool are_zeros() const {
    return all([&](std::size_t index) { return is_all(memory_, {blocks_[index]}, sizes_[index], 0); });
  }

 private:
  template <class Check>
  [[nodiscard]] bool all(Check check) const {
    bool holds_for_all = true;
    for (std::size_t index = 0; index < blocks_.size(); ++index)
      holds_for_all &= blocks_[index] == nullptr || check(index);
    return holds_for_all;
  }

  AllocatorInterface& memory_;
  std::vector<std::size_t> sizes_;
  std::vector<void*> blocks_;
};

/// A test on each backend that has pages. The error handler must hear nothing that the test does not take.
class OnPages : public ::testing::TestWithParam<const char*> {
 protected:
  void SetUp() override { BERTH_SKIP_WITHOUT(GetParam()); }
  void TearDown() override {
    if (memory == nullptr) return;
    detail::verify_bookkeeping(*memory);
    memory.reset();
    EXPECT_THAT(errors->take(), IsEmpty());
  }

  void make(const std::string& policy = "paged") {
    memory = make_allocator(GetParam(), policy);
    errors.emplace(*memory);
  }
  [[nodiscard]] std::size_t reserved() const { return memory->stats().reserved_bytes; }

  std::shared_ptr<AllocatorInterface> memory;
  std::optional<ErrorLog> errors;
};

inline const auto backends_with_pages = ::testing::Values("host", "cuda", "sim", "sim:like=cuda");
inline const auto name_of_backend = [](const auto& test) { return identifier(test.param); };

}  // namespace berth::testing
