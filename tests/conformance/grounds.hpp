#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <berth/check.hpp>

namespace berth::testing {

/// A kind of memory that every policy is tested on.
struct Ground {
  std::string name;
  std::function<std::shared_ptr<Backend>()> make;
  /// Whether policies also run on it with no capacity, and behind the core's checks.
  bool is_main = false;
};

[[nodiscard]] std::vector<Ground> grounds();
/// The built-in policies and the baselines.
[[nodiscard]] const std::shared_ptr<const Registry>& registry_of_all();
/// None if the backend cannot be made, which `Drivers` then reports.
[[nodiscard]] std::vector<PolicyInfo> policies_on(const Ground& ground);

/// `BERTH_EFFORT`, or 1. It multiplies the rounds of faults, and above 1 deepens the search for races. With
/// 0, which is for the sanitizers, there is one round and no variant of a policy or a backend.
[[nodiscard]] std::size_t effort();
[[nodiscard]] inline std::size_t with_effort(std::size_t rounds) {
  return effort() == 0 ? 1 : rounds * effort();
}
/// Faults take longest where blocks are objects. At an effort of 0 only `tiered`, which also moves and
/// spills, meets them there.
[[nodiscard]] inline bool meets_faults(const PolicyInfo& policy, const Ground& ground) {
  return effort() != 0 || (ground.name != "opencl" && ground.name != "fake") || policy.name == "tiered";
}

/// One policy on one ground, as the parameter of a test.
struct Pairing {
  PolicyInfo policy;
  Ground ground;

  /// The capacity is left out if it is `unlimited`.
  [[nodiscard]] std::shared_ptr<AllocatorInterface> make(std::size_t capacity,
                                                         std::shared_ptr<Backend> backend = nullptr) const;
  [[nodiscard]] check::Subject subject() const;
  friend std::ostream& operator<<(std::ostream& out, const Pairing& pairing);
};

/// Every policy on each of these grounds.
[[nodiscard]] std::vector<Pairing> pairings_on(const std::vector<std::string>& ground_names);

}  // namespace berth::testing
