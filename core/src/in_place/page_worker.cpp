#include "core/src/in_place/page_worker.hpp"

namespace berth::detail {
namespace {

/// It looks this share of the capacity ahead.
constexpr std::size_t share_ahead = 16;
constexpr std::size_t most_ahead = 1_GiB;
/// A program that reads all its tensors past the operators, as `torch.save` does, gets this far between two
/// sweeps.
constexpr std::chrono::milliseconds time_between_sweeps{20};

}  // namespace

std::size_t PageWorker::bytes_ahead() const noexcept {
  return std::min(blocks_.limit() / share_ahead, most_ahead);
}

void PageWorker::wake(bool may_copy) noexcept {
  may_copy_ = may_copy;
  const bool should_sweep = !is_sweeping_ && blocks_.ledger().nonresident_bytes != 0;
  if (is_awake_ || !(should_sweep || is_due(fetched_bytes_) || (may_copy && is_due(spilled_bytes_)))) return;
  is_awake_ = true;
  bool is_set = false;
  {
    const SlowWork slow(lock_);
    is_set = alarm_.set({});
  }
  is_awake_ = is_set;
}

template <class Work>
void PageWorker::for_each(const std::vector<Slices::Candidate>& candidates, Work work) {
  std::vector<const std::byte*> starts;
  for (const Slices::Candidate& candidate : candidates) {
    for (const auto& [start, slice] : candidate.slices) starts.push_back(start);
  }
  const Unlocked unlocked(lock_);
  for (const std::byte* const start : starts) {
    const std::lock_guard turn(turn_);
    const Lock lock(lock_);
    const Slices::Range found = slices_.within(start, 1);
    if (!found.empty()) work(found.front());
  }
}

template <class Work>
auto PageWorker::with_copy_of(Slice& slice, Work work) {
  std::unique_ptr<PageKeeper::Copy> copy = std::move(slice.copy);
  busy_ = &slice;
  const AtExit put_back([&] {
    slice.copy = std::move(copy);
    busy_ = nullptr;
  });
  const Unlocked unlocked(lock_);
  return work(copy);
}

void PageWorker::run() noexcept {
  const bool should_sweep = keeper_.suspects_reads();
  std::unique_lock turn(turn_, std::defer_lock);
  if (should_sweep) turn.lock();
  const Lock lock(lock_);
  if (should_sweep) {
    spiller_.sweep(true);
    turn.unlock();
  }
  try {
    if (is_due(fetched_bytes_)) {
      fetched_bytes_ = 0;
      for_each(slices_.next_needed(bytes_ahead()), [&](Slice& slice) { read_ahead(slice); });
    }
    if (may_copy_ && is_due(spilled_bytes_)) {
      spilled_bytes_ = 0;
      for_each(slices_.victims(bytes_ahead()), [&](Slice& slice) { write_ahead(slice); });
    }
  } catch (const std::exception&) {
    // Each slice is where it was.
  }
  is_awake_ = false;
  is_sweeping_ = blocks_.ledger().nonresident_bytes != 0;
  if (!is_sweeping_) return;
  const SlowWork slow(lock_);
  static_cast<void>(alarm_.set(time_between_sweeps));
}

void PageWorker::write_ahead(Slice& slice) {
  if (slice.copy != nullptr) return;
  if (with_copy_of(slice, [&](auto& copy) { return keeper_.write_ahead(slice.span, copy); }))
    blocks_.ledger().spilled_bytes += slice.live_bytes;
}

void PageWorker::read_ahead(Slice& slice) {
  if (!slice.is_away() || slice.state == Slice::State::staged) return;
  const AtExit drop([&] { spiller_.drop_spares(); });
  if (may_copy_ && !spiller_.open_page_of(slice)) {
    // It takes the place only of what is needed much later.
    const std::vector<Slices::Candidate> victim = slices_.victims(1);
    if (!victim.empty() &&
        victim.front().time_to_next_use / 2 > slice.history.time_to_next_use(slices_.operations().now()))
      spiller_.send_away(victim);
  }
  if (may_copy_ && spiller_.open_page_of(slice)) {
    with_copy_of(slice, [](auto& copy) { copy->stage(); });
    slice.state = Slice::State::staged;
    blocks_.ledger().restored_bytes += slice.live_bytes;
  } else if (std::exchange(slice.state, Slice::State::announced) != Slice::State::announced) {
    with_copy_of(slice, [](auto& copy) { copy->announce(); });
  }
}

}  // namespace berth::detail
