#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <berth/allocator_interface.hpp>
#include <berth/backend.hpp>
#include <berth/policy.hpp>
#include <berth/spec.hpp>

namespace berth::detail {
class Tier;
struct RegistryAccess;
}  // namespace berth::detail

BERTH_BEGIN_API
namespace berth {

class Registry;

namespace detail {
using Tiers = std::vector<std::shared_ptr<Tier>>;
using TierFactory = std::function<Tiers(const Options&, Backend& device, const Registry&)>;
}  // namespace detail

struct PolicyInfo {
  std::string name{};
  std::string summary{};
  std::vector<OptionInfo> options{};  ///< The registry adds `capacity`, `record` and `check`.
  /// The `SegmentSource` outlives the policy.
  std::function<std::unique_ptr<Policy>(const Options&, SegmentSource&)> make{};
  /// The backend kind that this factory is for, where it wins over one for every kind. Empty: every kind.
  std::string backend_kind{};
  std::vector<Feature> needs{};
  bool needs_capacity = false;  ///< It cannot work without one. A caller's region counts as one.
  bool moves_blocks = false;    ///< It plans moves. This implies a need for `Feature::copy`.
  /// Skips the core's check of each place for range, alignment and overlap, which is O(log n).
  bool trusted = false;
  /// Its segments come from the backend's `StreamOrderedPool`, on the stream of each request. It must give
  /// each block a segment of its own, and release the two together. This implies a need for `Feature::pool`.
  bool uses_backend_pool = false;
  std::string plugin{};              ///< The file that it was loaded from, if it was.
  detail::TierFactory make_tiers{};  ///< Berth's own.

  /// Whether it goes below the peak of live bytes, by keeping bound blocks elsewhere.
  [[nodiscard]] bool spills_blocks() const noexcept { return static_cast<bool>(make_tiers); }
};

/// A `PolicyInfo::make` for a class that is constructed from `(const Options&, SegmentSource&)` or from
/// `(SegmentSource&)`.
template <class T>
[[nodiscard]] std::unique_ptr<Policy> make_policy([[maybe_unused]] const Options& options,
                                                  SegmentSource& source) {
  if constexpr (std::is_constructible_v<T, const Options&, SegmentSource&>) {
    return std::make_unique<T>(options, source);
  } else {
    return std::make_unique<T>(source);
  }
}

struct DeviceInfo {
  std::string spec{};  ///< What to pass to `make_backend`.
  std::string description{};
};

struct BackendInfo {
  std::string name{};
  std::string summary{};
  std::vector<OptionInfo> options{};
  std::function<std::shared_ptr<Backend>(const Options&)> make{};
  /// The devices on this machine; it throws an `Error` that says why if there can be none.
  /// If unset, there is one, and the backend's name is its spec.
  std::function<std::vector<DeviceInfo>()> devices{};
  std::string plugin{};  ///< The file that it was loaded from, if it was.
};

/// Maps backend names, and (backend kind, policy name) pairs, to factories. `default_registry()` is the one
/// that `make_allocator` uses. Entries are only ever added, so references to them last as long as the
/// registry does; an allocator does not need its registry. Thread-safe and lock-free.
class Registry {
 public:
  Registry();
  Registry(const Registry&) = delete;
  Registry& operator=(const Registry&) = delete;
  ~Registry();

  /// These throw `Error` with `name_taken` or `invalid_argument`.
  void add_policy(PolicyInfo policy);
  void add_backend(BackendInfo backend);
  /// Adds all of them, or none.
  void add(std::vector<PolicyInfo> policies, const std::vector<BackendInfo>& backends);

  /// In the order of registration.
  [[nodiscard]] std::vector<BackendInfo> backends() const;
  /// For every kind of backend, in the order of registration.
  [[nodiscard]] std::vector<PolicyInfo> policies() const;
  /// The policies that work on `backend`, in the order of registration.
  [[nodiscard]] std::vector<PolicyInfo> policies(const Backend& backend) const;
  /// Throws `Error` with `unknown_policy` or `unsupported`, and lists the policies that would work.
  [[nodiscard]] const PolicyInfo& policy(const Backend& backend, std::string_view name) const;

  /// Throws `Error` with `invalid_spec` or `unknown_backend`, or what the factory throws.
  [[nodiscard]] std::shared_ptr<Backend> make_backend(std::string_view spec) const;
  /// Throws as `policy` does, `Error` with `invalid_spec`, or `OutOfMemory` if the policy takes its memory
  /// up front and cannot have it.
  [[nodiscard]] std::shared_ptr<AllocatorInterface> make_allocator(std::shared_ptr<Backend> backend,
                                                                   std::string_view policy_spec) const;

 private:
  friend struct detail::RegistryAccess;
  struct Entries;

  explicit Registry(std::shared_ptr<Entries> entries) noexcept;

  std::shared_ptr<Entries> entries_;
};

}  // namespace berth
BERTH_END_API
