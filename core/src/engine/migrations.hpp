#pragma once

#include <berth/handle_reference.hpp>

#include "core/internal/process_lock.hpp"
#include "core/src/blocks/block.hpp"

namespace berth::detail {

/// Leads references to a Handle that has migrated. Each of them names the Handle's first block, however
/// often it has gone on since, so there is one entry for it, and that ends with it. Thread-safe.
class Migrations {
 public:
  /// `to` takes over from `from`, which must be `leaving`. If it throws, nothing has changed.
  static void extend(const Handle& from, const Handle& to);
  /// For any block whose Handle has ended or been unbound.
  static void end(const Block& block) noexcept;

  /// The reference to the first block of a Handle whose block is `migrated`.
  [[nodiscard]] static HandleReference first_of(const Block& block) noexcept;
  /// Calls `use` with the reference to the present block, if `first` leads to one. It holds the process
  /// lock meanwhile, so that the block cannot be left behind unnoticed.
  template <class Use>
  static void with_latest(const HandleReference& first, Use use) noexcept {
    if (is_empty()) return;
    const std::lock_guard guard(process_lock());
    if (const HandleReference* const latest = find_latest(first)) use(*latest);
  }

 private:
  struct Table;

  [[nodiscard]] static Table& table();
  [[nodiscard]] static bool is_empty() noexcept;
  [[nodiscard]] static const HandleReference* find_latest(const HandleReference& first) noexcept;
};

}  // namespace berth::detail
