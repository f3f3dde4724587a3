#pragma once

#include "tests/cuda/test_calls.hpp"

namespace berth::stand_in {

using namespace detail::cu;

/// Ends a call with a result other than success.
struct Failure {
  Result result;
  /// Set if the caller broke a rule. A real driver might then do anything, so a test must not go on to pass.
  const char* broken_rule = nullptr;
};

inline void require(bool holds, Result result, const char* broken_rule = nullptr) {
  if (!holds) throw Failure{result, broken_rule};  // NOLINT(misc-throw-by-value-catch-by-reference)
}

}  // namespace berth::stand_in
