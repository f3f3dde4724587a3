#include <random>
#include <thread>

#include "tests/conformance/conformance.hpp"
#include "tests/support/test_device.hpp"

namespace berth::testing {
namespace {

/// Random calls of every kind, with each block's contents checked whenever it is touched.
class Workload {
 public:
  Workload(AllocatorInterface& memory, std::uint64_t seed, std::size_t largest_block)
      : memory_(memory),
        device_(TestDevice::of(memory.backend())),
        random_(seed),
        next_seed_(seed << 32U),
        largest_block_(largest_block) {
    if (device_ == nullptr) return;
    for (int i = 0; i < 4; ++i) streams_.push_back(device_->create_stream());
    memory.attach_stream(streams_[1]);
    memory.attach_stream(streams_[2]);
  }
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;
  ~Workload() {
    for (const Stream stream : streams_) memory_.detach_stream(stream);
  }

  void step() {
    Item& item = items_[pick(items_.size())];
    if (item.bytes == 0) return create(item);
    check(item);
    // clang-format off
    switch (pick(12)) {
      case 0: return toggle_binding(item);
      case 1: return toggle_pin(item);
      case 2: return resize_or_copy(item);
      case 3: memory_.rebalance({.max_bytes = pick(2) == 0 ? unlimited : random_size(), .stream = any_stream()}); return;
      case 4: if (pick(8) == 0) memory_.trim(); return;
      case 5: return;
      default: return destroy(item);
    }
    // clang-format on
  }

  void finish() {
    for (Item& item : items_) {
      if (item.bytes != 0) check(item);
      destroy(item);
    }
  }

  /// Compares the allocator's account of itself with this one.
  void audit() const {
    const Snapshot snapshot = memory_.snapshot();
    std::size_t live_bytes = 0;
    std::size_t reserved_bytes = 0;
    for (const SegmentSnapshot& segment : snapshot.segments) {
      std::size_t end = 0;
      for (const BlockSnapshot& block : segment.blocks) {
        ASSERT_GE(block.offset, end) << "blocks overlap";
        end = block.offset + block.placed_size;
        live_bytes += block.size;
      }
      ASSERT_LE(end, segment.size);
      reserved_bytes += segment.size;
    }
    std::size_t expected = 0;
    for (const Item& item : items_) expected += item.bytes;
    ASSERT_EQ(live_bytes, expected);
    ASSERT_EQ(snapshot.stats.live_bytes, expected);
    ASSERT_EQ(snapshot.stats.reserved_bytes, reserved_bytes);
    ASSERT_LE(snapshot.stats.peak_reserved_bytes, snapshot.capacity);
  }

 private:
  struct Item {
    std::size_t bytes = 0;
    std::size_t alignment = 1;
    std::uint64_t seed = 0;
    Stream stream;
    void* raw = nullptr;
    Handle handle;
    Pin pin;
    void* pinned_at = nullptr;
  };

  /// Only a block's ends are filled, so that sizes can be large and the test still quick.
  static constexpr std::size_t marked_bytes = 512;

  std::size_t pick(std::size_t count) { return random_() % count; }
  std::size_t random_size() { return 1 + pick(largest_block_ >> (pick(3) == 0 ? 0 : pick(16))); }
  Stream any_stream() { return streams_[pick(streams_.size())]; }

  template <class Use>
  void use(const Item& item, Use action) {
    const Pin pin = item.handle.pin(item.stream);
    action(pin ? pin.get() : item.raw);
  }

  void mark(Item& item) {
    item.seed = ++next_seed_;
    use(item, [&](void* block) {
      const std::size_t head = std::min(item.bytes, marked_bytes);
      fill(memory_, block, head, item.seed, item.stream);
      // Left running, on a device.
      memory_.backend()->fill({block, item.bytes - tail_of(item)}, tail_value(item), tail_of(item),
                              item.stream);
    });
  }

  static std::size_t tail_of(const Item& item) {
    return std::min(item.bytes - std::min(item.bytes, marked_bytes), marked_bytes);
  }
  static std::byte tail_value(const Item& item) { return static_cast<std::byte>(item.seed); }

  void check(const Item& item) {
    use(item, [&](void* block) {
      EXPECT_TRUE(holds(memory_, block, std::min(item.bytes, marked_bytes), item.seed, item.stream));
      EXPECT_TRUE(tail_of(item) == 0 || is_all(memory_, {block, item.bytes - tail_of(item)}, tail_of(item),
                                               std::to_integer<int>(tail_value(item)), item.stream));
      EXPECT_TRUE(!memory_.backend()->traits().addressable ||
                  reinterpret_cast<std::uintptr_t>(block) % item.alignment == 0);
      EXPECT_TRUE(!item.pin || block == item.pinned_at);
    });
  }

  void create(Item& item) {
    const AllocateOptions options{.alignment = pick(8) == 0 ? std::size_t{1} << pick(15) : 1,
                                  .stream = any_stream()};
    const std::size_t bytes = random_size();
    try {
      pick(6) == 0 ? void(item.raw = memory_.allocate(bytes, options))
                   : void(item.handle = memory_.make_handle(bytes, options));
    } catch (const OutOfMemory&) {
      return;
    }
    item.bytes = bytes;
    item.alignment = options.alignment;
    item.stream = *options.stream;
    mark(item);
  }

  void destroy(Item& item) {
    // On a device, a last write is still to come when the block is freed. It must not reach the next owner.
    if (item.bytes != 0 && device_ != nullptr) {
      use(item, [&](void* block) {
        memory_.backend()->fill({block}, std::byte{0xdd}, std::min(item.bytes, 64_KiB), item.stream);
      });
    }
    memory_.deallocate(item.raw);
    item = {};
  }

  void toggle_binding(Item& item) {
    if (item.raw != nullptr) return memory_.bind(std::exchange(item.raw, nullptr), item.handle);
    if (item.pin) return;
    item.raw = memory_.unbind(item.handle);
    memory_.record_stream(item.raw, item.stream);
  }

  static void toggle_pin(Item& item) {
    item.pin = item.pin ? Pin() : item.handle.pin(item.stream);
    item.pinned_at = item.pin.get();
  }

  void resize_or_copy(Item& item) {
    try {
      if (item.raw == nullptr) {
        item.pin.reset();
        item.handle = item.handle.deep_copy(item.stream);
        return;
      }
      const std::size_t bytes = random_size();
      item.raw = memory_.reallocate(item.raw, bytes, {.stream = item.stream});
      EXPECT_TRUE(
          holds(memory_, item.raw, std::min({bytes, item.bytes, marked_bytes}), item.seed, item.stream));
      item.bytes = bytes;
      mark(item);
    } catch (const OutOfMemory&) {
      check(item);
    }
  }

  AllocatorInterface& memory_;
  std::unique_ptr<TestDevice> device_;
  std::mt19937_64 random_;
  std::uint64_t next_seed_;
  std::size_t largest_block_;
  std::vector<Stream> streams_{Stream()};
  std::vector<Item> items_{80};
};

TEST_P(Conformance, ARandomWorkloadLosesNothing) {
  // With blocks of up to 5 MiB it lives near the capacity, and now and then past it.
  Workload workload(*memory, 1, 5_MiB);
  for (int step = 0; step < 3000 && !HasFailure(); ++step) {
    workload.step();
    if (step % 16 == 0) workload.audit();
  }
  workload.finish();
  EXPECT_GT(memory->stats().peak_live_bytes, 8_MiB);
}

TEST_P(Conformance, RandomWorkloadsOnSeveralThreadsLoseNothing) {
  std::vector<std::thread> threads;
  for (std::uint64_t seed = 2; seed < 6; ++seed) {
    threads.emplace_back([this, seed] {
      Workload workload(*memory, seed, 1_MiB);
      for (int step = 0; step < 1000; ++step) workload.step();
      workload.finish();
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_GT(memory->stats().peak_live_bytes, 2_MiB);
}

}  // namespace
}  // namespace berth::testing
