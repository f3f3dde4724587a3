#include "policies/paged/page_supply.hpp"

#include <algorithm>

namespace berth::detail {
namespace {

// A hole inside a piece cannot be given back, so pieces shrink with the room that is left. With these shares
// a card of 80 GiB takes fewer calls than under PyTorch's expandable segments, and the holes of a training
// run that fills its card cost about 1%.
constexpr std::size_t largest_piece = 32_MiB;
constexpr std::size_t pieces_in_the_room = 1024;
/// Blocks of a few pages share a piece, or each would cost three calls.
constexpr std::size_t largest_shared_piece = 16_MiB;
constexpr std::size_t shared_pieces_in_the_room = 4096;
/// What is mapped beyond a block stays a small part of what is held.
constexpr std::size_t shared_pieces_in_what_is_held = 64;
constexpr std::size_t most_vain_holes = 512;

}  // namespace

bool PageSupply::extend(Space& space, std::size_t least_bytes, std::size_t preferred_bytes) {
  least_bytes = align_up(least_bytes, page_);
  // A process may have a limit on its addresses.
  for (std::size_t bytes = std::max(least_bytes, preferred_bytes);;
       bytes = std::max(least_bytes, align_down(bytes / 4, page_))) {
    if (const std::optional<Segment> segment = source_.reserve(bytes, page_)) {
      try {
        if (segment->id >= segments_.size()) segments_.resize(segment->id + 1);
        segments_[segment->id] = {PageSet(bytes, page_), PageSet(bytes, page_)};
      } catch (const std::bad_alloc&) {
        source_.release(segment->id);
        throw;
      }
      space.add_segment(*segment, source_);
      return true;
    }
    if (bytes == least_bytes) return false;
  }
}

std::size_t PageSupply::largest_free(const BlockView& blocks) const {
  const auto longest_mapped = [this](const Pages& stretch) {
    std::size_t longest = 0;
    for_each_mapped(stretch,
                    [&](std::size_t /*offset*/, std::size_t bytes) { longest = std::max(longest, bytes); });
    return longest;
  };
  std::size_t largest = 0;
  for (const Space& space : spaces_)
    largest = std::max(largest, space.largest_free(blocks, longest_mapped, most_mapped_if_set_aside_));
  most_mapped_if_set_aside_ = std::min(most_mapped_if_set_aside_, largest);
  return largest;
}

std::size_t PageSupply::missing(SegmentId segment, std::size_t offset, std::size_t bytes) const {
  std::size_t total = 0;
  segments_[segment].mapped.for_each_run(false, align_down(offset, page_), align_up(offset + bytes, page_),
                                         [&](std::size_t /*offset*/, std::size_t run) { total += run; });
  return total;
}

Pages PageSupply::untouched_part(const Range& hole) const noexcept {
  std::size_t begin = align_up(hole.offset, page_);
  std::size_t end = std::max(begin, align_down(hole.end(), page_));
  if (has_had_pieces_ && begin < end) {
    const PageSet& joined = segments_[hole.segment].joined;
    begin = joined.first(false, begin, end);
    while (end > begin && joined.meets(end, 1)) end -= page_;
  }
  return {hole.segment, begin, end - begin};
}

std::size_t PageSupply::cost_of(const Space::Spot& spot, std::size_t bytes) const {
  if (keeps_idle_pages_) return missing(spot.hole->segment, spot.offset, bytes);
  const Pages untouched = untouched_part(*spot.hole);
  const std::size_t begin = std::max(align_down(spot.offset, page_), untouched.offset);
  const std::size_t end = std::min(align_up(spot.offset + bytes, page_), untouched.offset + untouched.size);
  const SegmentId segment = spot.hole->segment;
  if (begin >= end) return missing(segment, spot.offset, bytes);
  // A page that it shares with a neighbour has no memory if that has been spilled in place.
  return end - begin + missing(segment, spot.offset, bytes) - missing(segment, begin, end - begin);
}

bool PageSupply::would_use_idle_piece(const Space::Spot& spot, std::size_t bytes) const noexcept {
  const Pages untouched = untouched_part(*spot.hole);
  const std::size_t begin = std::max(align_down(spot.offset, page_), untouched.offset);
  // One page further, since a piece shows from its second page on.
  const std::size_t end =
      std::min(align_up(spot.offset + bytes, page_) + page_, untouched.offset + untouched.size);
  return begin < end && segments_[untouched.segment].joined.meets(begin, end - begin);
}

template <class Visitor>
void PageSupply::for_each_idle(Visitor visit, std::size_t most_vain) {
  using Verdict = HoleIndex::Verdict;
  const auto look_into = [&](const Range& hole) {
    const Pages part = untouched_part(hole);
    bool has_any = false;
    bool goes_on = true;
    for_each_mapped(part, [&](std::size_t offset, std::size_t bytes) {
      has_any = true;
      goes_on = goes_on && visit(Pages{hole.segment, offset, bytes});
    });
    if (!goes_on || (!has_any && most_vain-- == 0)) return Verdict::stop;
    if (has_any) return Verdict::go_on;
    const std::size_t edge = part.size == 0
                                 ? hole.size
                                 : std::max(part.offset - hole.offset, hole.end() - part.offset - part.size);
    most_mapped_if_set_aside_ = std::max(most_mapped_if_set_aside_, edge);
    return Verdict::set_aside;
  };
  for (Space& space : spaces_) {
    if (keeps_idle_pages_ || !space.holes().search(page_, look_into)) return;
  }
}

std::size_t PageSupply::room() const noexcept {
  return align_down(std::min<std::size_t>(source_.room(), PTRDIFF_MAX), page_);
}

std::size_t PageSupply::likely_room() {
  return core_source_ != nullptr ? std::min(room(), align_down(core_source_->device_room(), page_)) : room();
}

std::size_t PageSupply::idle_bytes(std::size_t enough) {
  std::size_t bytes = 0;
  for_each_idle([&](const Pages& idle) { return (bytes += idle.size) < enough; });
  return bytes;
}

bool PageSupply::back(const Range& block, Way way, std::size_t likely_room) {
  const std::size_t reach = mapped_bytes_ + likely_room;
  const auto back_run = [&](Pages wanted) {
    if (way == Way::new_at_once) {
      take_new(wanted, wanted.size, wanted.size);
      return wanted.size == 0;
    }
    const std::size_t left = reach - std::min(reach, mapped_bytes_);
    if (way == Way::new_in_pieces) take_pieces(wanted, block, left);
    if (way == Way::new_first) take_new(wanted, std::min(wanted.size, left), page_);
    // New pages are quicker than a long search, but that is better than failing.
    take_idle(wanted, way == Way::idle_first && wanted.size <= left ? most_vain_holes : unlimited);
    take_new(wanted, wanted.size, page_);
    take_idle(wanted, unlimited);
    return wanted.size == 0;
  };
  bool is_backed = true;
  segments_[block.segment].mapped.for_each_run(
      false, align_down(block.offset, page_), align_up(block.end(), page_),
      [&](std::size_t offset, std::size_t bytes) {
        is_backed = is_backed && back_run({block.segment, offset, bytes});
      });
  return is_backed;
}

void PageSupply::take_new(Pages& wanted, std::size_t bytes, std::size_t piece) {
  bytes = std::min(bytes, room());
  if (bytes == 0) return;
  const Pages pages{wanted.segment, wanted.offset, bytes};
  const bool joins = piece > page_ && has_costly_pages();
  if (!(joins ? core_source_->map_pieces(pages, piece) : source_.map(pages))) return;
  has_had_pieces_ = has_had_pieces_ || joins;
  for (std::size_t at = 0; joins && at + page_ < bytes; at += piece)
    segments_[pages.segment].joined.assign(pages.offset + at + page_, std::min(piece, bytes - at) - page_,
                                           true);
  note_mapped(wanted, bytes);
}

void PageSupply::take_pieces(Pages& wanted, const Range& block, std::size_t likely_room) {
  const std::size_t shared = std::min({largest_shared_piece, likely_room / shared_pieces_in_the_room,
                                       source_.reserved_bytes() / shared_pieces_in_what_is_held});
  std::size_t bytes = wanted.size;
  const std::size_t beyond = wanted.offset + bytes;
  if (Range& after = block.after(); after.kind == Range::Kind::hole && beyond >= block.end()) {
    const std::size_t limit = align_down(std::min(wanted.offset + shared, after.end()), page_);
    if (limit > beyond) bytes = segments_[block.segment].mapped.first(true, beyond, limit) - wanted.offset;
    for (Space& space : spaces_) {
      if (space.has_segment(block.segment)) space.holes().bring_back(after);
    }
  }
  take_new(wanted, bytes, align_down(std::min(largest_piece, likely_room / pieces_in_the_room), page_));
}

void PageSupply::take_idle(Pages& wanted, std::size_t most_vain) {
  if (wanted.size == 0) return;
  release_idle_pieces();
  for_each_idle(
      [&](Pages idle) {
        idle.size = std::min(idle.size, wanted.size);
        segments_[idle.segment].mapped.assign(idle.offset, idle.size, false);
        mapped_bytes_ -= idle.size;
        source_.remap({wanted.segment, wanted.offset, idle.size}, idle);
        note_mapped(wanted, idle.size);
        return wanted.size != 0;
      },
      most_vain);
}

void PageSupply::note_mapped(Pages& wanted, std::size_t bytes) noexcept {
  segments_[wanted.segment].mapped.assign(wanted.offset, bytes, true);
  mapped_bytes_ += bytes;
  wanted.offset += bytes;
  segments_[wanted.segment].end = std::max(segments_[wanted.segment].end, wanted.offset);
  wanted.size -= std::min(bytes, wanted.size);
}

void PageSupply::release_idle(std::size_t bytes) {
  for_each_idle([&](Pages idle) {
    const std::size_t end = idle.offset + idle.size;
    const std::size_t enough = idle.offset + std::max(page_, align_up(std::min(bytes, idle.size), page_));
    if (enough < end) idle.size = segments_[idle.segment].joined.first(false, enough, end) - idle.offset;
    unmap(idle);
    bytes -= std::min(bytes, idle.size);
    return bytes != 0;
  });
}

void PageSupply::release_idle_pieces() {
  if (!has_had_pieces_) return;
  for_each_idle([&](const Pages& idle) {
    // Pieces that stand side by side go in one call, and so after one wait.
    Pages run{idle.segment, idle.offset, 0};
    segments_[idle.segment].joined.for_each_run(
        true, idle.offset, idle.offset + idle.size, [&](std::size_t second_page, std::size_t bytes) {
          if (const std::size_t first_page = second_page - page_; first_page != run.offset + run.size)
            unmap(std::exchange(run, {idle.segment, first_page, 0}));
          run.size += page_ + bytes;
        });
    unmap(run);
    return true;
  });
}

void PageSupply::unmap(const Pages& pages) {
  if (pages.size == 0) return;
  forget(pages);
  source_.unmap(pages);
}

void PageSupply::forget(const Pages& pages) noexcept {
  segments_[pages.segment].mapped.assign(pages.offset, pages.size, false);
  segments_[pages.segment].joined.assign(pages.offset, pages.size, false);
  mapped_bytes_ -= pages.size;
}

}  // namespace berth::detail
