#include <algorithm>

#include <berth/check.hpp>

#include "api/check/rules.hpp"
#include "core/internal/text.hpp"
#include "tools/berth/commands.hpp"
#include "tools/explain/json_value.hpp"

namespace berth::cli {
namespace {

using bench::Json;

using check::Outcome;
using check::Verdict;

const char* name_of(Outcome outcome) {
  if (outcome == Outcome::passed) return "passed";
  return outcome == Outcome::skipped ? "skipped" : "failed";
}

/// A rule's name goes out first, so that it shows if the policy then crashes or hangs.
Verdict run_aloud(std::ostream& out, const check::Subject& subject, const std::string& rule,
                  std::size_t width) {
  out << rule << std::string(width + 2 - rule.size(), ' ') << std::flush;
  Verdict verdict = check::run(subject, rule);
  out << (verdict.outcome == Outcome::failed ? "FAILED" : name_of(verdict.outcome)) << '\n';
  if (!verdict.message.empty()) out << "    " << detail::printable(verdict.message) << '\n';
  if (!verdict.sequence.empty()) out << "    The shortest failing sequence found:\n";
  for (const std::string& line : verdict.sequence) out << "      " << line << '\n';
  return verdict;
}

}  // namespace

ExitStatus check_policy(const Context& context) {
  const Arguments& arguments = context.arguments;
  const check::Subject subject{.policy = arguments.policies.front(),
                               .backend = arguments.backend,
                               .registry = {std::shared_ptr<void>(), &context.registry},
                               .seed = arguments.seed,
                               .steps = arguments.steps.value_or(default_check_steps),
                               .bounded = !arguments.no_capacity,
                               .fault_rounds = 2 + arguments.steps.value_or(default_check_steps) / 10'000};
  const std::vector<std::string> rules = arguments.rules.empty() ? check::rules() : arguments.rules;
  detail::validate(subject);
  for (const std::string& rule : rules) static_cast<void>(detail::find_rule(rule));
  std::size_t width = 0;
  for (const std::string& rule : rules) width = std::max(width, rule.size());

  Json::Array verdicts;
  std::size_t failures = 0;
  for (const std::string& rule : rules) {
    const Verdict verdict =
        arguments.json ? check::run(subject, rule) : run_aloud(context.out, subject, rule, width);
    failures += verdict.outcome == Outcome::failed ? 1 : 0;
    verdicts.push_back({{"rule", rule},
                        {"outcome", name_of(verdict.outcome)},
                        {"message", verdict.message},
                        {"sequence", verdict.sequence}});
  }
  if (arguments.json) {
    context.out << bench::to_text({{"policy", subject.policy},
                                   {"backend", subject.backend},
                                   {"seed", subject.seed},
                                   {"steps", subject.steps},
                                   {"passed", failures == 0},
                                   {"rules", verdicts}});
  } else {
    context.out << '\n'
                << detail::printable(subject.policy + " on " + subject.backend)
                << (failures == 0 ? " passed" : " failed " + std::to_string(failures) + " of") << ' '
                << rules.size() << (rules.size() == 1 ? " rule.\n" : " rules.\n");
  }
  return failures == 0 ? ExitStatus::done : ExitStatus::failed;
}

}  // namespace berth::cli
