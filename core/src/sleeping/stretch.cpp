#include "core/src/sleeping/stretch.hpp"

#include <algorithm>

#include "core/src/support/side_by_side.hpp"

namespace berth::detail {
namespace {

/// Copying a longer gap would take more time than another call.
constexpr std::size_t longest_gap = 32_KiB;
/// A larger block goes in parts, which threads can share, and which can be in different tiers.
constexpr std::size_t largest_part = 16_MiB;
/// Less than this takes no longer than starting threads.
constexpr std::size_t least_for_threads = 32_MiB;

struct StretchPart {
  DeviceBytes bytes;
  std::unique_ptr<TierCopy>& copy;
};

std::vector<StretchPart> parts_of(Backend& backend, std::span<Stretch* const> stretches) {
  std::vector<StretchPart> parts;
  for (Stretch* const stretch : stretches) {
    stretch->parts.resize((stretch->size - 1) / largest_part + 1);
    for (std::size_t done = 0; done < stretch->size; done += largest_part) {
      parts.push_back({{backend, stretch->start + done, std::min(largest_part, stretch->size - done), {}},
                       stretch->parts[done / largest_part]});
    }
  }
  return parts;
}

/// On the host, the pages' faults and the file's checksums take a good part of the copy's own time.
template <class Copy>
void copy_each(std::span<const StretchPart> parts, bool may_be_side_by_side, Copy copy) {
  std::size_t bytes = 0;
  for (const StretchPart& part : parts) bytes += part.bytes.size;
  if (may_be_side_by_side && bytes >= least_for_threads)
    return run_side_by_side(parts.size(), [&](std::size_t index) { copy(parts[index]); });
  for (const StretchPart& part : parts) copy(part);
}

/// A row stays on one page, which is then there at the wake for as long as any of its blocks is.
bool joins(const Stretch& row, Location start, std::size_t bytes, std::size_t page) noexcept {
  return page != 0 && row.start.segment == start.segment &&
         start.offset - (row.start.offset + row.size) <= longest_gap &&
         row.start.offset / page == (start.offset + bytes - 1) / page;
}

std::vector<const Block*> by_address(std::span<const Claim> claims) {
  std::vector<const Block*> blocks(claims.size());
  std::ranges::transform(claims, blocks.begin(), [](const Claim& claim) { return &claim.block(); });
  std::ranges::sort(blocks, std::less(), &Block::address);
  return blocks;
}

std::byte* first_byte_of(const Stretch& stretch) noexcept {
  return static_cast<std::byte*>(stretch.start.segment) + stretch.start.offset;
}

void store(Backend& backend, std::span<Stretch* const> stretches, const Tiers& tiers) {
  // Several tiers must be filled in their order.
  copy_each(parts_of(backend, stretches), tiers.size() == 1 && tiers[0]->stores_side_by_side(backend),
            [&](const StretchPart& part) { part.copy = store_for_sleep(tiers, part.bytes); });
}

}  // namespace

Stretches save_stretches(Backend& backend, std::span<const Claim> claims, std::size_t page,
                         const Tiers& tiers) {
  Stretches stretches;
  std::vector<Stretch*> in_order;
  std::shared_ptr<Stretch> last;
  for (const Block* const block : by_address(claims)) {
    const std::size_t offset = block->placement.offset;
    const Location start{static_cast<std::byte*>(block->address) - offset, offset};
    if (last == nullptr || !joins(*last, start, block->size, page)) {
      last = std::make_shared<Stretch>(Stretch{start, 0, !tiers.empty()});
      in_order.push_back(last.get());
    }
    last->size = offset + block->size - last->start.offset;
    stretches.emplace(block->id, last);
  }
  store(backend, in_order, tiers);
  return stretches;
}

std::vector<Stretch> save_gaps(Backend& backend, std::span<const Claim> claims, std::span<const Stretch> runs,
                               const Tiers& tiers) {
  const std::vector<const Block*> blocks = by_address(claims);
  std::vector<Stretch> gaps;
  for (const Stretch& run : runs) {
    std::size_t done = run.start.offset;
    const auto add_gap_up_to = [&](std::size_t end) {
      if (end > done) gaps.push_back({{run.start.segment, done}, end - done, true});
    };
    for (auto block = std::ranges::lower_bound(blocks, first_byte_of(run), std::less<>(), &Block::address);
         block != blocks.end() && (*block)->address < first_byte_of(run) + run.size; ++block) {
      add_gap_up_to((*block)->placement.offset);
      done = (*block)->placement.offset + (*block)->placement.size;
    }
    add_gap_up_to(run.start.offset + run.size);
  }
  std::vector<Stretch*> all(gaps.size());
  std::ranges::transform(gaps, all.begin(), [](Stretch& gap) { return &gap; });
  store(backend, all, tiers);
  return gaps;
}

void load_stretches(Backend& backend, std::vector<Stretch*> stretches) {
  // In the order in which they were stored, which a disk prefers.
  std::ranges::sort(stretches, std::less(), [](const Stretch* stretch) { return first_byte_of(*stretch); });
  stretches.erase(std::unique(stretches.begin(), stretches.end()), stretches.end());
  const std::vector<StretchPart> parts = parts_of(backend, stretches);
  copy_each(parts,
            std::ranges::all_of(
                parts, [&](const StretchPart& part) { return part.copy->loads_side_by_side(backend); }),
            [](const StretchPart& part) { part.copy->load(part.bytes); });
}

}  // namespace berth::detail
