#include "api/check/rules.hpp"
#include "core/internal/text.hpp"

namespace berth::detail {
namespace {

std::vector<Rule> all_rules() {
  std::vector<Rule> all;
  for (const auto group :
       {block_rules, handle_rules, misuse_rules, pressure_rules, workload_rules, thread_rules, fault_rules}) {
    for (const Rule& rule : group()) all.push_back(rule);
  }
  return all;
}

}  // namespace

Rule find_rule(std::string_view name) {
  for (const Rule& rule : all_rules()) {
    if (rule.name == name) return rule;
  }
  throw Error(ErrorCode::invalid_argument,
              "there is no rule " + quote(name) + "." + suggestion(name, check::rules()));
}

}  // namespace berth::detail

namespace berth::check {

std::vector<std::string> rules() { return detail::names_of(detail::all_rules()); }

Verdict run(const Subject& subject, std::string_view rule) {
  const detail::Rule found = detail::find_rule(rule);
  detail::validate(subject);
  return detail::verdict_of([&] {
    detail::Trial trial(subject);
    found.run(trial);
    trial.finish();
  });
}

std::string to_string(const Verdict& verdict) {
  std::string text = verdict.message;
  for (const std::string& line : verdict.sequence) text.append("\n    ").append(line);
  return text;
}

}  // namespace berth::check
