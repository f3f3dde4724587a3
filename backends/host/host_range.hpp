#pragma once

#include <boost/intrusive/list.hpp>

#include <cstddef>
#include <mutex>

#include <berth/backend.hpp>

#include "backends/host/mappings.hpp"
#include "core/internal/page_set.hpp"

namespace berth::detail {

/// The process's own addresses, between which `mremap` moves pages.
///
/// Only the *open* granules, which are those with a mapped page, are writable and count as the process's
/// data. The range holds the addresses of the others too, unless the process has a limit on addresses. It is
/// then *loose*, and leaves them unmapped. No one else takes them, because the range lies terabytes from
/// where the kernel maps, and the limit keeps the process from getting that far.
class HostRange final : public PagedRange, public boost::intrusive::list_base_hook<> {
 public:
  /// A backend's ranges.
  struct Group {
    std::mutex mutex;
    boost::intrusive::list<HostRange> ranges;
  };

  /// `advice` is what `madvise` is told of new pages. `base` is null if there are no addresses to be had.
  HostRange(Group& group, std::size_t bytes, std::size_t page, int advice);
  ~HostRange() override;

  [[nodiscard]] void* base() const noexcept override { return base_; }
  [[nodiscard]] bool map(std::size_t offset, std::size_t bytes) override;
  void unmap(std::size_t offset, std::size_t bytes, Stream stream) override;
  void remap(std::size_t offset, PagedRange& from, std::size_t from_offset, std::size_t bytes,
             Stream stream) override;
  [[nodiscard]] bool move(std::size_t offset, PagedRange& from, std::size_t from_offset,
                          std::size_t bytes) override;

  /// The caller has the group's mutex.
  void follow_address_limit() noexcept;

 private:
  [[nodiscard]] bool open(std::size_t offset, std::size_t bytes) noexcept;
  void drop(std::size_t offset, std::size_t bytes);
  /// Closes the granules around these bytes that have no mapped page.
  void close_unused(std::size_t offset, std::size_t bytes) noexcept;
  void close(std::size_t offset, std::size_t bytes) noexcept;

  Group& group_;
  std::size_t bytes_;  ///< Whole granules.
  PageSet mapped_;
  PageSet open_;
  int advice_;
  void* far_addresses_ = nullptr;  ///< Null unless they are this range's, or were meant to be.
  std::byte* base_ = nullptr;
  bool is_loose_ = false;
};

}  // namespace berth::detail
