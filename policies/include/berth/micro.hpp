#pragma once

// An arena that compacts, for firmware. This one file is C++11 and needs no other part of Berth, and no heap,
// exceptions, RTTI or threads. It takes no lock, so do not use an arena from an interrupt and from outside
// it.

// NOLINTBEGIN(modernize-*, readability-use-std-min-max): it is C++11, for toolchains that may have only the C
// library.
#include <stddef.h>
#include <stdint.h>
#include <string.h>

namespace berth {
namespace detail {

/// Where the firmware arena puts its blocks. The policy `micro` runs this same code.
///
/// A `Record` has `offset`, `size` and `alignment_log2`. Gap `n` is the free space below record `n`. Nothing
/// here depends on the capacity but whether a block fits in the last gap, which `berth fit` relies on.
template <class Record>
struct MicroLayout {
  Record* records;  ///< By offset.
  size_t count;
  size_t capacity;
  size_t unit;     ///< The least alignment, to which each block is rounded up.
  uintptr_t base;  ///< The address of offset 0, for greater alignments.

  size_t rounded(size_t bytes) const { return (bytes + unit - 1) & ~(unit - 1); }
  size_t start_of(size_t gap) const {
    return gap == 0 ? 0 : rounded(size_t{records[gap - 1].offset} + records[gap - 1].size);
  }
  size_t place_in(size_t gap, size_t alignment) const {
    const size_t start = start_of(gap);
    return start + ((0 - base - start) & (alignment - 1));
  }
  /// The first gap in [gap, end) that has room, or else `end`.
  size_t find_gap(size_t gap, size_t end, size_t size, size_t alignment) const {
    while (gap != end && place_in(gap, alignment) + size > (gap == count ? capacity : records[gap].offset))
      ++gap;
    return gap;
  }

  /// Takes each block that `mover.is_movable` to its lowest place, from the bottom up. It ends early if
  /// `mover.move` declines, or once a gap has room for `wanted` bytes, unless that is 0. It returns whether
  /// it went to the end, and then a second call would move nothing. `mover.move` sets the record's offset.
  template <class Mover>
  bool pack(Mover& mover, size_t wanted, size_t wanted_alignment) {
    for (size_t index = 0, lowest_gap = 0; index != count; ++index) {
      lowest_gap = find_gap(lowest_gap, index, 1, 1);
      const Record& record = records[index];
      const size_t alignment = size_t{1} << record.alignment_log2;
      const size_t gap = find_gap(lowest_gap, index, record.size, alignment);
      const size_t offset = place_in(gap, alignment);
      if (offset == record.offset || !mover.is_movable(record)) continue;
      if (!mover.move(index, offset)) return false;
      const Record moved = record;
      memmove(records + gap + 1, records + gap, (index - gap) * sizeof(Record));
      records[gap] = moved;
      if (wanted != 0 && find_gap(index + 1, index + 2, wanted, wanted_alignment) == index + 1) return false;
    }
    return true;
  }
};

/// A block is raw with no owner and no pin. With pins and no owner, it has been freed and goes with its last
/// pin.
struct MicroRecord {
  static constexpr uint32_t largest_offset = (uint32_t{1} << 27U) - 1;
  static constexpr uint32_t largest_alignment = uint32_t{1} << 15U;
  static constexpr uint32_t most_pins = 31;

  void* owner;  ///< The pointer that follows the block: a Handle's, or with `is_tracked` the caller's.
  uint32_t offset : 27;
  uint32_t alignment_log2 : 4;
  uint32_t is_tracked : 1;
  uint32_t size : 27;  ///< As requested.
  uint32_t pins : 5;
};

enum class MicroEvent : uint8_t { alloc, free, bind, unbind, pin, unpin, oom, rebalance, move };

/// `value` is a size, a rebalance's limit, or for a move the new offset.
struct MicroListener {
  void (*hear)(MicroListener& self, MicroEvent event, size_t offset, size_t value, size_t alignment);
};

template <size_t Bytes, size_t Alignment>
struct MicroStorage {
  alignas(Alignment) unsigned char storage[Bytes];
};

class MicroRecording;
class UTensorArena;

}  // namespace detail

namespace micro {

/// Why a call failed. Those that the library has too have the numbers of its `ErrorCode`.
enum class Status : uint8_t {
  ok = 0,
  out_of_memory = 1,    ///< The free bytes are too few.
  too_many_blocks = 2,  ///< Every record is in use.
  fragmented = 3,       ///< The free bytes are there, but fixed blocks or alignments split them.

  // Misuse: the call changed nothing.
  foreign_pointer = 10,   ///< The pointer is not in this arena.
  interior_pointer = 11,  ///< The pointer is inside a block, not at its start.
  bound_pointer = 12,     ///< The block belongs to a Handle, so only the Handle may free it.
  already_free = 13,      ///< No block is there now.
  already_bound = 14,     ///< A Handle or a tracked pointer has the block already.
  handle_not_empty = 15,  ///< The Handle already holds a block.
  block_pinned = 16,      ///< A block cannot be unbound while it has a pin.
  foreign_handle = 17,    ///< The Handle belongs to another arena.
  bad_alignment = 19,     ///< The alignment is not a power of two, or is over 32 KiB.
  not_bound = 100,        ///< The block is raw, or this is not the pointer that tracks it.
  not_pinned = 101,
  too_many_pins = 102,  ///< A block can have 31.
};

struct Stats {
  size_t live_bytes;  ///< As requested, before rounding.
  size_t live_blocks;
  size_t peak_live_bytes;
  size_t peak_live_blocks;
  size_t moved_bytes;  ///< It wraps around.
  size_t misuses;
};

struct RebalanceResult {
  size_t moved_bytes;
  size_t moved_blocks;
  bool complete;  ///< False if the limit ended the call first.
};

class Allocator;

/// Holds a block still. The block lasts until its last pin ends, even if its Handle does not.
class Pin {
 public:
  Pin() = default;
  Pin(Pin&& other) noexcept : address_(other.address_), arena_(other.arena_) { other.address_ = nullptr; }
  Pin& operator=(Pin&& other) noexcept;
  ~Pin() { reset(); }

  void* get() const { return address_; }
  explicit operator bool() const { return address_ != nullptr; }
  void reset();

 private:
  friend class Handle;
  Pin(void* address, Allocator* arena) : address_(address), arena_(arena) {}

  void* address_ = nullptr;
  Allocator* arena_ = nullptr;
};

/// Owns a bound block, and follows it when it moves. It must not outlive its arena, and must not be copied
/// byte by byte. It may live inside another block of the same arena.
class Handle {
 public:
  Handle() = default;
  Handle(Handle&& other) noexcept { take(other); }
  Handle& operator=(Handle&& other) noexcept;
  ~Handle() { reset(); }

  /// The present address. It is good until the arena's next `allocate`, `make_handle` or `rebalance`.
  void* operator*() const { return address_; }
  explicit operator bool() const { return address_ != nullptr; }
  /// The size as requested.
  size_t size() const;
  /// Empty if the Handle is, or with `too_many_pins`.
  Pin pin() const;
  /// Frees the block, now or with its last pin.
  void reset();

 private:
  friend class Allocator;
  void take(Handle& other);

  void* address_ = nullptr;
  Allocator* arena_ = nullptr;
};

/// All that an arena does, whatever its size. Make an `Arena` or a `BufferArena`.
///
/// Raw blocks and pinned blocks are *fixed*. A request that finds no hole moves the others down until one
/// opens. A call that has no `Status` to return gives null or an empty object, and leaves its reason in
/// `last_failure`. Zero bytes gives null or an empty Handle, and those are accepted everywhere.
class Allocator {
 public:
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;

  /// A raw block, which never moves. The arena's own alignment is the least, and the default.
  void* allocate(size_t bytes, size_t alignment = 0);
  /// Frees a raw block, or a tracked one, whose pointer it sets to null.
  Status deallocate(void* pointer);

  /// Allocates and binds in one step.
  Handle make_handle(size_t bytes, size_t alignment = 0) {
    Handle handle;
    bind(allocate(bytes, alignment), handle);
    return handle;
  }
  /// Gives a raw block to an empty Handle. From here on the block may move, and `pointer` is stale.
  Status bind(void* pointer, Handle& handle);
  /// Empties the Handle and returns its block, raw again, where it is now. It must have no pin.
  void* unbind(Handle& handle);

  /// Binds the raw block at `pointer` to that very variable, which is rewritten whenever the block moves. The
  /// variable must last until `untrack` or `deallocate`. While it holds another value, the block stays put.
  template <class T>
  Status track(T*& pointer) {
    return attach(pointer, &pointer, true);
  }
  /// Makes the block raw again. It must have no pin.
  template <class T>
  Status untrack(T*& pointer) {
    return detach(pointer, &pointer);
  }

  /// Pins a bound block by its present address, for a use that no scope holds, such as a DMA transfer.
  Status pin(const void* pointer);
  Status unpin(const void* pointer);

  /// Moves blocks down to close the holes. So that steps always end, a call whose first block is larger than
  /// `max_bytes` moves that one block. With 0 nothing moves.
  RebalanceResult rebalance(size_t max_bytes = SIZE_MAX);

  size_t capacity() const { return layout_.capacity; }
  /// The free bytes. A request for that many fits if no block is fixed, and none has a greater alignment.
  size_t available() const {
    if (placed_bytes_ == 0) return capacity();
    return placed_bytes_ < capacity() ? (capacity() - placed_bytes_) & ~(layout_.unit - 1) : 0;
  }
  Stats stats() const {
    return {live_bytes_, layout_.count, peak_live_bytes_, peak_live_blocks_, moved_bytes_, misuses_};
  }
  void reset_peaks() {
    peak_live_bytes_ = live_bytes_;
    peak_live_blocks_ = layout_.count;
  }
  /// Of the latest call that failed.
  Status last_failure() const { return last_failure_; }

 protected:
  using Record = detail::MicroRecord;

  Allocator(void* buffer, size_t bytes, size_t alignment, Record* records, size_t max_blocks);
  ~Allocator() = default;

 private:
  friend class Handle;
  friend class detail::MicroRecording;
  friend class detail::UTensorArena;
  using Event = detail::MicroEvent;

  struct Mover {
    Allocator& arena;
    size_t max_bytes;
    RebalanceResult result;

    bool is_movable(const Record& record) const;
    bool move(size_t index, size_t offset);
  };

  unsigned char* address_of(size_t offset) const {
    return reinterpret_cast<unsigned char*>(layout_.base + offset);
  }
  /// Gives the first gap that has room for a new block, and moves others if there is none.
  Status find_room(size_t bytes, size_t alignment, size_t& gap);
  /// The block that starts at `pointer`, or null.
  Record* find(const void* pointer) const;
  /// The same, but it notes the misuse if there is none, or if it has been freed.
  Record* require(const void* pointer);
  Status fail(Status status);
  Status attach(const void* pointer, void* owner, bool is_tracked);
  Status detach(const void* pointer, const void* owner);
  /// Frees a block, now or with its last pin.
  void release(Record& record);
  void tell(Event event, size_t offset, size_t value = 0, size_t alignment = 0);

  detail::MicroLayout<Record> layout_;
  size_t max_blocks_;
  size_t placed_bytes_ = 0;
  size_t live_bytes_ = 0;
  size_t peak_live_bytes_ = 0;
  size_t peak_live_blocks_ = 0;
  size_t moved_bytes_ = 0;
  size_t misuses_ = 0;
  detail::MicroListener* listener_ = nullptr;
  Status last_failure_ = Status::ok;
};

/// An arena over the caller's buffer, from its first aligned byte. It uses less than 128 MiB of it.
template <size_t MaxBlocks, size_t Alignment = 8>
class BufferArena : public Allocator {
  static_assert(MaxBlocks != 0, "an arena needs a record for each block");
  static_assert(Alignment - 1 < Record::largest_alignment && (Alignment & (Alignment - 1)) == 0,
                "the alignment must be a power of two up to 32 KiB");

 public:
  BufferArena(void* buffer, size_t bytes) : Allocator(buffer, bytes, Alignment, records_, MaxBlocks) {}

 private:
  Record records_[MaxBlocks];
};

/// An arena with its own storage, all of which it serves. The storage comes first, so `alignas` on the arena
/// aligns it.
template <size_t Bytes, size_t MaxBlocks, size_t Alignment = 8>
class Arena : detail::MicroStorage<Bytes, Alignment>, public BufferArena<MaxBlocks, Alignment> {
  static_assert(Bytes <= detail::MicroRecord::largest_offset, "an arena must be smaller than 128 MiB");

 public:
  Arena()
      : BufferArena<MaxBlocks, Alignment>(static_cast<detail::MicroStorage<Bytes, Alignment>*>(this), Bytes) {
  }
};

inline Allocator::Allocator(void* buffer, size_t bytes, size_t alignment, Record* records, size_t max_blocks)
    : layout_{records, 0, 0, alignment, reinterpret_cast<uintptr_t>(buffer)}, max_blocks_(max_blocks) {
  const size_t padding = layout_.place_in(0, alignment);
  if (buffer == nullptr || bytes <= padding) return;
  layout_.base += padding;
  layout_.capacity = bytes - padding < Record::largest_offset ? bytes - padding : Record::largest_offset;
}

inline void* Allocator::allocate(size_t bytes, size_t alignment) {
  if ((alignment & (alignment - 1)) != 0 || alignment > Record::largest_alignment) {
    fail(Status::bad_alignment);
    return nullptr;
  }
  if (bytes == 0) return nullptr;
  if (alignment < layout_.unit) alignment = layout_.unit;
  size_t gap = 0;
  const Status status = find_room(bytes, alignment, gap);
  if (status != Status::ok) {
    fail(status);
    tell(Event::oom, 0, bytes, alignment);
    return nullptr;
  }

  const size_t offset = layout_.place_in(gap, alignment);
  Record* const record = layout_.records + gap;
  memmove(record + 1, record, (layout_.count++ - gap) * sizeof(Record));
  uint32_t log2 = 0;
  while (size_t{1} << log2 != alignment) ++log2;
  *record = {nullptr, static_cast<uint32_t>(offset) & Record::largest_offset, log2 & 15U,
             0,       static_cast<uint32_t>(bytes) & Record::largest_offset,  0};
  placed_bytes_ += layout_.rounded(bytes);
  live_bytes_ += bytes;
  if (peak_live_bytes_ < live_bytes_) peak_live_bytes_ = live_bytes_;
  if (peak_live_blocks_ < layout_.count) peak_live_blocks_ = layout_.count;
  tell(Event::alloc, offset, bytes, alignment);
  return address_of(offset);
}

inline Status Allocator::find_room(size_t bytes, size_t alignment, size_t& gap) {
  if (bytes > available()) return Status::out_of_memory;
  if (layout_.count == max_blocks_) return Status::too_many_blocks;
  // As in the library, a capacity that is no multiple of the alignment can be had whole.
  const size_t size = layout_.rounded(bytes) < capacity() ? layout_.rounded(bytes) : capacity();
  const size_t no_gap = layout_.count + 1;
  gap = layout_.find_gap(0, no_gap, size, alignment);
  if (gap != no_gap) return Status::ok;
  Mover mover{*this, SIZE_MAX, {}};
  if (layout_.pack(mover, size, alignment)) return Status::fragmented;
  gap = layout_.find_gap(0, no_gap, size, alignment);
  return Status::ok;
}

inline Status Allocator::deallocate(void* pointer) {
  if (pointer == nullptr) return Status::ok;
  Record* const record = require(pointer);
  if (record == nullptr) return last_failure_;
  if (record->owner != nullptr) {
    if (record->is_tracked == 0) return fail(Status::bound_pointer);
    const void* const null = nullptr;
    if (memcmp(record->owner, &pointer, sizeof pointer) == 0) memcpy(record->owner, &null, sizeof null);
  }
  release(*record);
  return Status::ok;
}

inline Status Allocator::bind(void* pointer, Handle& handle) {
  if (handle) return fail(Status::handle_not_empty);
  const Status status = attach(pointer, &handle.address_, false);
  if (status != Status::ok) return status;
  handle.address_ = pointer;
  handle.arena_ = this;
  return status;
}

inline void* Allocator::unbind(Handle& handle) {
  void* const pointer = handle.address_;
  const Status status =
      handle && handle.arena_ != this ? fail(Status::foreign_handle) : detach(pointer, &handle.address_);
  if (status != Status::ok) return nullptr;
  handle.address_ = nullptr;
  return pointer;
}

inline Status Allocator::pin(const void* pointer) {
  if (pointer == nullptr) return Status::ok;
  Record* const record = require(pointer);
  if (record == nullptr) return last_failure_;
  if (record->owner == nullptr) return fail(Status::not_bound);
  if (record->pins == Record::most_pins) return fail(Status::too_many_pins);
  ++record->pins;
  tell(Event::pin, record->offset);
  return Status::ok;
}

inline Status Allocator::unpin(const void* pointer) {
  if (pointer == nullptr) return Status::ok;
  Record* const record = find(pointer);
  if (record == nullptr || record->pins == 0)
    return require(pointer) != nullptr ? fail(Status::not_pinned) : last_failure_;
  --record->pins;
  tell(Event::unpin, record->offset);
  if (record->owner == nullptr) release(*record);
  return Status::ok;
}

inline RebalanceResult Allocator::rebalance(size_t max_bytes) {
  tell(Event::rebalance, 0, max_bytes);
  Mover mover{*this, max_bytes, {}};
  mover.result.complete = layout_.pack(mover, 0, 0);
  return mover.result;
}

inline bool Allocator::Mover::is_movable(const Record& record) const {
  const void* const address = arena.address_of(record.offset);
  return record.owner != nullptr && record.pins == 0 && memcmp(record.owner, &address, sizeof address) == 0;
}

inline bool Allocator::Mover::move(size_t index, size_t offset) {
  Record* const records = arena.layout_.records;
  const size_t size = records[index].size;
  if (max_bytes == 0 || (result.moved_blocks != 0 && result.moved_bytes + size > max_bytes)) return false;
  unsigned char* const from = arena.address_of(records[index].offset);
  unsigned char* const to = arena.address_of(offset);
  memmove(to, from, size);
  // The owners of other blocks may have been inside this one.
  for (Record* other = records; other != records + arena.layout_.count; ++other) {
    const uintptr_t depth = reinterpret_cast<uintptr_t>(other->owner) - reinterpret_cast<uintptr_t>(from);
    if (other->owner != nullptr && depth < size) other->owner = to + depth;
  }
  memcpy(records[index].owner, &to, sizeof to);
  arena.tell(Event::move, records[index].offset, offset);
  records[index].offset = static_cast<uint32_t>(offset) & Record::largest_offset;
  arena.moved_bytes_ += size;
  result.moved_bytes += size;
  ++result.moved_blocks;
  return true;
}

inline detail::MicroRecord* Allocator::find(const void* pointer) const {
  for (Record* record = layout_.records; record != layout_.records + layout_.count; ++record) {
    if (address_of(record->offset) == pointer) return record;
  }
  return nullptr;
}

inline detail::MicroRecord* Allocator::require(const void* pointer) {
  const uintptr_t offset = reinterpret_cast<uintptr_t>(pointer) - layout_.base;
  Status failure = offset < capacity() ? Status::already_free : Status::foreign_pointer;
  for (Record* record = layout_.records; record != layout_.records + layout_.count; ++record) {
    if (offset - record->offset >= record->size || (record->owner == nullptr && record->pins != 0)) continue;
    if (offset == record->offset) return record;
    failure = Status::interior_pointer;
  }
  fail(failure);
  return nullptr;
}

inline Status Allocator::fail(Status status) {
  if (status >= Status::foreign_pointer) ++misuses_;
  return last_failure_ = status;
}

inline Status Allocator::attach(const void* pointer, void* owner, bool is_tracked) {
  if (pointer == nullptr) return Status::ok;
  Record* const record = require(pointer);
  if (record == nullptr) return last_failure_;
  if (record->owner != nullptr) return fail(Status::already_bound);
  record->owner = owner;
  record->is_tracked = is_tracked;
  tell(Event::bind, record->offset);
  return Status::ok;
}

inline Status Allocator::detach(const void* pointer, const void* owner) {
  if (pointer == nullptr) return Status::ok;
  Record* const record = require(pointer);
  if (record == nullptr) return last_failure_;
  if (record->owner != owner) return fail(Status::not_bound);
  if (record->pins != 0) return fail(Status::block_pinned);
  record->owner = nullptr;
  tell(Event::unbind, record->offset);
  return Status::ok;
}

inline void Allocator::release(Record& record) {
  record.owner = nullptr;
  if (record.pins != 0) return;
  tell(Event::free, record.offset, record.size);
  placed_bytes_ -= layout_.rounded(record.size);
  live_bytes_ -= record.size;
  memmove(&record, &record + 1,
          static_cast<size_t>(layout_.records + --layout_.count - &record) * sizeof(Record));
}

inline void Allocator::tell(Event event, size_t offset, size_t value, size_t alignment) {
  if (listener_ != nullptr) listener_->hear(*listener_, event, offset, value, alignment);
}

inline Pin& Pin::operator=(Pin&& other) noexcept {
  if (this == &other) return *this;
  reset();
  address_ = other.address_;
  arena_ = other.arena_;
  other.address_ = nullptr;
  return *this;
}

inline void Pin::reset() {
  if (address_ != nullptr) arena_->unpin(address_);
  address_ = nullptr;
}

inline Handle& Handle::operator=(Handle&& other) noexcept {
  if (this == &other) return *this;
  reset();
  take(other);
  return *this;
}

inline size_t Handle::size() const { return address_ != nullptr ? arena_->find(address_)->size : 0; }

inline Pin Handle::pin() const {
  return {address_ != nullptr && arena_->pin(address_) == Status::ok ? address_ : nullptr, arena_};
}

inline void Handle::reset() {
  void* const address = address_;
  address_ = nullptr;
  if (address != nullptr) arena_->release(*arena_->find(address));
}

inline void Handle::take(Handle& other) {
  address_ = other.address_;
  arena_ = other.arena_;
  other.address_ = nullptr;
  if (address_ != nullptr) arena_->find(address_)->owner = &address_;
}

}  // namespace micro
}  // namespace berth
// NOLINTEND(modernize-*, readability-use-std-min-max)
