#include <array>
#include <cstring>
#include <random>

#include <berth/detail/utensor_blocks.hpp>
#include <berth/detail/utensor_memory.hpp>

#include "tests/support/helpers.hpp"

// The calls that uTensor makes, without uTensor. A `void*` stands for the pointer inside one of its Handles.

namespace berth::testing {
namespace {

constexpr std::size_t utensor_capacity = 1024;

struct OverFirmwareArena {
  micro::Arena<utensor_capacity, 8, 64> source;
  using Blocks = detail::UTensorBlocks<detail::UTensorArena>;
};

struct OverLibrary {
  std::shared_ptr<AllocatorInterface> source = make_allocator("host", "compacting:capacity=1KiB,check=off");
  ErrorLog errors{*source};
  using Blocks = detail::UTensorBlocks<detail::UTensorMemory>;
};

template <class Memory>
class UTensor : public ::testing::Test, protected Memory {
 protected:
  using Blocks = typename Memory::Blocks;

  static void make(Blocks& blocks, void*& slot, std::size_t bytes, char letter) {
    slot = blocks.allocate(bytes);
    ASSERT_NE(slot, nullptr);
    std::memset(slot, letter, bytes);
    ASSERT_TRUE(blocks.bind(slot));
  }
  /// As `Tensor::free` does it.
  static void free(Blocks& blocks, void*& slot) {
    void* const block = slot;
    ASSERT_TRUE(blocks.is_bound(block, slot) && blocks.unbind(slot));
    slot = nullptr;
    EXPECT_TRUE(blocks.deallocate(block) && blocks.deallocate(block));
  }
  /// Returns where that block was.
  const void* rebalance_with_only_the_third_left(Blocks& blocks) {
    make(blocks, first, 384, 'a');
    make(blocks, second, 384, 'b');
    make(blocks, third, 256, 'c');
    const void* const before = third;
    free(blocks, first);
    free(blocks, second);
    blocks.rebalance();
    return before;
  }

  void* first = nullptr;
  void* second = nullptr;
  void* third = nullptr;
  void* fourth = nullptr;
};

using UTensorMemories = ::testing::Types<OverFirmwareArena, OverLibrary>;
TYPED_TEST_SUITE(UTensor, UTensorMemories, ::testing::internal::DefaultNameGenerator);

TYPED_TEST(UTensor, AHandleFollowsItsData) {
  typename TestFixture::Blocks blocks(this->source, UTensorRole::data);
  const void* const before = this->rebalance_with_only_the_third_left(blocks);
  this->make(blocks, this->first, 768, 'd');
  EXPECT_NE(this->third, before);
  EXPECT_EQ(std::string(static_cast<char*>(this->third), 256), std::string(256, 'c'));
  EXPECT_EQ(blocks.available(), 0U);
  EXPECT_EQ(blocks.allocate(1), nullptr);
  this->free(blocks, this->first);
  this->free(blocks, this->third);
  EXPECT_EQ(blocks.available(), utensor_capacity);
}

TYPED_TEST(UTensor, MetadataNeverMoves) {
  typename TestFixture::Blocks blocks(this->source, UTensorRole::metadata);
  const void* const before = this->rebalance_with_only_the_third_left(blocks);
  EXPECT_EQ(this->third, before);

  // A Tensor is moved by binding its block to another.
  this->fourth = this->third;
  EXPECT_FALSE(blocks.is_bound(this->fourth, this->fourth));
  EXPECT_TRUE(blocks.unbind(this->third) && blocks.bind(this->fourth));
  this->free(blocks, this->fourth);
}

TYPED_TEST(UTensor, AnOperatorsFirstScratchBlockHoldsStillForItsSecond) {
  typename TestFixture::Blocks blocks(this->source, UTensorRole::data);
  std::mt19937 random(1);
  std::array<void*, 4> tensors{};
  int served = 0;
  for (int step = 0; step < 500; ++step) {
    void*& tensor = tensors.at(random() % tensors.size());
    tensor != nullptr ? this->free(blocks, tensor) : this->make(blocks, tensor, 64 * (1 + random() % 3), 't');
    if (blocks.available() < 192) continue;
    this->make(blocks, this->first, 128, 's');
    const void* const before = this->first;
    const std::size_t rest = blocks.available();
    void* const second_scratch = blocks.allocate(rest);
    ASSERT_EQ(this->first, before);
    // The firmware arena has been packed beforehand, so the held block is in no one's way.
    ASSERT_TRUE(second_scratch != nullptr || (std::is_same_v<TypeParam, OverLibrary>));
    served += second_scratch != nullptr ? 1 : 0;
    blocks.deallocate(second_scratch);
    this->free(blocks, this->first);
  }
  for (void* const tensor : tensors) blocks.deallocate(tensor);
  EXPECT_GT(served, 0);
}

TYPED_TEST(UTensor, ABlockThatHasMovedToTheLastFreedPlaceIsFreed) {
  typename TestFixture::Blocks blocks(this->source, UTensorRole::data);
  this->make(blocks, this->first, 512, 'a');
  this->make(blocks, this->second, 512, 'b');
  const auto [low, high] = this->first < this->second ? std::pair(&this->first, &this->second)
                                                      : std::pair(&this->second, &this->first);
  const void* const place = *low;
  this->free(blocks, *low);
  blocks.rebalance();
  ASSERT_EQ(*high, place);
  this->free(blocks, *high);
  EXPECT_EQ(blocks.available(), utensor_capacity);
}

TYPED_TEST(UTensor, MisuseIsRefusedAndABoundBlocksFreeEmptiesItsHandle) {
  typename TestFixture::Blocks blocks(this->source, UTensorRole::data);
  this->make(blocks, this->first, 64, 'a');
  this->make(blocks, this->second, 64, 'b');
  void* const freed = this->first;
  void* other = this->second;
  EXPECT_FALSE(blocks.bind(other));
  EXPECT_FALSE(blocks.unbind(other));
  EXPECT_FALSE(blocks.deallocate(&other));
  EXPECT_TRUE(blocks.deallocate(freed) && blocks.deallocate(other));
  EXPECT_EQ(this->first, nullptr);
  EXPECT_FALSE(blocks.deallocate(freed));
  EXPECT_FALSE(blocks.is_bound(nullptr, this->first));
}

TEST(UTensorOverLibrary, NothingSpillsFromUnderAHandle) {
  const auto memory = make_allocator("host", "tiered:capacity=1MiB");
  detail::UTensorBlocks<detail::UTensorMemory> blocks(memory, UTensorRole::data);
  void* slot = blocks.allocate(600_KiB);
  ASSERT_TRUE(blocks.bind(slot) && blocks.deallocate(blocks.allocate(1)));
  EXPECT_EQ(blocks.allocate(600_KiB), nullptr);
  EXPECT_TRUE(memory->owns(slot) && blocks.deallocate(slot));
}

}  // namespace
}  // namespace berth::testing
