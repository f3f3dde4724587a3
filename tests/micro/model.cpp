// Seeded random calls on the firmware arena, checked after each against a plain list of blocks. It is C++11
// with no heap, so that it runs on the Cortex-M4 too.

#include <berth/micro.hpp>

#include "examples/firmware/board.hpp"

// NOLINTBEGIN(modernize-*, readability-use-std-min-max): the Cortex-M4 has no C++ library.
#ifndef SEEDS
#define SEEDS 300
#endif

#define CHECK(condition) check((condition), #condition)

namespace {

using berth::micro::Allocator;
using berth::micro::Handle;
using berth::micro::Pin;
using berth::micro::RebalanceResult;
using berth::micro::Stats;
using berth::micro::Status;

constexpr size_t most_blocks = 12;
constexpr size_t steps = 2000;
constexpr size_t largest_capacity = 3000;

struct Block {
  enum Kind { none, raw, handled, tracked, abandoned };

  Kind kind = none;
  unsigned char* pointer = nullptr;  ///< Unless a Handle has it.
  Handle handle;
  Pin pins[2];
  size_t size = 0;
  size_t alignment = 0;
  size_t seed = 0;
  unsigned char* was_at = nullptr;  ///< Before this step.
  bool was_fixed = false;

  unsigned char* address() const { return kind == handled ? static_cast<unsigned char*>(*handle) : pointer; }
  bool is_pinned() const { return pins[0] || pins[1]; }
  bool is_fixed() const { return kind == raw || is_pinned(); }
  unsigned char byte(size_t index) const {
    return static_cast<unsigned char>(seed * 31 + index * 7 + index / 256);
  }
};

class Model {
 public:
  Model(Allocator& arena, unsigned char* base, size_t unit, uint32_t seed)
      : arena_(arena),
        base_(base),
        unit_(unit),
        random_(seed * 2654435761U + 1),
        mixes_alignments_(seed % 3 == 0),
        fixes_blocks_(seed % 4 != 0) {}

  /// Null if all held.
  const char* run() {
    for (step_ = 0; step_ < steps && failure_ == nullptr; ++step_) {
      may_move_ = false;
      take_step(blocks_[pick(most_blocks + 2)]);
      audit();
    }
    return failure_;
  }
  size_t step() const { return step_; }
  size_t refusals_for_fixed_blocks() const { return splits_; }

 private:
  void check(bool holds, const char* condition) {
    if (!holds && failure_ == nullptr) failure_ = condition;
  }
  size_t pick(size_t count) {
    random_ ^= random_ << 13U;
    random_ ^= random_ >> 17U;
    random_ ^= random_ << 5U;
    return random_ % count;
  }
  size_t rounded(size_t bytes) const { return (bytes + unit_ - 1) / unit_ * unit_; }

  void take_step(Block& block) {
    const size_t choice = pick(16);
    if (block.kind == Block::none) return allocate(block);
    if (choice < 6) return release(block);
    if (choice < 8) return change_binding(block);
    if (choice < 12) return change_pin(block);
    if (choice < 14) return misuse(block);
    choice == 14 ? rebalance() : pass_handle_on(block);
  }

  /// The longest run of bytes at `alignment` that no block has, or with `counts_all` false that no fixed one
  /// has less what the others in it take.
  size_t longest_run(size_t alignment, bool counts_all) const {
    size_t longest = 0;
    for (size_t start = 0; start < arena_.capacity();) {
      size_t end = arena_.capacity();
      size_t next = end;
      size_t inside = 0;
      for (const Block& block : blocks_) {
        const size_t offset = offset_of(block);
        if (offset < start || offset >= end || !(counts_all || block.is_fixed())) continue;
        end = offset;
        next = offset + rounded(block.size);
      }
      for (const Block& block : blocks_)
        inside += offset_of(block) >= start && offset_of(block) < end ? rounded(block.size) : 0;
      while (reinterpret_cast<uintptr_t>(base_ + start) % alignment != 0 && start < end) ++start;
      if (end > start + inside && end - start - inside > longest) longest = end - start - inside;
      start = next;
    }
    return longest;
  }
  size_t offset_of(const Block& block) const {
    return block.kind == Block::none ? SIZE_MAX : static_cast<size_t>(block.address() - base_);
  }

  void allocate(Block& block) {
    const size_t capacity = arena_.capacity();
    const size_t bytes =
        pick(8) == 0 && arena_.available() != 0 ? arena_.available() : 1 + pick(capacity / (2 + pick(12)));
    const size_t size = bytes <= capacity && rounded(bytes) > capacity ? capacity : rounded(bytes);
    const size_t asked = mixes_alignments_ && pick(3) == 0 ? size_t{1} << pick(8) : 0;
    const size_t alignment = asked > unit_ ? asked : unit_;
    const bool has_bytes = placed_ + size <= capacity;
    const bool has_record = live_blocks_ < most_blocks;
    const bool has_hole = longest_run(alignment, true) >= size;
    const bool has_room_between_fixed = !mixes_alignments_ && longest_run(unit_, false) >= size;
    may_move_ = has_bytes && has_record && !has_hole;

    const bool is_raw = pick(2) == 0;
    if (is_raw) block.pointer = static_cast<unsigned char*>(arena_.allocate(bytes, asked));
    if (!is_raw) block.handle = arena_.make_handle(bytes, asked);
    block.kind = block.handle                         ? Block::handled
                 : is_raw && block.pointer != nullptr ? Block::raw
                                                      : Block::none;
    if (block.kind == Block::none) {
      CHECK(arena_.last_failure() == (!has_bytes    ? Status::out_of_memory
                                      : !has_record ? Status::too_many_blocks
                                                    : Status::fragmented));
      CHECK(!has_record || !(has_hole || has_room_between_fixed));
      splits_ += may_move_ && !mixes_alignments_ ? 1U : 0U;
      return;
    }
    CHECK(has_bytes && has_record);
    block.size = bytes;
    block.alignment = alignment;
    block.seed = step_;
    block.was_at = block.address();
    for (size_t index = 0; index < bytes; ++index) block.address()[index] = block.byte(index);
    if (is_raw && !fixes_blocks_) change_binding(block);
  }

  void release(Block& block) {
    if (block.kind == Block::abandoned) return change_pin(block);
    unsigned char* const address = block.address();
    if (block.kind == Block::handled) block.handle.reset();
    if (block.kind != Block::handled) CHECK(arena_.deallocate(address) == Status::ok);
    if (block.kind == Block::tracked) CHECK(block.pointer == nullptr);
    block.pointer = address;
    block.kind = block.is_pinned() ? Block::abandoned : Block::none;
    expect(Status::already_free, arena_.deallocate(address));
  }

  void change_binding(Block& block) {
    if (block.kind == Block::raw && pick(2) == 0) {
      CHECK(arena_.track(block.pointer) == Status::ok);
      block.kind = Block::tracked;
    } else if (block.kind == Block::raw) {
      CHECK(arena_.bind(block.pointer, block.handle) == Status::ok);
      block.kind = Block::handled;
    } else if (block.kind == Block::handled && block.is_pinned()) {
      CHECK(arena_.unbind(block.handle) == nullptr);
      expect(Status::block_pinned, arena_.last_failure());
    } else if (block.kind == Block::handled && fixes_blocks_) {
      block.pointer = static_cast<unsigned char*>(arena_.unbind(block.handle));
      CHECK(!block.handle);
      block.kind = Block::raw;
    } else if (block.kind == Block::tracked && fixes_blocks_) {
      CHECK(arena_.untrack(block.pointer) == Status::ok);
      block.kind = Block::raw;
    }
  }

  void change_pin(Block& block) {
    Pin& pin = block.pins[pick(2)];
    pin = pin || !fixes_blocks_ ? Pin() : block.handle.pin();
    CHECK(!pin || pin.get() == block.address());
    if (block.kind == Block::abandoned && !block.is_pinned()) block.kind = Block::none;
  }

  void pass_handle_on(Block& block) {
    Handle other(static_cast<Handle&&>(block.handle));
    CHECK(other.size() == (block.kind == Block::handled ? block.size : 0));
    block.handle = static_cast<Handle&&>(other);
  }

  void rebalance() {
    const size_t limit = pick(3) == 0 ? SIZE_MAX : pick(3) * pick(arena_.capacity() / 4);
    const size_t before = arena_.stats().moved_bytes;
    const RebalanceResult result = arena_.rebalance(limit);
    may_move_ = limit != 0;
    CHECK(result.moved_bytes == arena_.stats().moved_bytes - before);
    CHECK(result.moved_bytes <= limit || result.moved_blocks == 1);
    CHECK(result.complete || (limit != SIZE_MAX && (result.moved_blocks != 0 || limit == 0)));
    CHECK(arena_.rebalance(0).complete == result.complete);
    if (result.complete && !fixes_blocks_ && !mixes_alignments_)
      CHECK(longest_run(1, true) >= arena_.available());
  }

  void expect(Status expected, Status found) {
    CHECK(found == expected && arena_.last_failure() == expected);
    ++misuses_;
  }

  void misuse(Block& block) {
    if (block.kind == Block::abandoned) return expect(Status::already_free, arena_.pin(block.pointer));
    Handle other;
    unsigned char* copy = block.address();
    expect(Status::foreign_pointer, arena_.deallocate(&other));
    expect(Status::not_bound, arena_.untrack(copy));
    CHECK(arena_.allocate(8, 24) == nullptr);
    expect(Status::bad_alignment, arena_.last_failure());
    if (block.size > 1) expect(Status::interior_pointer, arena_.bind(copy + 1 + pick(block.size - 1), other));
    if (!block.is_pinned()) expect(Status::not_pinned, arena_.unpin(copy));
    if (block.kind == Block::raw) return expect(Status::not_bound, arena_.pin(copy));
    expect(Status::already_bound, arena_.bind(copy, other));
    expect(Status::already_bound, arena_.track(copy));
    CHECK(!other);
    if (block.kind != Block::handled) return;
    expect(Status::bound_pointer, arena_.deallocate(copy));
    expect(Status::handle_not_empty, arena_.bind(copy, block.handle));
  }

  void audit_block(Block& block) {
    unsigned char* const address = block.address();
    CHECK(address >= base_ && address + block.size <= base_ + arena_.capacity());
    CHECK(reinterpret_cast<uintptr_t>(address) % block.alignment == 0);
    for (const Block& other : blocks_)
      CHECK(&other == &block || other.kind == Block::none ||
            offset_of(other) - offset_of(block) >= block.size);
    size_t intact = 0;
    while (failure_ == nullptr && intact < block.size && address[intact] == block.byte(intact)) ++intact;
    CHECK(intact == block.size);
    CHECK(address == block.was_at || (may_move_ && !block.was_fixed));
    moved_ += address != block.was_at ? block.size : 0;
    block.was_at = address;
    block.was_fixed = block.is_fixed();
  }

  void audit() {
    size_t live_bytes = 0;
    live_blocks_ = placed_ = 0;
    for (Block& block : blocks_) {
      if (block.kind == Block::none) continue;
      audit_block(block);
      live_bytes += block.size;
      placed_ += rounded(block.size);
      ++live_blocks_;
    }
    if (live_bytes > peak_bytes_) peak_bytes_ = live_bytes;
    if (live_blocks_ > peak_blocks_) peak_blocks_ = live_blocks_;
    const Stats stats = arena_.stats();
    CHECK(stats.live_bytes == live_bytes && stats.live_blocks == live_blocks_);
    CHECK(stats.peak_live_bytes == peak_bytes_ && stats.peak_live_blocks == peak_blocks_);
    CHECK(stats.moved_bytes == moved_ && stats.misuses == misuses_);
    const size_t usable = placed_ == 0 ? arena_.capacity() : arena_.capacity() / unit_ * unit_;
    CHECK(arena_.available() == (placed_ < usable ? usable - placed_ : 0));
    if (pick(200) != 0) return;
    arena_.reset_peaks();
    peak_bytes_ = live_bytes;
    peak_blocks_ = live_blocks_;
  }

  Allocator& arena_;
  unsigned char* base_;
  size_t unit_;
  uint32_t random_;
  bool mixes_alignments_;
  bool fixes_blocks_;
  bool may_move_ = false;
  Block blocks_[most_blocks + 2];
  size_t step_ = 0;
  size_t placed_ = 0;
  size_t live_blocks_ = 0;
  size_t peak_bytes_ = 0;
  size_t peak_blocks_ = 0;
  size_t moved_ = 0;
  size_t misuses_ = 0;
  size_t splits_ = 0;
  const char* failure_ = nullptr;
};

size_t moved_bytes = 0;
size_t splits = 0;

template <size_t Alignment>
bool holds_for(uint32_t seed) {
  // The arena ends where the array does, so that ASan sees a write past it.
  alignas(256) static unsigned char buffer[largest_capacity];
  const size_t start = seed * 7919 % (largest_capacity - 200);
  berth::micro::BufferArena<most_blocks, Alignment> arena(buffer + start, largest_capacity - start);
  Model model(arena, buffer + (start + Alignment - 1) / Alignment * Alignment, Alignment, seed);
  const char* const failure = model.run();
  moved_bytes += arena.stats().moved_bytes;
  splits += model.refusals_for_fixed_blocks();
  if (failure == nullptr) return true;
  print("seed ");
  print_number(seed);
  print(", step ");
  print_number(model.step());
  print(": ");
  print(failure);
  print("\n");
  return false;
}

}  // namespace

int run() {
  for (uint32_t seed = 1; seed <= SEEDS; ++seed) {
    if (!holds_for<8>(seed) || !holds_for<1>(seed) || !holds_for<16>(seed)) return 1;
  }
  print("the model holds at ");
  print_number(8 * sizeof(void*));
  print(" bits, with ");
  print_number(moved_bytes);
  print(" bytes moved and ");
  print_number(splits);
  print(" requests split by fixed blocks\n");
  return moved_bytes != 0 && splits != 0 ? 0 : 1;
}
// NOLINTEND(modernize-*, readability-use-std-min-max)
