#pragma once

#include <initializer_list>
#include <vector>

#include "api/check/trial.hpp"

#define BERTH_RULE(function) \
  ::berth::detail::Rule { #function, function }

namespace berth::detail {

struct Rule {
  const char* name;
  void (*run)(Trial&);
};

/// Throws `Error` with `invalid_argument` if there is none of that name.
[[nodiscard]] Rule find_rule(std::string_view name);

/// Runs short random sequences again and again, with each call of these kinds failing in turn: from the
/// making of the allocator to its end. A lasting kind brings the one that strikes once with it.
void fail_each_call_in_turn(const check::Subject& subject, std::initializer_list<Fault::Kind> kinds);

[[nodiscard]] std::vector<Rule> block_rules();
[[nodiscard]] std::vector<Rule> fault_rules();
[[nodiscard]] std::vector<Rule> handle_rules();
[[nodiscard]] std::vector<Rule> misuse_rules();
[[nodiscard]] std::vector<Rule> pressure_rules();
[[nodiscard]] std::vector<Rule> thread_rules();
[[nodiscard]] std::vector<Rule> workload_rules();

}  // namespace berth::detail
