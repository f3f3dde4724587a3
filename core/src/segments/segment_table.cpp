#include "core/src/segments/segment_table.hpp"

#include <algorithm>
#include <bit>
#include <string>

namespace berth::detail {
namespace {

constexpr std::size_t most_scratch = 4_MiB;
constexpr std::size_t scratch_share = 512;
/// They only serve to name a double free, which is refused in any case.
constexpr std::size_t freed_spans_kept = 1024;

}  // namespace

DriverCost& driver_cost_of_this_thread() noexcept {
  static thread_local DriverCost cost;
  return cost;
}

void SegmentTable::require_no_capture() const {
  if (may_wait_for_device()) return;
  throw Error(ErrorCode::capture_unsupported,
              "this needs a wait for the whole device, which would spoil the graph that is being captured: "
              "first end the capture, and the scope of its pool");
}

void SegmentTable::wait_for_device() {
  require_no_capture();
  const auto meter = device_.meter(0);
  device_.call_as_slow_work([](Backend& backend) { backend.synchronize_device(); });
}

void SegmentTable::run_slow_work(const std::function<void()>& work) {
  const Lock lock = lock_if_called_directly();
  const SlowWork slow(lock_);
  work();
}

template <class Event>
void SegmentTable::tell(void (SegmentListener::*member)(const Event&) noexcept,
                        const Event& event) const noexcept {
  for (SegmentListener* const listener : listeners_) {
    if (listener != nullptr) (listener->*member)(event);
  }
}

void SegmentTable::tell_what_is_held(SegmentListener& listener) const noexcept {
  for (const Entry& entry : entries_) {
    if (entry.base == nullptr) continue;
    listener.on_acquire(entry.segment);
    for_each_mapped(entry.segment, [&](const Pages& pages) { listener.on_map(pages); });
  }
}

std::optional<Segment> SegmentTable::acquire(std::size_t bytes, std::size_t alignment) {
  const Lock lock = lock_if_called_directly();
  if (alignment == 0) alignment = segment_alignment();
  if (bytes == 0 || !std::has_single_bit(alignment)) {
    throw Error(ErrorCode::policy_failure, "the policy asked for a segment of " + std::to_string(bytes) +
                                               " bytes with alignment " + std::to_string(alignment));
  }
  backend_refused_ = false;
  if (bytes > room()) return std::nullopt;

  stock_id();
  alignment = std::max(alignment, this->alignment());
  void* const base = ask_backend([&](Backend& backend) {
    return has_driver_pool() ? driver_pool_->allocate(bytes, alignment, stream_)
                             : backend.allocate(bytes, alignment);
  });
  if (base == nullptr) {
    backend_refused_ = true;
    return std::nullopt;
  }
  if (device_.traits().addressable && reinterpret_cast<std::uintptr_t>(base) % this->alignment() != 0) {
    give_back({base}, bytes);
    throw Error(ErrorCode::backend_failure, "the backend gave a segment that lacks its own alignment");
  }
  try {
    pageable_.add(spare_ids_.back(), base, bytes, 0);
  } catch (const std::bad_alloc&) {
    give_back({base}, bytes);
    throw;
  }
  const Segment segment = enter(base, bytes);
  set_state({segment.id, 0, bytes}, PageState::resident);
  return segment;
}

void SegmentTable::release(SegmentId segment) {
  const Lock lock = lock_if_called_directly();
  const Entry entry = entries_[segment];
  assert(entry.base != nullptr);
  if (pages_of(segment) != nullptr) {
    for_each_mapped(entry.segment, [&](const Pages& pages) { unmap(pages); });
    remove(entry.segment);
    std::shared_ptr<PagedRange> range = std::exchange(page_tables_[segment], nullptr)->range();
    return give_back({}, 0, std::move(range));
  }
  set_state({segment, 0, entry.segment.size}, PageState::absent);
  remove(entry.segment);
  idle_objects_.drain([&](SegmentId id) { return id == segment; },
                      [&](void* object) { destroy_object(object); });
  give_back({entry.base}, entry.segment.size);
}

void SegmentTable::stock_id() {
  if (!spare_ids_.empty()) return;
  if (spare_ids_.capacity() <= entries_.size()) spare_ids_.reserve(2 * entries_.size() + 1);
  origins_.grow_to(entries_.size() + 1);
  entries_.push_back({});
  spare_ids_.push_back(static_cast<SegmentId>(entries_.size() - 1));
}

Segment SegmentTable::enter(void* base, std::size_t bytes) noexcept {
  const std::size_t skew = device_.traits().addressable ? reinterpret_cast<std::uintptr_t>(base) % 1_GiB : 0;
  const Segment segment{spare_ids_.back(), bytes, skew};
  spare_ids_.pop_back();
  entries_[segment.id] = {base, segment};
  origins_[segment.id] = next_origin_;
  tell(&SegmentListener::on_acquire, segment);
  return segment;
}

void SegmentTable::remove(Segment segment) noexcept {
  if (find(segment.id) != nullptr) tell(&SegmentListener::on_release, segment);
  const Entry entry = std::exchange(entries_[segment.id], {});
  origins_[segment.id] = {};
  spare_ids_.push_back(segment.id);
  pageable_.remove(segment.id);
  ++backend_calls_;
  if (device_.traits().addressable) remember_freed(entry.base, segment.size);
}

void SegmentTable::set_state(const Pages& part, PageState state) noexcept {
  const bool is_resident = state == PageState::resident;
  assert(is_resident ? part.size <= capacity_ - reserved_bytes() : part.size <= reserved_bytes());
  if (PageTable* const pages = pages_of(part.segment)) pages->set(part, state);
  if (!is_resident) pageable_.note_unmapped(part);
  reserved_bytes_.store(is_resident ? reserved_bytes() + part.size : reserved_bytes() - part.size,
                        std::memory_order_relaxed);
  peak_reserved_bytes_ = std::max(peak_reserved_bytes_, reserved_bytes());
  if (SegmentOwner* const owner = origins_[part.segment].owner) {
    owner->reserved_bytes =
        is_resident ? owner->reserved_bytes + part.size : owner->reserved_bytes - part.size;
    owner->peak_reserved_bytes = std::max(owner->peak_reserved_bytes, owner->reserved_bytes);
  }
  tell(is_resident ? &SegmentListener::on_map : &SegmentListener::on_unmap, part);
}

void SegmentTable::give_back(Location start, std::size_t bytes, std::shared_ptr<PagedRange> range) noexcept {
  returns_.add(
      {start, bytes, has_driver_pool() ? stream_ : last_user(), driver_pool_.get(), std::move(range)});
  // An unattached stream may be gone once this call ends, so no other thread can be left to name it.
  if (has_driver_pool() || (scoped_stream_ != nullptr && *scoped_stream_ != whole_device()))
    returns_.wait_until_sent();
}

void SegmentTable::use_driver_pool() {
  driver_pool_ = device_.call_as_slow_work([](Backend& backend) { return backend.make_pool(); });
}

void* SegmentTable::open(const Placement& placement) {
  if (is_open(placement)) return address_of(placement);
  if (is_addressable_) {
    backend_refused_ = !pageable_.prepare(placement);
    return backend_refused_ ? nullptr : address_of(placement);
  }
  if (void* const object = idle_objects_.take(placement)) return object;
  return device_.call_as_slow_work(
      [&](Backend& backend) { return backend.open_block(locate(placement), placement.size); });
}

[[gnu::noinline]] void SegmentTable::close_slowly(const Placement& placement, void* address) noexcept {
  if (is_addressable_) return pageable_.note_vacated(placement);
  if (void* const surplus = idle_objects_.put(placement, address)) destroy_object(surplus);
}

void SegmentTable::destroy_object(void* object) noexcept {
  if (device_.is_forked()) return;
  remember_freed(object, 1);
  device_.call_as_slow_work([&](Backend& backend) { backend.close_block(object); });
}

void SegmentTable::drop_idle_objects_and_driver_memory() {
  idle_objects_.drain([](SegmentId /*id*/) { return true; }, [&](void* object) { destroy_object(object); });
  if (!has_driver_pool()) return;
  const auto meter = device_.meter();
  device_.call_as_slow_work([&](Backend& /*backend*/) { driver_pool_->trim(); });
}

std::size_t SegmentTable::capacity() const noexcept {
  return capacity_ == unlimited ? unlimited : capacity_ - scratch_.segment.size;
}

std::size_t SegmentTable::room() const noexcept {
  return std::min(unreserved_bytes(), device_.traits().max_segment_bytes);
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
  return entry != nullptr && placement.size != 0 && placement.offset <= entry->segment.size &&
         placement.size <= entry->segment.size - placement.offset &&
         is_aligned_and_mapped(placement, alignment);
}

void SegmentTable::remember_freed(const void* begin, std::size_t bytes) noexcept {
  try {
    freed_.resize(freed_spans_kept);
  } catch (const std::bad_alloc&) {
    return;  // A second free is then called foreign, and is refused all the same.
  }
  freed_[freed_count_++ % freed_spans_kept] = {reinterpret_cast<std::uintptr_t>(begin), bytes};
}

bool SegmentTable::holds(const void* pointer) const noexcept {
  for (const Entry& entry : entries_) {
    const std::size_t offset =
        reinterpret_cast<std::uintptr_t>(pointer) - reinterpret_cast<std::uintptr_t>(entry.base);
    if (is_addressable_ && offset < entry.segment.size) return true;
  }
  return false;
}

bool SegmentTable::has_held(const void* pointer) const noexcept {
  const auto covers = [&](const Span& span) {
    return reinterpret_cast<std::uintptr_t>(pointer) - span.begin < span.size;
  };
  return holds(pointer) || std::any_of(freed_.begin(), freed_.end(), covers) ||
         idle_objects_.contains(pointer);
}

}  // namespace berth::detail
