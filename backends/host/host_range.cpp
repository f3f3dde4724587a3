#include "backends/host/host_range.hpp"

#include <sys/mman.h>

#include <cstdint>
#include <cstring>

#include <berth/error.hpp>

#include "backends/support/address_ranges.hpp"
#include "core/internal/at_exit.hpp"
#include "core/internal/process_limits.hpp"

namespace berth::detail {
namespace {

constexpr std::size_t granule = huge_page;
constexpr int writable = PROT_READ | PROT_WRITE;

std::uintptr_t where_the_kernel_maps() noexcept {
  std::byte* const probe = map_anywhere(system_page(), PROT_NONE);
  if (probe != nullptr) munmap(probe, system_page());
  return reinterpret_cast<std::uintptr_t>(probe);
}

/// The fourteenth sixteenth of the addresses up to there. That is above the heap, and above the addresses
/// that other allocators choose for themselves.
struct FarAddresses {
  static FarAddresses& instance() {
    // Never destroyed: allocators in static storage may end after anything else.
    static auto* const far = new FarAddresses(where_the_kernel_maps());
    return *far;
  }

  explicit FarAddresses(std::uintptr_t usual_address)
      : size(align_down(usual_address / 16, granule)), ranges(13 * size + own_shift(), size / 2) {}

  /// For mappings that the kernel places.
  [[nodiscard]] bool are_out_of_reach() const noexcept { return process_limit(RLIMIT_AS) < size; }

  /// Two copies of Berth in one process are to begin far apart.
  [[nodiscard]] std::size_t own_shift() const noexcept {
    constexpr std::uint64_t golden_ratio = 0x9e37'79b9'7f4a'7c15;
    return align_down(reinterpret_cast<std::uintptr_t>(this) * golden_ratio % (size / 2 + 1), granule);
  }

  std::size_t size;
  AddressRanges ranges;
};

}  // namespace

HostRange::HostRange(Group& group, std::size_t bytes, std::size_t page, int advice)
    : group_(group),
      bytes_(align_up(bytes, granule)),
      mapped_(bytes_, page),
      open_(bytes_, granule),
      advice_(advice),
      far_addresses_(FarAddresses::instance().ranges.take(bytes_, std::max(page, granule))),
      base_(static_cast<std::byte*>(far_addresses_)) {
  const std::lock_guard guard(group_.mutex);
  group_.ranges.push_back(*this);
  is_loose_ = base_ != nullptr && FarAddresses::instance().are_out_of_reach();
  if (!is_loose_ && (base_ == nullptr || !map_if_free({base_, bytes_}, PROT_NONE)))
    base_ = map_aligned(bytes_, std::max(page, granule), PROT_NONE);
}

HostRange::~HostRange() {
  const std::lock_guard guard(group_.mutex);
  group_.ranges.erase(group_.ranges.iterator_to(*this));
  if (is_loose_) {
    open_.for_each_run(true, 0, bytes_,
                       [&](std::size_t offset, std::size_t bytes) { munmap(base_ + offset, bytes); });
  } else if (base_ != nullptr) {
    munmap(base_, bytes_);
  }
  if (far_addresses_ != nullptr) FarAddresses::instance().ranges.give_back(far_addresses_, bytes_);
}

void HostRange::follow_address_limit() noexcept {
  if (is_loose_ || base_ == nullptr || base_ != far_addresses_ ||
      !FarAddresses::instance().are_out_of_reach())
    return;
  is_loose_ = true;
  open_.for_each_run(false, 0, bytes_,
                     [&](std::size_t offset, std::size_t bytes) { munmap(base_ + offset, bytes); });
}

bool HostRange::map(std::size_t offset, std::size_t bytes) {
  const std::lock_guard guard(group_.mutex);
  return open(offset, bytes);
}

void HostRange::unmap(std::size_t offset, std::size_t bytes, Stream /*stream*/) {
  const std::lock_guard guard(group_.mutex);
  drop(offset, bytes);
  // A touch of a sleeping pool must not read zeros, however many mappings the process has. This adds none.
  if (mapped_.is_empty())
    open_.for_each_run(true, 0, bytes_, [&](std::size_t start, std::size_t run) { close(start, run); });
}

void HostRange::remap(std::size_t offset, PagedRange& from, std::size_t from_offset, std::size_t bytes,
                      Stream /*stream*/) {
  auto& source = static_cast<HostRange&>(from);
  const std::lock_guard guard(group_.mutex);
  const bool is_open = open(offset, bytes);
  // Pages bring their old advice along. Any that stay behind are faulted in anew.
  const std::size_t moved = is_open ? move_pages(base_ + offset, {source.base_ + from_offset, bytes}) : 0;
  if (moved != 0) madvise(base_ + offset, moved, advice_);
  source.drop(from_offset, bytes);
  // A limit may have room for only one end at a time.
  if (!is_open && !open(offset, bytes))
    throw OutOfMemory("out of memory: the process is at a limit on its addresses or its data", {bytes});
}

bool HostRange::move(std::size_t offset, PagedRange& from, std::size_t from_offset, std::size_t bytes) {
  auto& source = static_cast<HostRange&>(from);
  const std::lock_guard guard(group_.mutex);
  if (!open(offset, bytes)) return false;
  AtExit undo([&] {
    mapped_.assign(offset, bytes, false);
    close_unused(offset, bytes);
  });
  const std::size_t moved = move_pages(base_ + offset, {source.base_ + from_offset, bytes});
  if (moved == 0) return false;
  undo.cancel();
  // There is no way back once the system has stopped halfway.
  std::memcpy(base_ + offset + moved, source.base_ + from_offset + moved, bytes - moved);
  madvise(source.base_ + from_offset + moved, bytes - moved, MADV_DONTNEED);
  source.mapped_.assign(from_offset, bytes, false);
  source.close_unused(from_offset, bytes);
  return true;
}

bool HostRange::open(std::size_t offset, std::size_t bytes) noexcept {
  // From the start of a closed run, it splits nothing.
  const bool starts_earlier = !open_.meets(offset, 1) && !may_add_mappings();
  const std::size_t begin = starts_earlier ? open_.start_of_run(offset) : align_down(offset, granule);
  bool is_open = true;
  open_.for_each_run(false, begin, align_up(offset + bytes, granule),
                     [&](std::size_t start, std::size_t length) {
                       is_open = is_open && (is_loose_ ? map_if_free({base_ + start, length}, writable)
                                                       : mprotect(base_ + start, length, writable) == 0);
                       if (!is_open) return;
                       madvise(base_ + start, length, advice_);
                       open_.assign(start, length, true);
                     });
  is_open ? mapped_.assign(offset, bytes, true) : close_unused(offset, bytes);
  return is_open;
}

void HostRange::drop(std::size_t offset, std::size_t bytes) {
  mapped_.assign(offset, bytes, false);
  close_unused(offset, bytes);
  open_.for_each_run(true, offset, offset + bytes, [&](std::size_t start, std::size_t length) {
    if (madvise(base_ + start, length, MADV_DONTNEED) == 0) return;
    // Pages that the program has locked cannot be dropped, only replaced.
    if (!map_over({base_ + start, length}, writable)) throw_system_failure("mmap");
    madvise(base_ + start, length, advice_);
  });
}

void HostRange::close_unused(std::size_t offset, std::size_t bytes) noexcept {
  const std::size_t end = align_up(offset + bytes, granule);
  mapped_.for_each_run(false, align_down(offset, granule), end, [&](std::size_t unused, std::size_t length) {
    const std::size_t last = align_down(unused + length, granule);
    open_.for_each_run(true, align_up(unused, granule), last, [&](std::size_t start, std::size_t run) {
      if (may_add_mappings()) close(start, run);
    });
  });
}

void HostRange::close(std::size_t offset, std::size_t bytes) noexcept {
  if (is_loose_ ? munmap(base_ + offset, bytes) == 0 : map_over({base_ + offset, bytes}, PROT_NONE))
    open_.assign(offset, bytes, false);
}

}  // namespace berth::detail
