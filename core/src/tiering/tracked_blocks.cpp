#include "core/src/tiering/tracked_blocks.hpp"

namespace berth::detail {
namespace {

constexpr std::memory_order relaxed = std::memory_order_relaxed;
/// Far more bindings and pins than one step of a model has.
constexpr std::uint64_t time_until_calm = 1U << 20U;

}  // namespace

Tracking& TrackedBlocks::track(Block& block) {
  if (block.is_tracked()) return of(block);
  trackings_.make_chunk(block.id);
  Tracking& tracking = of(block);
  tracking.history.start(block.generation() + uses_.load(relaxed));
  tracking.pinner.store({}, relaxed);
  tracking.outlook.store(Tracking::Outlook::usual, relaxed);
  tracking.is_kept = tracking.returns_at_wake = false;
  block.track();
  return tracking;
}

void TrackedBlocks::forget(Block& block) noexcept {
  assert(block.is_placed() || !block.is_bound());
  if (block.is_spilled()) blocks_.ledger().nonresident_bytes -= block.size;
  block.untrack();
  drop_copy(of(block));
}

void TrackedBlocks::drop_copy(Tracking& tracking) noexcept {
  tracking.has_copy.store(false, relaxed);
  tracking.copy.reset();
}

bool TrackedBlocks::drop_copies_of_resident_blocks() const noexcept {
  bool has_dropped = false;
  blocks_.for_each([&](const Block& block) {
    if (!block.is_tracked() || block.is_spilled() || block.is_asleep() || of(block).copy == nullptr) return;
    drop_copy(of(block));
    has_dropped = true;
  });
  return has_dropped;
}

void TrackedBlocks::note_cold(const Block& block) {
  if (of(block).is_listed_cold) return;
  cold_.push_back(block.id);
  of(block).is_listed_cold = true;
}

std::vector<BlockId> TrackedBlocks::take_cold(std::size_t bytes) {
  std::vector<BlockId> taken;
  for (std::size_t sum = 0; sum < bytes && !cold_.empty(); cold_.pop_back()) {
    const Block& block = *blocks_.by_id(cold_.back());
    if (block.is_tracked() && block.is_placed() &&
        of(block).outlook.load(relaxed) == Tracking::Outlook::cold) {
      taken.push_back(block.id);
      sum += block.placement.size;
    }
    of(block).is_listed_cold = false;
  }
  std::ranges::sort(taken);
  return taken;
}

void TrackedBlocks::note_pin(const Block& block) noexcept {
  Tracking& tracking = of(block);
  // No atomic add: a lost tick does no harm, and this is on every pin's path.
  uses_.store(uses_.load(relaxed) + 1, relaxed);
  tracking.history.note_use(now());
  tracking.outlook.store(Tracking::Outlook::usual, relaxed);
  note_pinner(block);
}

void TrackedBlocks::note_pinner(const Block& block) noexcept {
  const std::thread::id self = std::this_thread::get_id();
  std::atomic<std::thread::id>& pinner = of(block).pinner;
  pinner.store(block.pins() == 1 || pinner.load(relaxed) == self ? self : std::thread::id(), relaxed);
  std::thread::id first = first_pinner_.load(relaxed);
  if (first == self || is_shared()) return;
  if (first != std::thread::id() || !first_pinner_.compare_exchange_strong(first, self, relaxed))
    is_shared_.store(true, relaxed);
}

bool TrackedBlocks::is_calm() const noexcept {
  return now() > last_shortage_.load(relaxed) + time_until_calm;
}

}  // namespace berth::detail
