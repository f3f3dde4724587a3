#include "core/src/segments/segment_table.hpp"

#include <algorithm>
#include <bit>
#include <string>

namespace berth::detail {
namespace {

constexpr std::size_t most_scratch = 4_MiB;
constexpr std::size_t scratch_share = 512;
constexpr std::size_t freed_spans_kept = 1024;

}  // namespace

DriverCost& driver_cost_of_this_thread() noexcept {
  static thread_local DriverCost cost;
  return cost;
}

SegmentTable::Meter::~Meter() {
  const DriverCost& now = driver_cost_of_this_thread();
  total_.calls += std::max(now.calls - before_.calls, least_calls_);
  total_.host_waits += now.host_waits - before_.host_waits;
}

void SegmentTable::wait_for_device() {
  const Meter meter(*this, 0);
  device_.call([](Backend& backend) { backend.synchronize_device(); });
}

std::optional<Segment> SegmentTable::acquire(std::size_t bytes, std::size_t alignment) {
  if (alignment == 0) alignment = segment_alignment();
  if (bytes == 0 || !std::has_single_bit(alignment)) {
    throw Error(ErrorCode::policy_failure, "the policy asked for a segment of " + std::to_string(bytes) +
                                               " bytes with alignment " + std::to_string(alignment));
  }
  backend_refused_ = false;
  if (bytes > room()) return std::nullopt;

  stock_id();
  ++backend_calls_;
  alignment = std::max(alignment, this->alignment());
  void* const base = device_.call([&](Backend& backend) {
    const Meter meter(*this);
    return is_pooled() ? pool_->allocate(bytes, alignment, stream_) : backend.allocate(bytes, alignment);
  });
  if (base == nullptr) {
    backend_refused_ = true;
    return std::nullopt;
  }
  if (device_.traits().addressable && reinterpret_cast<std::uintptr_t>(base) % this->alignment() != 0) {
    give_back(base, bytes);
    throw Error(ErrorCode::backend_failure, "the backend gave a segment that lacks its own alignment");
  }
  const Segment segment = enter(base, bytes);
  note_mapped({segment.id, 0, bytes});
  return segment;
}

void SegmentTable::release(SegmentId segment) {
  const Entry entry = entries_[segment];
  if (paging_of(segment) != nullptr) return release_paged(entry.segment);
  note_unmapped({segment, 0, entry.segment.size});
  remove(entry.segment);
  idle_objects_.drain([&](SegmentId id) { return id == segment; },
                      [&](void* object) { destroy_object(object); });
  give_back(entry.base, entry.segment.size);
}

void SegmentTable::stock_id() {
  if (!spare_ids_.empty()) return;
  if (spare_ids_.capacity() <= entries_.size()) spare_ids_.reserve(2 * entries_.size() + 1);
  entries_.emplace_back();
  spare_ids_.push_back(static_cast<SegmentId>(entries_.size() - 1));
}

Segment SegmentTable::enter(void* base, std::size_t bytes) noexcept {
  const std::size_t skew = device_.traits().addressable ? reinterpret_cast<std::uintptr_t>(base) % 1_GiB : 0;
  const Segment segment{spare_ids_.back(), bytes, skew};
  spare_ids_.pop_back();
  entries_[segment.id] = {base, segment};
  if (listener_ != nullptr) listener_->on_acquire(segment);
  return segment;
}

void SegmentTable::remove(Segment segment) noexcept {
  if (listener_ != nullptr && find(segment.id) != nullptr) listener_->on_release(segment);
  const Entry entry = std::exchange(entries_[segment.id], {});
  spare_ids_.push_back(segment.id);
  ++backend_calls_;
  if (device_.traits().addressable) remember_freed(entry.base, segment.size);
}

void SegmentTable::note_mapped(const Pages& part) noexcept {
  if (paging_of(part.segment) != nullptr) pagings_[part.segment].mapped.assign(part.offset, part.size, true);
  reserved_bytes_ += part.size;
  peak_reserved_bytes_ = std::max(peak_reserved_bytes_, reserved_bytes_);
  if (listener_ != nullptr) listener_->on_map(part);
}

void SegmentTable::note_unmapped(const Pages& part) noexcept {
  if (listener_ != nullptr) listener_->on_unmap(part);
  if (paging_of(part.segment) != nullptr) pagings_[part.segment].mapped.assign(part.offset, part.size, false);
  reserved_bytes_ -= part.size;
}

void SegmentTable::give_back(void* base, std::size_t bytes) {
  const Meter meter(*this);
  device_.call([&](Backend& backend) {
    is_pooled() ? pool_->deallocate(base, stream_) : backend.deallocate(base, bytes, last_user());
  });
}

void SegmentTable::use_pool() {
  pool_ = device_.call([](Backend& backend) { return backend.make_pool(); });
}

void* SegmentTable::make_object(const Placement& placement) {
  return device_.call(
      [&](Backend& backend) { return backend.open_block(locate(placement), placement.size); });
}

void SegmentTable::destroy_object(void* object) noexcept {
  if (device_.is_forked()) return;
  remember_freed(object, 1);
  device_.backend()->close_block(object);
}

void SegmentTable::shed() {
  idle_objects_.drain([](SegmentId /*id*/) { return true; }, [&](void* object) { destroy_object(object); });
  if (!is_pooled()) return;
  const Meter meter(*this);
  device_.call([&](Backend& /*backend*/) { pool_->trim(); });
}

std::size_t SegmentTable::capacity() const noexcept {
  return capacity_ == unlimited ? unlimited : capacity_ - scratch_.segment.size;
}

std::size_t SegmentTable::room() const noexcept {
  return std::min(capacity_ - reserved_bytes_, device_.traits().max_segment_bytes);
}

void SegmentTable::reserve_scratch() {
  scratch_.segment.size =
      align_down(std::min({most_scratch, capacity_ / scratch_share, room()}), alignment());
  regain_scratch();
}

void SegmentTable::release_scratch() {
  if (std::exchange(scratch_.base, nullptr) != nullptr) release(scratch_.segment.id);
}

void SegmentTable::regain_scratch() {
  const std::size_t bytes = scratch_.segment.size;
  if (bytes == 0 || scratch_.base != nullptr) return;
  const std::optional<Segment> segment = acquire(bytes, alignment());
  if (!segment) throw OutOfMemory("out of memory: the backend refused the scratch space for moves", {bytes});
  scratch_ = entries_[segment->id];
}

const SegmentTable::Entry* SegmentTable::find(SegmentId segment) const noexcept {
  if (segment >= entries_.size()) return nullptr;
  const Entry& entry = entries_[segment];
  return entry.base != nullptr && entry.base != scratch_.base ? &entry : nullptr;
}

bool SegmentTable::admits(const Placement& placement, std::size_t alignment) const noexcept {
  const Entry* const entry = find(placement.segment);
  const Paging* const paging = paging_of(placement.segment);
  return entry != nullptr && placement.offset <= entry->segment.size &&
         placement.size <= entry->segment.size - placement.offset &&
         entry->segment.aligned(placement.offset, alignment) == placement.offset &&
         (paging == nullptr ||
          (placement.size != 0 && paging->mapped.covers(placement.offset, placement.size)));
}

void SegmentTable::remember_freed(const void* begin, std::size_t bytes) noexcept {
  try {
    freed_.resize(freed_spans_kept);
  } catch (const std::bad_alloc&) {
    return;  // A second free is then called foreign, and is refused all the same.
  }
  freed_[freed_count_++ % freed_spans_kept] = {reinterpret_cast<std::uintptr_t>(begin), bytes};
}

bool SegmentTable::has_held(const void* pointer) const noexcept {
  const auto covers = [&](const Span& span) {
    return reinterpret_cast<std::uintptr_t>(pointer) - span.begin < span.size;
  };
  const auto holds = [&](const Entry& entry) {
    return covers({reinterpret_cast<std::uintptr_t>(entry.base), entry.segment.size});
  };
  return std::any_of(freed_.begin(), freed_.end(), covers) || idle_objects_.contains(pointer) ||
         (device_.traits().addressable && std::any_of(entries_.begin(), entries_.end(), holds));
}

}  // namespace berth::detail
