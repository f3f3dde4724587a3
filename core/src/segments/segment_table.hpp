#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <berth/placement.hpp>

#include "core/internal/driver_cost.hpp"
#include "core/internal/page_set.hpp"
#include "core/internal/piece_source.hpp"
#include "core/internal/whole_device.hpp"
#include "core/src/segments/device.hpp"
#include "core/src/segments/idle_objects.hpp"

namespace berth::detail {

/// Hears of each of the policy's segments while the table holds it, and of each part while that has memory.
class SegmentListener {
 public:
  virtual void on_acquire(const Segment& segment) noexcept = 0;
  virtual void on_map(const Pages& part) noexcept = 0;
  virtual void on_unmap(const Pages& part) noexcept = 0;
  virtual void on_release(const Segment& segment) noexcept = 0;

 protected:
  ~SegmentListener() = default;
};

/// All that an allocator holds from its backend, within its capacity. The caller holds the lock.
/// The members for paged segments are in `segment_pages.cpp`.
class SegmentTable final : public PieceSource {
 public:
  struct Entry {
    void* base = nullptr;  ///< Null if the id is not in use.
    Segment segment;
  };

  /// For a scope, memory is given back after the work on this stream, which may be `whole_device()`.
  class InOrderOf {
   public:
    InOrderOf(SegmentTable& table, Stream stream) noexcept
        : table_(table), outer_(std::exchange(table.scoped_stream_, stream)) {}
    InOrderOf(const InOrderOf&) = delete;
    InOrderOf& operator=(const InOrderOf&) = delete;
    ~InOrderOf() { table_.scoped_stream_ = outer_; }

   private:
    SegmentTable& table_;
    std::optional<Stream> outer_;
  };

  SegmentTable(Device& device, std::size_t capacity) noexcept : device_(device), capacity_(capacity) {}
  SegmentTable(const SegmentTable&) = delete;
  SegmentTable& operator=(const SegmentTable&) = delete;
  ~SegmentTable() = default;

  using SegmentSource::acquire;
  [[nodiscard]] std::optional<Segment> acquire(std::size_t bytes, std::size_t alignment) override;
  void release(SegmentId segment) override;
  [[nodiscard]] std::size_t capacity() const noexcept override;
  [[nodiscard]] std::size_t reserved_bytes() const noexcept override { return reserved_bytes_; }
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

  /// Calls `visit(offset, bytes)` for each part of a segment that has memory.
  template <class Visitor>
  void for_each_mapped(const Segment& segment, Visitor visit) const {
    if (const Paging* const paging = paging_of(segment.id))
      return paging->mapped.for_each_run(true, 0, segment.size, visit);
    visit(std::size_t{0}, segment.size);
  }

  /// Sets a little of the capacity aside for the `Copier`. Call it before the policy takes anything.
  void reserve_scratch();
  /// Gives its memory back until `regain_scratch`, which throws as `reserve_scratch` does.
  void release_scratch();
  void regain_scratch();
  [[nodiscard]] const Entry& scratch() const noexcept { return scratch_; }

  /// Returns the one before.
  SegmentListener* set_listener(SegmentListener* listener) noexcept {
    return std::exchange(listener_, listener);
  }

  /// The policy's segment of this id, or null.
  [[nodiscard]] const Entry* find(SegmentId segment) const noexcept;
  /// Whether `placement` is on memory inside a segment, with `alignment`.
  [[nodiscard]] bool admits(const Placement& placement, std::size_t alignment) const noexcept;
  [[nodiscard]] Location locate(const Placement& placement) const noexcept {
    return {entries_[placement.segment].base, placement.offset};
  }
  [[nodiscard]] const std::vector<Entry>& entries() const noexcept { return entries_; }

  /// For a backend that is not addressable: the object that users hold for a placement.
  [[nodiscard]] void* open_object(const Placement& placement) {
    void* const object = idle_objects_.take(placement);
    return object != nullptr ? object : make_object(placement);
  }
  void close_object(const Placement& placement, void* object) noexcept {
    if (void* const surplus = idle_objects_.put(placement, object)) destroy_object(surplus);
  }
  /// From here on, closed objects are kept for reuse.
  void keep_objects() { idle_objects_.enable(); }
  /// Gives back what is held for speed alone: idle objects, and idle memory in the backend's pool.
  void shed();

  /// Whether `pointer` is in memory that the allocator holds, or gave back lately.
  [[nodiscard]] bool has_held(const void* pointer) const noexcept;

  /// Takes all segments from the backend's stream-ordered pool.
  void use_pool();
  [[nodiscard]] bool is_pooled() const noexcept { return pool_ != nullptr; }
  /// The stream in whose order segments are released, and acquired from a pool; see `StreamOrder`.
  void set_stream(Stream stream) noexcept { stream_ = stream; }
  /// Whose work may still be using memory that is given back now.
  [[nodiscard]] Stream last_user() const noexcept { return scoped_stream_.value_or(stream_); }
  void wait_for_device();

  [[nodiscard]] std::size_t total_capacity() const noexcept { return capacity_; }
  [[nodiscard]] std::size_t peak_reserved_bytes() const noexcept { return peak_reserved_bytes_; }
  [[nodiscard]] std::uint64_t backend_calls() const noexcept { return backend_calls_; }
  [[nodiscard]] const DriverCost& driver_cost() const noexcept { return driver_cost_; }
  [[nodiscard]] std::uint64_t remapped_bytes() const noexcept { return remapped_bytes_; }
  /// The page of the paged segments, or 0 if there are none.
  [[nodiscard]] std::size_t page() const noexcept;
  [[nodiscard]] bool has_pieces() const noexcept { return has_pieces_; }
  /// Whether the backend, not the capacity, turned the last request down.
  [[nodiscard]] bool backend_refused() const noexcept { return backend_refused_; }
  void reset_peak() noexcept { peak_reserved_bytes_ = reserved_bytes_; }

 private:
  struct Span {
    std::uintptr_t begin = 0;
    std::size_t size = 0;
  };

  struct Paging {
    std::unique_ptr<PagedRange> range;  ///< Null unless the segment is paged.
    PageSet mapped;
  };

  /// Adds what the backend reports within a scope to the table's cost, and at least `least_calls`.
  class Meter {
   public:
    explicit Meter(SegmentTable& table, std::uint64_t least_calls = 1) noexcept
        : total_(table.driver_cost_), before_(driver_cost_of_this_thread()), least_calls_(least_calls) {}
    Meter(const Meter&) = delete;
    Meter& operator=(const Meter&) = delete;
    ~Meter();

   private:
    DriverCost& total_;
    DriverCost before_;
    std::uint64_t least_calls_;
  };

  [[nodiscard]] const Paging* paging_of(SegmentId segment) const noexcept {
    return segment < pagings_.size() && pagings_[segment].range != nullptr ? &pagings_[segment] : nullptr;
  }
  /// Throws unless these are whole pages of a paged segment, and are all mapped or all unmapped.
  [[nodiscard]] Paging& require_pages(const Pages& pages, bool are_mapped);
  void release_paged(Segment segment);

  /// The bookkeeping gets its memory first, so that a segment is never lost to a failed heap call.
  void stock_id();
  Segment enter(void* base, std::size_t bytes) noexcept;
  void remove(Segment segment) noexcept;
  void note_mapped(const Pages& part) noexcept;
  void note_unmapped(const Pages& part) noexcept;

  void give_back(void* base, std::size_t bytes);
  [[nodiscard]] void* make_object(const Placement& placement);
  void destroy_object(void* object) noexcept;
  /// Notes that the user's pointers into this range were freed, after the memory itself is gone.
  void remember_freed(const void* begin, std::size_t bytes) noexcept;

  Device& device_;
  std::vector<Entry> entries_;
  std::vector<Paging> pagings_;  ///< By id, as far as any is paged.
  std::vector<SegmentId> spare_ids_;
  Entry scratch_;
  std::vector<Span> freed_;  ///< A ring.
  std::size_t freed_count_ = 0;
  IdleObjects idle_objects_;
  std::unique_ptr<StreamOrderedPool> pool_;
  SegmentListener* listener_ = nullptr;
  Stream stream_;
  std::optional<Stream> scoped_stream_;
  std::size_t capacity_;
  std::size_t reserved_bytes_ = 0;
  std::size_t peak_reserved_bytes_ = 0;
  std::uint64_t backend_calls_ = 0;
  DriverCost driver_cost_;
  std::uint64_t remapped_bytes_ = 0;
  bool backend_refused_ = false;
  bool has_pieces_ = false;  ///< Or has had.
};

}  // namespace berth::detail
