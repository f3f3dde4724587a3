#include "core/src/threads/thread_heaps.hpp"

namespace berth::detail {
namespace {

/// A recall and the renewals take as long as the heaps gain in some such number of calls.
constexpr std::uint64_t calls_worth_a_recall = 256;
constexpr std::uint64_t most_locked_calls = 1U << 16U;
/// So many recalls in a row are forgiven, since heaps that reach their peaks together need a few.
constexpr std::uint64_t least_locked_calls = 64;
/// A heap keeps its records, so threads that have their peaks in turn must not each get a full set.
constexpr std::size_t most_records_for_a_block = 2;
constexpr std::size_t free_records_for_a_heap = 8192;

}  // namespace

constinit ThreadHeaps::Directory ThreadHeaps::no_heaps{};

ThreadHeaps::ThreadHeaps(AllocatorLock& lock, const Device& device, SegmentTable& segments,
                         BlockTable& blocks, Pool& main, ErrorReporter& reporter) noexcept
    : lock_(lock), device_(device), segments_(segments), blocks_(blocks), main_(main), reporter_(reporter) {}

void ThreadHeaps::allow(AllocatorInterface& engine, std::size_t& holders, FairLock& turn,
                        std::size_t peak_slack) noexcept {
  const bool suits = main_.traits().cache_up_to == unlimited && blocks_.max_blocks() == unlimited &&
                     device_.traits().addressable;
  if (!suits) return;
  engine_ = &engine;
  holders_ = &holders;
  turn_ = &turn;
  peak_slack_ = std::min<std::size_t>(peak_slack, PTRDIFF_MAX);
}

template <class Work>
auto ThreadHeaps::in_own_heap(std::size_t credit, Work work) noexcept {
  decltype(work(std::declval<ThreadHeap&>())) result{};
  ThreadHeap* const heap = own_slot().load(std::memory_order_acquire);
  if (heap == nullptr || heap->pass().thread() != this_thread_key()) return result;
  for (Pass& pass = heap->pass(); !pass.try_enter();) {
    pass.give_up();
    if (!lock_.try_lock_beside_heaps(!is_locked_.load(std::memory_order_relaxed))) return result;
    const bool may_work = member_of(*heap).is_open && device_.allows_fast_path() &&
                          !is_stopped_.load(std::memory_order_relaxed);
    const bool has_started = may_work && try_start_work(*heap);
    if (may_work && !is_any_at_work_) result = at_rest(*heap, credit, work);
    lock_.unlock_at_once();
    if (!has_started) return result;
  }
  result = work(*heap);
  heap->pass().leave();
  if (!result) heap->pass().give_up();  // The lock comes next.
  return result;
}

template <class Work>
auto ThreadHeaps::at_rest(ThreadHeap& heap, std::size_t credit, Work work) noexcept {
  heap.give_credit(credit);
  const auto result = work(heap);
  settle(heap);
  blocks_.ledger().note_peak();
  member_of(heap).is_recent = true;
  return result;
}

bool ThreadHeaps::try_start_work(ThreadHeap& heap) noexcept {
  if (blocks_.ledger().calls() < locked_until_ || !Pass::is_supported()) return false;
  Member& member = member_of(heap);
  member.is_recent = true;
  if (!std::exchange(is_any_at_work_, true)) share_credit();
  if (is_locked_.load(std::memory_order_relaxed)) is_locked_.store(false, std::memory_order_relaxed);
  member.is_at_work = true;
  heap.give_credit(std::exchange(member.credit, 0));
  heap.pass().renew();
  lock_.note_heap_at_work();
  return true;
}

void ThreadHeaps::share_credit() noexcept {
  std::size_t left = blocks_.ledger().peak_live_bytes - blocks_.ledger().live_bytes + peak_slack_;
  std::size_t wanted = 0;
  std::size_t sharers = 0;
  for (const Member& member : members_) {
    wanted += member.is_recent ? member.heap->credit_wanted() : 0;
    sharers += member.is_recent ? 1 : 0;
  }
  // Each gets what would take it to its own peak, or the same part of that. The rest is shared evenly.
  const double part = wanted <= left ? 1 : static_cast<double>(left) / static_cast<double>(wanted);
  const std::size_t extra = (left - std::min(left, wanted)) / sharers;
  for (Member& member : members_) {
    const auto own = static_cast<std::size_t>(part * static_cast<double>(member.heap->credit_wanted()));
    member.credit = member.is_recent ? std::min(left, own + extra) : 0;
    left -= member.credit;
  }
}

void ThreadHeaps::recall() noexcept {
  std::array<Pass*, most_shards> passes{};
  std::size_t count = 0;
  for (const Member& member : members_) {
    if (member.is_at_work) passes[count++] = &member.heap->pass();
  }
  Pass::recall({passes.data(), count});
  std::uint64_t calls = 0;
  for (Member& member : members_) {
    member.is_recent = std::exchange(member.is_at_work, false) || (member.is_recent && count == 1);
    if (!member.is_open) continue;
    member.heap->empty_inbox();
    calls += settle(*member.heap);
  }
  is_any_at_work_ = false;
  assert(blocks_.ledger().live_bytes <= blocks_.ledger().peak_live_bytes + peak_slack_);
  blocks_.ledger().note_peak();
  locked_calls_ = calls >= calls_worth_a_recall || is_forced_
                      ? locked_calls_ / 4
                      : std::min(2 * locked_calls_ + 1, most_locked_calls);
  if (locked_calls_ < least_locked_calls) return;
  locked_until_ = blocks_.ledger().calls() + locked_calls_;
  is_locked_.store(true, std::memory_order_relaxed);
}

std::uint64_t ThreadHeaps::settle(ThreadHeap& heap) noexcept {
  const ThreadHeap::Settlement settlement = heap.settle();
  *holders_ += settlement.added_holders;
  member_of(heap).calls += settlement.calls;
  for (std::size_t left = settlement.double_frees; left != 0; --left) {
    try {
      reporter_.throw_misuse(ErrorCode::already_free, "two threads freed the same block at once");
    } catch (...) {
      reporter_.defer_current_exception();
      has_found_double_free_ = true;
      lock_.add_chore();
    }
  }
  return settlement.calls;
}

void ThreadHeaps::report_double_frees() noexcept {
  if (!std::exchange(has_found_double_free_, false)) return;
  // The handler may need the turn. If that is taken, they are told at the end of a later call.
  const bool is_turn_free = std::unique_lock(*turn_, std::try_to_lock).owns_lock();
  if (is_turn_free) reporter_.report_deferred();
}

Block* ThreadHeaps::allocate(std::size_t bytes, Use use) {
  const auto take = [&](ThreadHeap& heap) {
    Block* const block = heap.take(bytes);
    if (block != nullptr && use == Use::handle) heap.bind(*block, *engine_);
    return block;
  };
  if (Block* const block = in_own_heap(bytes, take)) return block;
  const Lock lock(lock_);
  try {
    ThreadHeap* const heap = open_own_heap();
    if (heap == nullptr || bytes > blocks_.available()) return nullptr;
    const bool has_record = try_restock(*heap);
    if (Block* const block = at_rest(*heap, bytes, take)) return block;
    if (has_record && !has_crowding_passed()) {
      leases_.make_room(*heap, bytes);
      if (Block* const block = at_rest(*heap, bytes, take)) return block;
    }
  } catch (const std::bad_alloc&) {
    // The main pool may need no heap call.
  }
  reunite();
  return nullptr;
}

bool ThreadHeaps::try_restock(ThreadHeap& heap) {
  if (heap.shard().next_spare() != nullptr) return true;
  peak_blocks_ = std::max(peak_blocks_, blocks_.ledger().live_blocks());
  std::size_t records = 0;
  for (const Member& member : members_) records += member.heap->records();
  if (heap.records() >= free_records_for_a_heap &&
      records > most_records_for_a_block * peak_blocks_ + members_.size() * free_records_for_a_heap)
    return false;
  heap.restock();
  return true;
}

bool ThreadHeaps::has_crowding_passed() noexcept {
  if (is_forced_ || !crowding_.is_time_to_look()) return false;
  std::uint64_t busiest = 0;
  for (Member& member : members_) busiest = std::max(busiest, std::exchange(member.calls, 0));
  return crowding_.has_passed(blocks_.ledger().calls(), busiest);
}

ThreadHeap* ThreadHeaps::open_own_heap() {
  if (!is_divided() || !device_.allows_fast_path()) return nullptr;
  if (own_directory_ == nullptr) {
    members_.reserve(most_shards - 1);
    own_directory_ = std::make_unique<Directory>();
    directory_.store(own_directory_.get(), std::memory_order_release);
  }
  std::atomic<ThreadHeap*>& slot = own_slot();
  if (slot == nullptr) {
    if (members_.size() == most_shards - 1) return nullptr;
    if (spare_tenant_ == nullptr) spare_tenant_ = &Lessor::of(main_.policy())->add_tenant();
    members_.push_back({std::make_unique<ThreadHeap>(blocks_, segments_, *spare_tenant_)});
    spare_tenant_ = nullptr;
    slot.store(members_.back().heap.get(), std::memory_order_release);
  }
  Member& member = member_of(*slot);
  member.is_open = member.is_open || member.heap->sweep();
  return member.is_open ? member.heap.get() : nullptr;
}

std::size_t ThreadHeaps::try_free(void* pointer) noexcept {
  return in_own_heap(0, [&](ThreadHeap& heap) -> std::size_t {
    ThreadHeap* const home = leases_.heap_at(pointer);
    Block* const block = home != nullptr ? home->shard().index().find_plain_from_outside(pointer) : nullptr;
    const std::size_t bytes = block != nullptr ? block->racing_size() : 0;
    return bytes != 0 && free_in(heap, *home, *block) ? bytes : 0;
  });
}

bool ThreadHeaps::try_free(Block& block) noexcept {
  return in_own_heap(0, [&](ThreadHeap& heap) {
    ThreadHeap* const home = leases_.heap_at(block.address);
    if (home == nullptr || !free_in(heap, *home, block)) return false;
    heap.drop_holder();
    return true;
  });
}

bool ThreadHeaps::free_in(ThreadHeap& own, ThreadHeap& home, Block& block) noexcept {
  const bool is_at_work = own.pass().is_in_use();
  if (&home != &own && is_at_work) return home.try_receive(block);
  home.free(block);
  if (&home != &own) settle(home);
  return true;
}

bool ThreadHeaps::try_give_back(Block& block) noexcept {
  if (!is_on_lease(block)) return false;
  members_[block.shard() - 1U].heap->take_back(block);
  return true;
}

void ThreadHeaps::enrol() noexcept {
  try {
    static_cast<void>(open_own_heap());
  } catch (const std::bad_alloc&) {
    return;  // It goes on freeing under the lock.
  }
}

void ThreadHeaps::note_wait() noexcept {
  if (engine_ != nullptr && !is_divided() && crowding_.note_wait(blocks_.ledger().calls())) divide();
}

void ThreadHeaps::divide_for_test() noexcept {
  is_forced_ = true;
  if (engine_ != nullptr) divide();
}

void ThreadHeaps::divide() noexcept {
  const std::unique_lock turn(*turn_, std::try_to_lock);
  if (!turn || !device_.allows_fast_path() || !Pass::is_supported()) return;
  crowding_.note_division(blocks_.ledger().calls());
  for (Member& member : members_) member.calls = 0;
  is_divided_.store(true, std::memory_order_relaxed);
}

bool ThreadHeaps::reunite() noexcept {
  if (!is_divided()) return false;
  assert(lock_.is_owned() && !is_any_at_work_);
  for (Member& member : members_) {
    if (std::exchange(member.is_open, false)) member.heap->hand_over();
    member.is_recent = false;
  }
  leases_.forget_all();
  crowding_.note_reunion();
  is_divided_.store(false, std::memory_order_release);
  return true;
}

}  // namespace berth::detail
