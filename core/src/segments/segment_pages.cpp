#include <bit>
#include <exception>
#include <string>

#include "core/src/segments/segment_table.hpp"

// The members of SegmentTable for segments whose pages come and go.

namespace berth::detail {

std::optional<Segment> SegmentTable::reserve(std::size_t bytes, std::size_t page) {
  if (!device_.traits().has(Feature::remap))
    throw Error(ErrorCode::policy_failure, "the policy asked for pages, which this backend cannot remap");
  if (!std::has_single_bit(page) || page < std::max(least_page(), alignment()) || bytes == 0 ||
      bytes % page != 0) {
    throw Error(ErrorCode::policy_failure, "the policy asked for " + std::to_string(bytes) +
                                               " bytes of addresses in pages of " + std::to_string(page));
  }
  stock_id();
  if (pagings_.size() < entries_.size()) pagings_.resize(entries_.size());
  ++backend_calls_;
  std::unique_ptr<PagedRange> range =
      device_.call([&](Backend& backend) { return backend.reserve(bytes, page); });
  backend_refused_ = range == nullptr;
  if (backend_refused_) return std::nullopt;
  PageSet mapped(bytes, page);
  const Segment segment = enter(range->base(), bytes);
  pagings_[segment.id] = {std::move(range), std::move(mapped)};
  return segment;
}

bool SegmentTable::map(const Pages& pages) { return map_pieces(pages, 0); }

bool SegmentTable::map_pieces(const Pages& pages, std::size_t piece) {
  const Paging& paging = require_pages(pages, false);
  backend_refused_ = false;
  if (pages.size > room()) return false;
  ++backend_calls_;
  const Meter meter(*this);
  backend_refused_ = !device_.call([&](Backend& /*backend*/) {
    return piece > paging.mapped.page() ? paging.range->map_pieces(pages.offset, pages.size, piece)
                                        : paging.range->map(pages.offset, pages.size);
  });
  if (backend_refused_) return false;
  note_mapped(pages);
  has_pieces_ = has_pieces_ || std::min(piece, pages.size) > paging.mapped.page();
  return true;
}

std::size_t SegmentTable::device_room() {
  const std::size_t total = device_.traits().total_bytes;
  return std::min(device_.call([](Backend& backend) { return backend.device_room(); }),
                  total == unlimited ? total : total - std::min(total, reserved_bytes_));
}

void SegmentTable::unmap(const Pages& pages) {
  PagedRange& range = *require_pages(pages, true).range;
  note_unmapped(pages);
  ++backend_calls_;
  const Meter meter(*this);
  device_.call([&](Backend& /*backend*/) { range.unmap(pages.offset, pages.size, last_user()); });
}

void SegmentTable::remap(const Pages& to, const Pages& from) {
  const Paging& target = require_pages(to, false);
  const Paging& source = require_pages(from, true);
  if (to.size != from.size || target.mapped.page() != source.mapped.page())
    throw Error(ErrorCode::policy_failure, "the policy asked to remap pages to others of another size");
  note_unmapped(from);
  ++backend_calls_;
  const Meter meter(*this);
  device_.call([&](Backend& /*backend*/) {
    target.range->remap(to.offset, *source.range, from.offset, to.size, last_user());
  });
  note_mapped(to);
  remapped_bytes_ += to.size;
}

std::size_t SegmentTable::page() const noexcept {
  std::size_t largest = 0;
  for (const Paging& paging : pagings_)
    largest = std::max(largest, paging.range != nullptr ? paging.mapped.page() : 0);
  return largest;
}

SegmentTable::Paging& SegmentTable::require_pages(const Pages& pages, bool are_mapped) {
  const Paging* const paging = paging_of(pages.segment);
  const std::size_t size = paging != nullptr ? entries_[pages.segment].segment.size : 0;
  const char* fault = nullptr;
  if (pages.size == 0 || pages.offset >= size || pages.size > size - pages.offset) {
    fault = "are not inside a paged segment";
  } else if ((pages.offset | pages.size) % paging->mapped.page() != 0) {
    fault = "are not whole pages";
  } else if (are_mapped ? !paging->mapped.covers(pages.offset, pages.size)
                        : paging->mapped.meets(pages.offset, pages.size)) {
    fault = are_mapped ? "are not all mapped" : "are mapped already";
  } else {
    return pagings_[pages.segment];
  }
  throw Error(ErrorCode::policy_failure, "the policy named " + std::to_string(pages.size) +
                                             " bytes at offset " + std::to_string(pages.offset) +
                                             " of segment " + std::to_string(pages.segment) + ", which " +
                                             fault);
}

void SegmentTable::release_paged(Segment segment) {
  std::exception_ptr failure;
  for_each_mapped(segment, [&](std::size_t offset, std::size_t bytes) {
    try {
      unmap({segment.id, offset, bytes});
    } catch (...) {
      failure = std::current_exception();
    }
  });
  remove(segment);
  pagings_[segment.id] = {};
  if (failure) std::rethrow_exception(failure);
}

}  // namespace berth::detail
