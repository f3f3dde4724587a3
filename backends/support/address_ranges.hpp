#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <utility>

namespace berth::detail {

/// Hands out parts of one range of addresses by best fit, for backends that have no system below them to do
/// it. Thread-safe.
class AddressRanges {
 public:
  AddressRanges(std::uintptr_t begin, std::size_t size);

  /// Null if there is no room.
  [[nodiscard]] void* take(std::size_t bytes, std::size_t alignment);
  void give_back(void* part, std::size_t bytes) noexcept;

 private:
  using BySize = std::set<std::pair<std::size_t, std::uintptr_t>>;
  using ByAddress = std::map<std::uintptr_t, std::size_t>;

  void stock_nodes();
  void insert(std::uintptr_t begin, std::size_t size) noexcept;
  /// Returns the range's size.
  std::size_t erase(std::uintptr_t begin) noexcept;

  std::mutex mutex_;
  ByAddress by_address_;
  BySize by_size_;
  /// Made as parts are taken, so that giving one back needs no heap. Their keys are all 0. A vector of them
  /// would pause as it doubles.
  std::multimap<ByAddress::key_type, ByAddress::mapped_type> spare_by_address_;
  std::multiset<BySize::key_type> spare_by_size_;
  std::size_t parts_ = 0;
};

}  // namespace berth::detail
