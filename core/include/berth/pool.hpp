#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <berth/detail/api.hpp>

// What goes with an allocator's named pools: see `AllocatorInterface::pool`, `sleep` and `wake`.

namespace berth::detail {
class Engine;
}  // namespace berth::detail

BERTH_BEGIN_API
namespace berth {

struct PoolOptions {
  /// While this is set, even the pool's idle pages stay where they are, as a captured graph needs. Neither
  /// `trim` nor another pool takes them, and a wake brings them all back. Unset, it stays as it was. A
  /// request on a stream that is being captured sets it.
  std::optional<bool> keep_pages{};
};

/// Sends one thread's allocations to a pool, for as long as it lives. Scopes nest, and the latest that is
/// still open counts. Any thread may end it. It keeps its allocator alive.
class [[nodiscard]] PoolScope {
 public:
  PoolScope() noexcept = default;
  PoolScope(PoolScope&& other) noexcept
      : engine_(std::exchange(other.engine_, nullptr)), number_(other.number_) {}
  PoolScope& operator=(PoolScope&& other) noexcept {
    PoolScope taken(std::move(other));
    std::swap(engine_, taken.engine_);
    std::swap(number_, taken.number_);
    return *this;
  }
  ~PoolScope() { reset(); }

  /// Ends the scope early.
  void reset() noexcept;

 private:
  friend class AllocatorInterface;

  PoolScope(detail::Engine& engine, std::uint64_t number) noexcept : engine_(&engine), number_(number) {}

  detail::Engine* engine_ = nullptr;
  std::uint64_t number_ = 0;
};

/// One name, or several in braces. With none, it means all the named pools.
struct PoolNames {
  PoolNames() = default;
  // NOLINTBEGIN(google-explicit-constructor): names are passed as they are.
  PoolNames(const char* name) : names{name} {}
  PoolNames(std::string name) : names{std::move(name)} {}
  PoolNames(std::string_view name) : names{std::string(name)} {}
  PoolNames(std::initializer_list<std::string_view> list) : names(list.begin(), list.end()) {}
  PoolNames(std::vector<std::string> list) noexcept : names(std::move(list)) {}
  // NOLINTEND(google-explicit-constructor)

  std::vector<std::string> names;
};

struct SleepOptions {
  bool keep = true;  ///< If not, nothing is saved, and the blocks wake as zeros.
  /// Where the bytes go, as in the option `tiers` of `tiered`, such as "lz4@2GiB+file". By default they go to
  /// that policy's tiers, or else from a device to pinned memory, and from the host to a file.
  std::string tiers{};
  std::string dir{};  ///< The folder of the tier `file`. By default it is TMPDIR, or /var/tmp.
};

struct WakeOptions {
  /// Keeps the tiers' memory and disk for the next sleep, until a `trim` or a wake without this. That sleep
  /// still copies everything.
  bool keep_space = false;
};

}  // namespace berth
BERTH_END_API
