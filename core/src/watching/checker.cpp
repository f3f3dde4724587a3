#include "core/src/watching/checker.hpp"

#include <algorithm>
#include <vector>

#include "core/internal/text.hpp"
#include "core/src/watching/asan_marks.hpp"

namespace berth::detail {
namespace {

constexpr std::byte fresh_byte{0xcd};
constexpr std::byte guard_byte{0xfd};
constexpr std::byte freed_byte{0xdd};

constexpr std::size_t longest_guard = 4_KiB;
/// All of a freed block is poisoned, but reading gigabytes back would make the mode unusable.
constexpr std::size_t most_checked_poison = 1_MiB;

Placement part_of(const Placement& range, std::size_t skipped, std::size_t most = unlimited) {
  return {std::min(range.size - skipped, most), range.offset + skipped, range.segment};
}

Placement guard_of(const Placement& placement, std::size_t bytes) {
  return part_of(placement, bytes, longest_guard);
}

/// The ranges that the moves have left with no block in them.
std::vector<Placement> vacated_by(std::span<const Move> moves, std::size_t copied) {
  std::vector<Placement> vacated;
  vacated.reserve(moves.size());
  for (std::size_t i = 0; i < moves.size(); ++i) vacated.push_back(i < copied ? moves[i].from : moves[i].to);
  for (std::size_t i = 0; i < moves.size(); ++i) {
    const Placement& kept = i < copied ? moves[i].to : moves[i].from;
    const std::size_t end = kept.offset + kept.size;
    for (const Placement& range : std::exchange(vacated, {})) {
      const bool is_elsewhere = range.segment != kept.segment;
      if (is_elsewhere || range.offset < kept.offset)
        vacated.push_back(part_of(range, 0, is_elsewhere ? unlimited : kept.offset - range.offset));
      if (!is_elsewhere && range.offset + range.size > end)
        vacated.push_back(part_of(range, end - std::min(end, range.offset)));
    }
  }
  return vacated;
}

}  // namespace

void Checker::start(std::optional<bool> option) {
  const BackendTraits& backend = device_.traits();
  const bool patterns = option.value_or(false);
  if (patterns && !backend.has(Feature::copy))
    throw Error(ErrorCode::unsupported, "check=on needs a backend that can read and fill its memory");
  // On a stream, a driver may still be copying from a block that is free already.
  const bool can_mark =
      backend.holds_bytes && backend.host_accessible && backend.addressable && !backend.asynchronous;
  has_patterns_ = patterns;
  has_marks_ = option.value_or(true) && can_mark && asan::is_running();
  if (is_on()) segments_.set_listener(SegmentTable::Listener::checker, this);
}

void Checker::forbid_nothing_more() noexcept {
  may_forbid_ = false;
  segments_.for_each_mapped([&](const Pages& pages) { allow({pages.size, pages.offset, pages.segment}); });
}

void Checker::admit(const Block& block, std::size_t bytes, Stream stream) {
  allow(block.placement);
  if (has_patterns_) {
    reclaim(block.placement);
    fill(part_of(block.placement, 0, bytes), fresh_byte, stream);
    fill(guard_of(block.placement, bytes), guard_byte, stream);
    finish(stream);
  }
  mark_tail(block.placement, bytes);
}

void Checker::resize(const Block& block, const Placement& placement, std::size_t bytes) {
  allow(part_of(block.placement, block.size));
  allow(placement);
  if (has_patterns_) {
    check_guard(block);
    fill(guard_of(placement, bytes), guard_byte, {});
    finish({});
  }
  mark_tail(placement.size > block.placement.size ? placement : block.placement, bytes);
}

void Checker::retire(const Block& block) noexcept {
  if (has_patterns_) {
    allow(block.placement);
    try {
      check_guard(block);
      poison(part_of(block.placement, 0, block.size + longest_guard), {});
    } catch (...) {
      reporter_.defer_current_exception();
    }
  }
  forbid(block.placement);
}

void Checker::before_moves(std::span<const Move> moves) {
  if (!is_on()) return;
  for (const Move& move : moves) {
    allow(move.from);
    allow(move.to);
    reclaim(move.to);
  }
}

void Checker::after_moves(std::span<const Move> moves, std::size_t copied, Stream stream) noexcept {
  if (!is_on()) return;
  try {
    for (const Placement& range : vacated_by(moves, copied)) {
      allow(range);
      if (has_patterns_ && device_.is_usable()) poison(range, stream);
      forbid(range);
    }
  } catch (...) {
    reporter_.defer_current_exception();
  }
}

void Checker::mark_tail(const Placement& placement, std::size_t bytes) const noexcept {
  forbid(part_of(placement, bytes));
}

void Checker::check_free_memory() noexcept {
  try {
    for (const auto& [start, size] : poisoned_) check_poison({size, start.second, start.first});
  } catch (...) {
    if (device_.is_usable()) reporter_.defer_current_exception();
  }
}

void Checker::on_acquire(const Segment& segment) noexcept {
  if (has_marks_) asan::add_root(segments_.locate({.segment = segment.id}).segment, segment.size);
}

void Checker::on_map(const Pages& part) noexcept { forbid({part.size, part.offset, part.segment}); }

void Checker::on_unmap(const Pages& part) noexcept {
  // Poison that goes on beyond the part is forgotten too: to split its entry would need the heap.
  const auto first = poisoned_.lower_bound({part.segment, part.offset});
  if (first != poisoned_.begin()) {
    auto& [start, size] = *std::prev(first);
    if (start.first == part.segment) size = std::min(size, part.offset - start.second);
  }
  poisoned_.erase(first, poisoned_.lower_bound({part.segment, part.offset + part.size}));
  allow({part.size, part.offset, part.segment});
}

void Checker::on_release(const Segment& segment) noexcept {
  if (has_marks_) asan::remove_root(segments_.locate({.segment = segment.id}).segment, segment.size);
}

void Checker::allow(const Placement& range) const noexcept {
  if (has_marks_) asan::allow(segments_.address_of(range), range.size);
}

void Checker::forbid(const Placement& range) const noexcept {
  if (has_marks_ && may_forbid_) asan::forbid(segments_.address_of(range), range.size);
}

void Checker::fill(const Placement& range, std::byte value, Stream stream) {
  if (range.size == 0) return;
  device_.call_as_slow_work(
      [&](Backend& backend) { backend.fill(segments_.locate(range), value, range.size, stream); });
}

void Checker::finish(Stream stream) {
  if (has_patterns_) device_.call_as_slow_work([&](Backend& backend) { backend.synchronize(stream); });
}

std::optional<std::size_t> Checker::find_damage(const Placement& range, std::byte value) {
  if (range.size == 0 || !device_.traits().holds_bytes) return std::nullopt;
  std::vector<std::byte> found(range.size);
  device_.call_as_slow_work(
      [&](Backend& backend) { backend.read(found.data(), segments_.locate(range), range.size, {}); });
  const auto damage = std::find_if(found.begin(), found.end(), [&](std::byte byte) { return byte != value; });
  if (damage == found.end()) return std::nullopt;
  return static_cast<std::size_t>(damage - found.begin());
}

void Checker::check_guard(const Block& block) {
  if (segments_.last_user() == whole_device()) segments_.wait_for_device();
  if (device_.traits().asynchronous) uses_.wait_on_host(block);
  const std::optional<std::size_t> damage = find_damage(guard_of(block.placement, block.size), guard_byte);
  if (!damage) return;
  report(ErrorCode::overrun, "the block of " + std::to_string(block.size) + " bytes at " +
                                 format_pointer(block.address) + " was written past its end, at byte " +
                                 std::to_string(block.size + *damage));
}

void Checker::poison(const Placement& range, Stream stream) {
  fill(range, freed_byte, stream);
  finish(stream);
  poisoned_[{range.segment, range.offset}] = std::min(range.size, most_checked_poison);
}

void Checker::reclaim(const Placement& range) {
  const std::size_t end = range.offset + range.size;
  auto next = poisoned_.lower_bound({range.segment, range.offset});
  if (next != poisoned_.begin()) --next;
  while (next != poisoned_.end() && next->first < std::pair(range.segment, end)) {
    const Placement poison{next->second, next->first.second, next->first.first};
    if (poison.segment != range.segment || poison.offset + poison.size <= range.offset) {
      ++next;
      continue;
    }
    next = poisoned_.erase(next);
    // What lies outside `range` stays poisoned, and is checked when its own turn comes.
    const std::size_t skipped = range.offset - std::min(range.offset, poison.offset);
    const Placement inside = part_of(poison, skipped, end - (poison.offset + skipped));
    if (skipped != 0) poisoned_[{poison.segment, poison.offset}] = skipped;
    if (skipped + inside.size < poison.size)
      poisoned_[{poison.segment, end}] = poison.size - skipped - inside.size;
    check_poison(inside);
    allow(inside);
  }
}

void Checker::check_poison(const Placement& range) {
  allow(range);
  const std::optional<std::size_t> damage = find_damage(range, freed_byte);
  if (damage) {
    const Location at = segments_.locate(range) + *damage;
    const std::string where =
        device_.traits().addressable
            ? format_pointer(static_cast<std::byte*>(at.segment) + at.offset)
            : "offset " + std::to_string(at.offset) + " of segment " + std::to_string(range.segment);
    report(ErrorCode::write_after_free, where + " was written after its block was freed or had moved away");
    fill(range, freed_byte, {});  // So that it is reported once.
    finish({});
  }
  forbid(range);
}

void Checker::report(ErrorCode code, const std::string& message) noexcept {
  try {
    reporter_.throw_misuse(code, message);
  } catch (...) {
    reporter_.defer_current_exception();
  }
}

}  // namespace berth::detail
