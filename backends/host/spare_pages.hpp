#pragma once

#include <cstddef>
#include <mutex>
#include <vector>

#include "backends/host/mappings.hpp"

namespace berth::detail {

/// Huge pages on their way from one address to another. Thread-safe.
class SparePages {
 public:
  SparePages() = default;
  SparePages(const SparePages&) = delete;
  SparePages& operator=(const SparePages&) = delete;
  ~SparePages() { drop(); }

  /// Takes the memory from under an anonymous span, which stays mapped, and returns where that is now. It is
  /// empty if the span is not whole huge pages, or the system refuses.
  [[nodiscard]] static HostBytes detach(HostBytes span) noexcept;
  /// Takes over what `detach` has returned.
  void add(HostBytes pages) noexcept;
  /// The same for pages that have been protected against writes. Small ones would each take a fault to undo
  /// that, so it drops them, and a huge page takes their place in time.
  void add_if_huge(HostBytes pages) noexcept;
  /// Adds new ones until it has `bytes`, rounded down.
  void stock(std::size_t bytes) noexcept;
  /// Moves what it has to the start of an anonymous span that no one is using.
  void give_to(HostBytes span) noexcept;
  /// A new mapping that has all its memory, and that from here as far as there is any. Null if it is refused.
  [[nodiscard]] std::byte* make(std::size_t bytes) noexcept;
  /// Moves some pages onto anonymous ones that no one is using, or else drops them.
  static void put(HostBytes pages, std::byte* to) noexcept;
  void drop() noexcept;

 private:
  [[nodiscard]] std::size_t count() noexcept;

  std::mutex mutex_;
  std::vector<std::byte*> pages_;
};

}  // namespace berth::detail
