#include "backends/tiers/extents.hpp"

#include <iterator>

#include <berth/size.hpp>

namespace berth::detail {
namespace {

/// A run that holds all is worth a short search, since each run costs a call.
constexpr int most_runs_looked_at = 32;

}  // namespace

void Extents::add(std::uint64_t start, std::size_t bytes) {
  Runs run{{start, bytes}};
  give_back(run);
}

bool Extents::remove(std::uint64_t start, std::size_t bytes) noexcept {
  const std::lock_guard guard(lock_);
  const auto run = free_.find(start);
  if (run == free_.end() || run->second != bytes) return false;
  free_.erase(run);
  free_bytes_ -= bytes;
  return true;
}

std::size_t Extents::free_bytes() const noexcept {
  const std::lock_guard guard(lock_);
  return free_bytes_;
}

Extents::Lease Extents::take(std::size_t bytes) {
  Lease lease(*this);
  const std::lock_guard guard(lock_);
  auto run = free_.begin();
  for (int looks = 0; run != free_.end() && run->second < bytes; ++run) {
    if (++looks == most_runs_looked_at) break;
  }
  if (run == free_.end() || run->second < bytes) run = free_.begin();
  while (bytes != 0) {
    if (run->second > bytes) {
      free_.emplace(run->first + bytes, run->second - bytes);
      run->second = bytes;
    }
    bytes -= run->second;
    free_bytes_ -= run->second;
    lease.runs_.insert(free_.extract(run++));
  }
  return lease;
}

Extents::Lease Extents::take_run(std::size_t bytes, std::size_t alignment) {
  Lease lease(*this);
  const std::lock_guard guard(lock_);
  auto run = std::ranges::find_if(free_, [&](const auto& free) {
    return align_up(free.first, alignment) + bytes <= free.first + free.second;
  });
  if (run == free_.end()) return lease;
  // Cuts the run in two, and returns the second.
  const auto cut = [&](std::uint64_t at) {
    const auto second = free_.emplace(at, run->first + run->second - at).first;
    run->second -= second->second;
    return second;
  };
  if (run->first % alignment != 0) run = cut(align_up(run->first, alignment));
  if (run->second > bytes) cut(run->first + bytes);
  free_bytes_ -= bytes;
  lease.runs_.insert(free_.extract(run));
  return lease;
}

void Extents::give_back(Runs& runs) noexcept {
  if (runs.empty()) return;
  const std::lock_guard guard(lock_);
  const auto join_next = [&](Runs::iterator run) {
    const auto next = std::next(run);
    if (next == free_.end() || run->first + run->second != next->first) return;
    run->second += next->second;
    free_.erase(next);
  };
  while (!runs.empty()) {
    const auto run = free_.insert(runs.extract(runs.begin())).position;
    free_bytes_ += run->second;
    join_next(run);
    if (run != free_.begin()) join_next(std::prev(run));
  }
}

}  // namespace berth::detail
