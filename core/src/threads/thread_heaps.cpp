#include "core/src/threads/thread_heaps.hpp"

namespace berth::detail {
namespace {

/// A recall and the renewals take as long as the heaps gain in some such number of calls.
constexpr std::uint64_t calls_worth_a_recall = 256;
constexpr std::uint64_t most_locked_calls = 1U << 16U;
/// So many recalls in a row are forgiven, since heaps that reach their peaks together need a few.
constexpr std::uint64_t least_locked_calls = 64;

}  // namespace

constinit ThreadHeaps::Directory ThreadHeaps::no_heaps{};

ThreadHeaps::ThreadHeaps(AllocatorLock& lock, const Device& device, SegmentTable& segments, BlockTable& blocks,
                         Pool& main, ErrorReporter& reporter) noexcept
    : lock_(lock), device_(device), segments_(segments), blocks_(blocks), main_(main), reporter_(reporter) {}

void ThreadHeaps::allow(AllocatorInterface& engine, std::size_t& holders, FairLock& turn) noexcept {
  const bool suits = Lessor::of(main_.policy()) != nullptr && main_.traits().cache_up_to == unlimited &&
                     blocks_.max_blocks() == unlimited && device_.traits().addressable;
  if (!suits) return;
  engine_ = &engine;
  holders_ = &holders;
  turn_ = &turn;
}

std::atomic<ThreadHeap*>& ThreadHeaps::own_slot() const noexcept {
  Directory& directory = *directory_.load(std::memory_order_acquire);
  for (std::size_t slot = first_slot();; slot = (slot + 1) % directory.size()) {
    ThreadHeap* const heap = directory[slot].load(std::memory_order_acquire);
    if (heap == nullptr || heap->pass().thread() == this_thread_key()) return directory[slot];
  }
}

ThreadHeap* ThreadHeaps::enter() noexcept {
  ThreadHeap* const heap = own_slot().load(std::memory_order_acquire);
  if (heap == nullptr || heap->pass().thread() != this_thread_key()) return nullptr;
  if (heap->pass().try_enter()) return heap;
  heap->pass().give_up();
  lock_.beside_heaps([&] { start_work(*heap); });
  return heap->pass().try_enter() ? heap : nullptr;
}

void ThreadHeaps::start_work(ThreadHeap& heap) noexcept {
  Member& member = member_of(heap);
  const bool may_start = member.is_open && device_.allows_fast_path() && Pass::is_supported() &&
                         !is_stopped_.load(std::memory_order_relaxed) && blocks_.ledger().calls() >= locked_until_;
  if (!may_start) return;
  member.is_recent = true;
  if (!std::exchange(is_any_at_work_, true)) share_credit();
  member.is_at_work = true;
  heap.give_credit(std::exchange(member.credit, 0));
  heap.pass().renew();
  lock_.note_heap_at_work();
}

void ThreadHeaps::share_credit() noexcept {
  std::size_t left = blocks_.ledger().peak_live_bytes - blocks_.ledger().live_bytes;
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
    if (member.is_open) calls += settle(*member.heap);
  }
  is_any_at_work_ = false;
  assert(blocks_.ledger().live_bytes <= blocks_.ledger().peak_live_bytes);
  locked_calls_ = calls >= calls_worth_a_recall || is_forced_ ? locked_calls_ / 4 : std::min(2 * locked_calls_ + 1, most_locked_calls);
  locked_until_ = blocks_.ledger().calls() + (locked_calls_ >= least_locked_calls ? locked_calls_ : 0);
}

std::uint64_t ThreadHeaps::settle(ThreadHeap& heap) noexcept {
  const ThreadHeap::Settlement settlement = heap.settle();
  *holders_ += settlement.added_holders;
  if (heap.pass().thread() != this_thread_key()) crowding_.note_others_calls(settlement.calls);
  for (std::size_t left = settlement.double_frees; left != 0; --left) {
    try {
      reporter_.throw_misuse(ErrorCode::already_free, "two threads freed the same block at once");
    } catch (...) {
      reporter_.defer_current_exception();
      lock_.add_chore();
    }
  }
  return settlement.calls;
}

Block* ThreadHeaps::allocate(std::size_t bytes, Use use) {
  if (ThreadHeap* const heap = enter()) {
    Block* const block = heap->take(bytes);
    if (block != nullptr && use == Use::handle) heap->bind(*block, *engine_);
    heap->pass().leave();
    if (block != nullptr) return block;
    heap->pass().give_up();
  }
  const Lock lock(lock_);
  try {
    ThreadHeap* const heap = open_own_heap();
    if (heap == nullptr || bytes > blocks_.available()) return nullptr;
    heap->restock();
    if (Block* const block = take_under_lock(*heap, bytes, use)) return block;
    if ((is_forced_ || !crowding_.has_passed()) && leases_.add(*heap, bytes)) return take_under_lock(*heap, bytes, use);
  } catch (const std::bad_alloc&) {
    // The main pool may need no heap call.
  }
  reunite();
  return nullptr;
}

Block* ThreadHeaps::take_under_lock(ThreadHeap& heap, std::size_t bytes, Use use) noexcept {
  heap.give_credit(bytes);
  Block* const block = heap.take(bytes);
  if (block != nullptr && use == Use::handle) heap.bind(*block, *engine_);
  settle(heap);
  Ledger& ledger = blocks_.ledger();
  ledger.peak_live_bytes = std::max<std::size_t>(ledger.peak_live_bytes, ledger.live_bytes);
  member_of(heap).is_recent = true;
  return block;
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
  ThreadHeap* const heap = enter();
  if (heap == nullptr) return 0;
  std::size_t bytes = 0;
  if (ThreadHeap* const home = leases_.heap_at(pointer)) {
    Block* const block = home->shard().index().find_plain_from_outside(pointer);
    bytes = block != nullptr ? block->racing_size() : 0;
    if (bytes != 0 && home == heap) heap->free(*block);
    if (bytes != 0 && home != heap && !home->try_receive(*block)) bytes = 0;
  }
  heap->pass().leave();
  if (bytes == 0) heap->pass().give_up();
  return bytes;
}

bool ThreadHeaps::try_free(Block& block) noexcept {
  ThreadHeap* const heap = enter();
  if (heap == nullptr) return false;
  ThreadHeap* const home = leases_.heap_at(block.address);
  if (home == heap) heap->free(block);
  const bool is_freed = home == heap || (home != nullptr && home->try_receive(block));
  if (is_freed) heap->drop_holder();
  heap->pass().leave();
  if (!is_freed) heap->pass().give_up();
  return is_freed;
}

bool ThreadHeaps::try_give_back(Block& block) noexcept {
  if (!is_on_lease(block)) return false;
  members_[block.shard() - 1U].heap->take_back(block);
  return true;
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
  crowding_.note_division();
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
