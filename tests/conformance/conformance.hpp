#pragma once

#include <functional>
#include <memory>
#include <string>

#include "tests/support/helpers.hpp"

namespace berth::testing {

/// One policy on one backend. The list is in `conformance.cpp`: every registered policy is on it by itself.
struct Subject {
  std::string name;
  std::function<std::shared_ptr<Backend>()> make_backend;
  std::string policy;
  bool has_capacity = true;
  bool is_checked = false;  ///< Run behind the core's checks, as an untrusted policy is.
};

// NOLINTNEXTLINE(readability-identifier-naming): GoogleTest looks for this name.
inline void PrintTo(const Subject& subject, std::ostream* out) { *out << subject.policy; }

/// The rules that hold for every policy on every backend. Each test ends with a check that nothing leaked
/// and that the error handler heard nothing unexpected.
class Conformance : public ::testing::TestWithParam<Subject> {
 protected:
  static constexpr std::size_t capacity = 64_MiB;

  void TearDown() override;

  /// Another allocator like `memory`.
  [[nodiscard]] static std::shared_ptr<AllocatorInterface> make();
  [[nodiscard]] const BackendTraits& backend() const { return memory->backend()->traits(); }
  /// Whether there is a limit that a test can reach.
  [[nodiscard]] static bool is_bounded() { return GetParam().has_capacity; }
  /// A bump arena gets nothing back until its last block is freed.
  [[nodiscard]] static bool reuses_holes() { return GetParam().policy.find("bump") == std::string::npos; }
  /// Allocates raw blocks of `bytes` until one fails.
  [[nodiscard]] std::vector<void*> exhaust(std::size_t bytes) const;
  void deallocate_all(const std::vector<void*>& blocks) const;

  std::shared_ptr<AllocatorInterface> memory = make();
  ErrorLog errors{*memory};
};

}  // namespace berth::testing
