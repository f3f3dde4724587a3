#include "core/src/tiering/residences.hpp"

namespace berth::detail {
namespace {

constexpr std::memory_order relaxed = std::memory_order_relaxed;
/// Far more bindings and pins than one step of a model has.
constexpr std::uint64_t time_until_calm = 1U << 20U;

}  // namespace

std::vector<TierSnapshot> Residences::describe_tiers() const {
  std::vector<TierSnapshot> tiers;
  for (const std::shared_ptr<Tier>& tier : tiers_) tiers.push_back(tier->describe());
  return tiers;
}

Residence& Residences::track(Block& block) {
  if (block.has(Binding::tracked)) return of(block);
  records_.reserve(std::size_t{block.id} + 1);
  Residence& residence = of(block);
  residence.history.start(block.generation.load(relaxed) + uses_.load(relaxed));
  residence.pinner.store({}, relaxed);
  residence.outlook.store(Residence::Outlook::usual, relaxed);
  residence.is_kept = false;
  block.state.fetch_or(Binding::tracked, std::memory_order_release);
  return residence;
}

void Residences::forget(Block& block) noexcept {
  const std::uint64_t word = block.state.fetch_and(~(Binding::tracked | Binding::spilled), relaxed);
  if ((word & Binding::spilled) != 0) nonresident_bytes -= block.size;
  drop_copy(of(block));
}

void Residences::drop_copy(Residence& residence) noexcept {
  residence.has_copy.store(false, relaxed);
  residence.copy.reset();
}

bool Residences::drop_copies_of_resident_blocks() const noexcept {
  bool has_dropped = false;
  heap_.records()->for_each([&](const Block& block) {
    if (!block.has(Binding::tracked) || block.has(Binding::spilled) || of(block).copy == nullptr) return;
    drop_copy(of(block));
    has_dropped = true;
  });
  return has_dropped;
}

void Residences::note_pin(const Block& block) noexcept {
  Residence& residence = of(block);
  // No atomic add: a lost tick does no harm, and this is on every pin's path.
  uses_.store(uses_.load(relaxed) + 1, relaxed);
  residence.history.note_use(now());
  residence.outlook.store(Residence::Outlook::usual, relaxed);
  note_pinner(block);
}

void Residences::note_pinner(const Block& block) noexcept {
  const std::thread::id self = std::this_thread::get_id();
  std::atomic<std::thread::id>& pinner = of(block).pinner;
  pinner.store(block.pins() == 1 || pinner.load(relaxed) == self ? self : std::thread::id(), relaxed);
  std::thread::id first = first_pinner_.load(relaxed);
  if (first == self || is_shared()) return;
  if (first != std::thread::id() || !first_pinner_.compare_exchange_strong(first, self, relaxed))
    is_shared_.store(true, relaxed);
}

bool Residences::is_calm() const noexcept { return now() > last_shortage_.load(relaxed) + time_until_calm; }

void Residences::after_fork(bool is_child) noexcept {
  lineage_ += is_child ? 1 : 0;
  for (const std::shared_ptr<Tier>& tier : tiers_) tier->after_fork();
}

}  // namespace berth::detail
