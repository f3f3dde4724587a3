#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <berth/placement.hpp>

#include "core/internal/core_source.hpp"
#include "core/internal/segment_listener.hpp"
#include "core/internal/whole_device.hpp"
#include "core/src/segments/idle_objects.hpp"
#include "core/src/segments/page_passer.hpp"
#include "core/src/segments/page_table.hpp"
#include "core/src/segments/pageable_segments.hpp"
#include "core/src/segments/return_queue.hpp"
#include "core/src/segments/segment_owner.hpp"

namespace berth::detail {

/// All that an allocator holds from its backend, within its capacity. The caller owns the lock.
/// The members for paged segments are in `segment_pages.cpp`.
class SegmentTable final : public CoreSource {
 public:
  struct Entry {
    void* base = nullptr;  ///< Null if the id is not in use.
    Segment segment;
  };

  /// For a scope, memory is given back after the work on this stream, which may be `whole_device()`.
  class InOrderOf {
   public:
    InOrderOf(SegmentTable& table, Stream stream) noexcept
        : table_(table), stream_(stream), outer_(std::exchange(table.scoped_stream_, &stream_)) {}
    InOrderOf(const InOrderOf&) = delete;
    InOrderOf& operator=(const InOrderOf&) = delete;
    ~InOrderOf() { table_.scoped_stream_ = outer_; }

   private:
    SegmentTable& table_;
    Stream stream_;
    const Stream* outer_;
  };

  /// Whom and what a segment was taken for.
  struct Origin {
    SegmentOwner* owner = nullptr;  ///< Null for the default pool.
    std::size_t request = unlimited;
    Stream stream{};
  };

  /// For a scope, new segments are this owner's. Null stands for the default pool.
  class OnBehalfOf {
   public:
    OnBehalfOf(SegmentTable& table, SegmentOwner* owner, std::size_t request = unlimited) noexcept
        : table_(table) {
      table.next_origin_ = {owner, request,
                            table.last_user() != whole_device() ? table.last_user() : Stream()};
    }
    OnBehalfOf(const OnBehalfOf&) = delete;
    OnBehalfOf& operator=(const OnBehalfOf&) = delete;
    ~OnBehalfOf() { table_.next_origin_ = {}; }

   private:
    SegmentTable& table_;
  };

  SegmentTable(AllocatorLock& lock, Device& device, std::size_t capacity) noexcept
      : lock_(lock),
        device_(device),
        pageable_(lock, PageableMemory::of(*device.backend())),
        is_addressable_(device.traits().addressable),
        returns_(lock, device),
        capacity_(capacity) {}
  SegmentTable(const SegmentTable&) = delete;
  SegmentTable& operator=(const SegmentTable&) = delete;
  ~SegmentTable() = default;

  using SegmentSource::acquire;
  [[nodiscard]] std::optional<Segment> acquire(std::size_t bytes, std::size_t alignment) override;
  void release(SegmentId segment) override;
  [[nodiscard]] std::size_t capacity() const noexcept override;
  /// A guest may ask this too.
  [[nodiscard]] std::size_t reserved_bytes() const noexcept override {
    return reserved_bytes_.load(std::memory_order_relaxed);
  }
  [[nodiscard]] std::size_t room() const noexcept override;
  [[nodiscard]] std::size_t alignment() const noexcept override { return device_.traits().alignment; }
  [[nodiscard]] std::size_t segment_alignment() const noexcept override {
    return device_.traits().segment_alignment;
  }

  [[nodiscard]] std::size_t least_page() const noexcept override { return device_.traits().least_page; }
  [[nodiscard]] std::optional<Segment> reserve(std::size_t bytes, std::size_t page) override;
  [[nodiscard]] bool map(const Pages& pages) override;
  void unmap(const Pages& pages) override;
  void remap(const Pages& to, const Pages& from) override;
  [[nodiscard]] bool has_costly_pages() const noexcept override { return device_.traits().has_costly_pages; }
  [[nodiscard]] std::size_t device_room() override;
  [[nodiscard]] bool map_pieces(const Pages& pages, std::size_t piece) override;
  void run_slow_work(const std::function<void()>& work) override;
  [[nodiscard]] bool may_block() const noexcept override { return lock_.may_block(); }

  /// As `remap`, for whole pieces that no work is using, and it keeps their contents. If it returns false or
  /// throws, nothing has changed.
  [[nodiscard]] bool move(const Pages& to, const Pages& from);
  /// Takes the memory from all of an owner's pages, beneath its policies.
  void put_away(const SegmentOwner& owner) noexcept;
  /// Gives them new memory. If the capacity or the backend refuses, some may still be away.
  [[nodiscard]] bool bring_back(const SegmentOwner& owner);
  /// From here on, pages pass their memory on through this.
  void set_passer(PagePasser* passer) noexcept { passer_ = passer; }
  /// Counts a page of the default pool as away. Its range still takes it for mapped, since a `PageKeeper` has
  /// taken its memory, or is about to. Throws `OutOfMemory` for an absent page that a limit refuses.
  void leave_to_keeper(const Pages& page);
  /// Makes such a page absent, once nothing is left on it.
  void take_from_keeper(const Pages& page) noexcept { pages_of(page.segment)->set(page, PageState::absent); }
  [[nodiscard]] std::size_t away_bytes(const SegmentOwner& owner) const noexcept;
  [[nodiscard]] bool is_away(const Placement& placement) const noexcept {
    const PageTable* const pages = pages_of(placement.segment);
    return pages != nullptr && pages->are_all(PageState::away, placement.offset, placement.size);
  }
  /// Null unless the segment is paged.
  [[nodiscard]] const PageTable* page_table(SegmentId segment) const noexcept { return pages_of(segment); }
  /// Null for the default pool.
  [[nodiscard]] const SegmentOwner* owner_of(SegmentId segment) const noexcept {
    return origins_[segment].owner;
  }
  [[nodiscard]] const Origin& origin_of(SegmentId segment) const noexcept { return origins_[segment]; }

  [[nodiscard]] const BackendTraits& traits() const noexcept { return device_.traits(); }
  [[nodiscard]] ReturnQueue& returns() noexcept { return returns_; }

  [[nodiscard]] PageableSegments& pageable() noexcept { return pageable_; }

  /// Calls `visit(pages)` for each run that has memory: in a part of a segment, in a segment, or in all.
  template <class Visitor>
  void for_each_mapped(const Pages& part, Visitor visit) const {
    const PageTable* const pages = pages_of(part.segment);
    if (pages == nullptr) return visit(part);
    pages->for_each_run(PageState::resident, part, [&](std::size_t offset, std::size_t bytes) {
      visit(Pages{part.segment, offset, bytes});
    });
  }
  template <class Visitor>
  void for_each_mapped(const Segment& segment, Visitor visit) const {
    for_each_mapped(Pages{segment.id, 0, segment.size}, visit);
  }
  template <class Visitor>
  void for_each_mapped(Visitor visit) const {
    for (const Entry& entry : entries_) {
      if (entry.base != nullptr) for_each_mapped(entry.segment, visit);
    }
  }

  /// Sets a little of the capacity aside for the `Copier`. Call it before the policy takes anything.
  void reserve_scratch();
  /// Gives its memory back until `regain_scratch`, which throws as `reserve_scratch` does.
  void release_scratch();
  void regain_scratch();
  [[nodiscard]] const Entry& scratch() const noexcept { return scratch_; }

  enum class Listener : std::uint8_t { checker, replay, runtime };
  void set_listener(Listener which, SegmentListener* listener) noexcept {
    listeners_[static_cast<std::size_t>(which)] = listener;
  }
  /// Tells a new listener of the segments that are held already.
  void tell_what_is_held(SegmentListener& listener) const noexcept;

  /// The policy's segment of this id, or null.
  [[nodiscard]] const Entry* find(SegmentId segment) const noexcept;
  /// Whether `placement` is on memory inside a segment, with `alignment`.
  [[nodiscard]] bool admits(const Placement& placement, std::size_t alignment) const noexcept;
  /// The same for one that is known to be inside a segment, and is not empty.
  [[nodiscard, gnu::always_inline]] bool is_aligned_and_mapped(const Placement& placement,
                                                               std::size_t alignment) const noexcept {
    const PageTable* const pages = pages_of(placement.segment);
    return ((placement.offset + entries_[placement.segment].segment.skew) & (alignment - 1)) == 0 &&
           (pages == nullptr || pages->are_all(PageState::resident, placement.offset, placement.size));
  }
  [[nodiscard]] Location locate(const Placement& placement) const noexcept {
    return {entries_[placement.segment].base, placement.offset};
  }
  /// For an addressable backend.
  [[nodiscard]] std::byte* address_of(const Placement& placement) const noexcept {
    return static_cast<std::byte*>(entries_[placement.segment].base) + placement.offset;
  }
  [[nodiscard]] const BySegment<Entry>& entries() const noexcept { return entries_; }

  /// The pointer that users hold for a place, once it is ready for a block: an address, or else an object. It
  /// is null if a limit of the process refuses. It may do slow work.
  [[nodiscard]] void* open(const Placement& placement);
  /// Whether `open` is no more than `address_of`.
  [[nodiscard, gnu::always_inline]] bool is_open(const Placement& placement) const noexcept {
    return is_addressable_ && pageable_.is_ready(placement);
  }
  /// For a place that a block has left.
  void close(const Placement& placement, void* address) noexcept {
    if (!is_addressable_ || pageable_.has_periods()) close_slowly(placement, address);
  }
  /// From here on, closed objects are kept for reuse.
  void keep_objects() { idle_objects_.enable(); }
  /// Gives back what is held for speed alone: idle objects, and idle memory in the driver's pool. It is slow
  /// work, and may wait for the whole device.
  void drop_idle_objects_and_driver_memory();

  /// Whether `pointer` is in a segment. It never is where blocks are objects.
  [[nodiscard]] bool holds(const void* pointer) const noexcept;
  /// Whether `pointer` is in memory that the allocator holds, or gave back lately.
  [[nodiscard]] bool has_held(const void* pointer) const noexcept;

  /// Takes all segments from the driver's stream-ordered pool.
  void use_driver_pool();
  [[nodiscard]] bool has_driver_pool() const noexcept { return driver_pool_ != nullptr; }
  /// The stream in whose order segments are released, and acquired from a driver's pool; see `StreamOrder`.
  void set_stream(Stream stream) noexcept { stream_ = stream; }
  /// Whose work may still be using memory that is given back now.
  [[nodiscard]] Stream last_user() const noexcept {
    return scoped_stream_ != nullptr ? *scoped_stream_ : stream_;
  }
  void wait_for_device();
  /// A wait for the device would spoil a graph that is being captured; see `Captures`.
  [[nodiscard]] bool may_wait_for_device() const noexcept { return !returns_.is_paused(); }
  /// Throws `Error` with `capture_unsupported` unless it may.
  void require_no_capture() const;

  /// Lowers the capacity, or raises it again as far as the first. What is reserved beyond it stays until it
  /// is released. Policies see the first capacity, by which they size their tables, and less room.
  void set_limit(std::size_t bytes) noexcept {
    limit_ = bytes != unlimited ? align_down(bytes, alignment()) : bytes;
  }
  [[nodiscard]] std::size_t total_capacity() const noexcept { return std::min(capacity_, limit_); }
  [[nodiscard]] std::size_t unreserved_bytes() const noexcept {
    return total_capacity() - std::min(total_capacity(), reserved_bytes());
  }
  [[nodiscard]] std::size_t peak_reserved_bytes() const noexcept { return peak_reserved_bytes_; }
  [[nodiscard]] std::uint64_t backend_calls() const noexcept { return backend_calls_; }
  [[nodiscard]] DriverCost driver_cost() const noexcept { return device_.cost(); }
  [[nodiscard]] std::uint64_t remapped_bytes() const noexcept { return remapped_bytes_; }
  /// For the system's pages, which `PageableMemory` moves.
  void count_remapped(std::size_t bytes) noexcept { remapped_bytes_ += bytes; }
  /// The page of the paged segments, or 0 if there are none.
  [[nodiscard]] std::size_t page() const noexcept;
  [[nodiscard]] bool has_pieces() const noexcept { return has_pieces_; }
  /// Whether the backend, not the capacity, turned the last request down.
  [[nodiscard]] bool backend_refused() const noexcept { return backend_refused_; }
  void reset_peak() noexcept { peak_reserved_bytes_ = reserved_bytes(); }

 private:
  struct Span {
    std::uintptr_t begin = 0;
    std::size_t size = 0;
  };

  /// A program may reach its own policy past the allocator, on one thread. The lock is then free.
  [[nodiscard]] Lock lock_if_called_directly() noexcept { return {lock_, std::try_to_lock}; }
  [[nodiscard]] PageTable* pages_of(SegmentId segment) const noexcept {
    return segment < page_tables_.size() ? page_tables_[segment].get() : nullptr;
  }
  /// Throws unless these are whole pages of a paged segment, and all have the state.
  [[nodiscard]] PageTable& require_pages(const Pages& pages, PageState state) const;
  /// Calls `visit(pages)` for each run of an owner's pages that have the state.
  template <class Visitor>
  void for_each_owned(const SegmentOwner& owner, PageState state, Visitor visit) const;
  /// Has the backend map pages that are absent or away.
  [[nodiscard]] bool make_resident(const Pages& pages, std::size_t piece);
  void take_memory_from(const Pages& pages, PageState next) noexcept;

  /// Runs a call of the backend that takes memory or addresses, once it has all that was released.
  template <class Call>
  decltype(auto) ask_backend(Call call, std::uint64_t least_driver_calls = 1) {
    returns_.wait_until_sent();
    device_.require_usable();
    ++backend_calls_;
    const auto meter = device_.meter(least_driver_calls);
    return device_.call_as_slow_work(call);
  }

  /// The bookkeeping gets its memory first, so that a segment is never lost to a failed heap call.
  void stock_id();
  Segment enter(void* base, std::size_t bytes) noexcept;
  void remove(Segment segment) noexcept;
  /// For a part that gets its memory, or loses it.
  void set_state(const Pages& part, PageState state) noexcept;
  template <class Event>
  void tell(void (SegmentListener::*member)(const Event&) noexcept, const Event& event) const noexcept;

  /// With a `range`, these are some of its pages. Otherwise they are a whole segment.
  void give_back(Location start, std::size_t bytes, std::shared_ptr<PagedRange> range = nullptr) noexcept;
  void close_slowly(const Placement& placement, void* address) noexcept;
  void destroy_object(void* object) noexcept;
  /// Notes that the user's pointers into this range were freed, after the memory itself is gone.
  void remember_freed(const void* begin, std::size_t bytes) noexcept;

  BySegment<Entry> entries_;
  AllocatorLock& lock_;
  Device& device_;
  PageableSegments pageable_;
  bool is_addressable_;
  std::vector<std::unique_ptr<PageTable>> page_tables_;  ///< By id, and null unless the segment is paged.
  BySegment<Origin> origins_;
  Origin next_origin_;
  std::vector<SegmentId> spare_ids_;
  Entry scratch_;
  std::vector<Span> freed_;  ///< A ring.
  std::size_t freed_count_ = 0;
  IdleObjects idle_objects_;
  std::unique_ptr<StreamOrderedPool> driver_pool_;
  ReturnQueue returns_;
  PagePasser* passer_ = nullptr;
  std::array<SegmentListener*, 3> listeners_{};
  Stream stream_;
  const Stream* scoped_stream_ = nullptr;  ///< Copying an optional that was just written would stall.
  std::size_t capacity_;
  std::size_t limit_ = unlimited;
  std::atomic<std::size_t> reserved_bytes_{0};
  std::size_t peak_reserved_bytes_ = 0;
  std::uint64_t backend_calls_ = 0;
  std::uint64_t remapped_bytes_ = 0;
  bool backend_refused_ = false;
  bool has_pieces_ = false;  ///< Or has had.
};

}  // namespace berth::detail
