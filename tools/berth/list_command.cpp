#include <algorithm>

#include "core/internal/assembly.hpp"
#include "core/internal/text.hpp"
#include "tools/berth/commands.hpp"
#include "tools/berth/table.hpp"
#include "tools/explain/json_value.hpp"

namespace berth::cli {
namespace {

using bench::Json;
using bench::null_if_empty;

/// What a backend offers on this machine.
struct Offer {
  BackendInfo backend;
  std::vector<DeviceInfo> devices{};
  std::vector<PolicyInfo> policies{};
  std::optional<std::string> why_missing{};
};

Offer probe(const Registry& registry, const BackendInfo& backend) {
  Offer offer{backend};
  try {
    offer.devices = backend.devices ? backend.devices() : std::vector<DeviceInfo>{{backend.name, ""}};
    if (offer.devices.empty()) offer.why_missing = "there is no device";
    if (!offer.devices.empty())
      offer.policies = registry.policies(*registry.make_backend(offer.devices.front().spec));
  } catch (const Error& error) {
    offer.why_missing = error.what();
  }
  return offer;
}

Json json_of(const std::vector<OptionInfo>& options) {
  Json::Array json;
  for (const OptionInfo& option : options) {
    json.push_back({{"name", option.name},
                    {"type", to_string(option.type)},
                    {"default", null_if_empty(option.default_value)},
                    {"choices", option.choices},
                    {"help", option.help}});
  }
  return json;
}

Json json_of(const Offer& offer) {
  Json::Array devices;
  Json::Array policies;
  for (const DeviceInfo& device : offer.devices)
    devices.push_back({{"spec", device.spec}, {"description", device.description}});
  for (const PolicyInfo& policy : offer.policies) {
    policies.push_back({{"name", policy.name},
                        {"summary", policy.summary},
                        {"plugin", null_if_empty(policy.plugin)},
                        {"needs_capacity", policy.needs_capacity},
                        {"needs_handles", policy.moves_blocks},
                        {"options", json_of(policy.options)}});
  }
  return {{"name", offer.backend.name},
          {"summary", offer.backend.summary},
          {"plugin", null_if_empty(offer.backend.plugin)},
          {"why_missing", offer.why_missing},
          {"options", json_of(offer.backend.options)},
          {"devices", devices},
          {"policies", policies}};
}

void add_options(Table& table, const std::vector<OptionInfo>& options, bool needs_capacity) {
  for (const OptionInfo& option : options) {
    std::string value = "<" + std::string(to_string(option.type)) + ">";
    if (option.type == OptionType::flag) value = "on|off";
    if (option.type == OptionType::choice) value = detail::join(option.choices, "|");
    std::string help = option.help;
    if (!option.default_value.empty()) help += " (default: " + option.default_value + ")";
    if (needs_capacity && option.name == "capacity") help += " (required)";
    table.add({option.name + "=" + value, help});
  }
}

void print_text(std::ostream& out, const std::vector<Offer>& offers) {
  out << "Backends\n";
  std::vector<const PolicyInfo*> policies;
  for (const Offer& offer : offers) {
    out << "\n  " << offer.backend.name << ": " << offer.backend.summary << '\n';
    Table table("ll", 4);
    if (offer.why_missing) table.add({"not available", *offer.why_missing});
    for (const DeviceInfo& device : offer.devices) {
      table.add(
          {"device", device.spec + (device.description.empty() ? "" : " (" + device.description + ")")});
    }
    if (!offer.policies.empty()) table.add({"policies", detail::join(detail::names_of(offer.policies))});
    if (!offer.backend.plugin.empty()) table.add({"plugin", detail::printable(offer.backend.plugin)});
    add_options(table, offer.backend.options, false);
    table.print(out);
    for (const PolicyInfo& policy : offer.policies) {
      const auto is_same = [&](const PolicyInfo* other) {
        return other->name == policy.name && other->backend_kind == policy.backend_kind;
      };
      if (std::none_of(policies.begin(), policies.end(), is_same)) policies.push_back(&policy);
    }
  }
  out << "\nPolicies\n";
  for (const PolicyInfo* policy : policies) {
    out << "\n  " << policy->name << (policy->backend_kind.empty() ? "" : " on " + policy->backend_kind)
        << (policy->moves_blocks ? " (needs Handles)" : "") << ": " << policy->summary << '\n';
    Table table("ll", 4);
    if (!policy->plugin.empty()) table.add({"plugin", detail::printable(policy->plugin)});
    std::vector<OptionInfo> options = policy->options;
    std::erase_if(options, [](const OptionInfo& option) { return detail::is_watch_option(option.name); });
    add_options(table, options, policy->needs_capacity);
    table.print(out);
  }
  out << "\n  Every policy also takes:\n";
  std::vector<OptionInfo> common;
  detail::add_common_options(common);
  std::erase_if(common, [](const OptionInfo& option) { return !detail::is_watch_option(option.name); });
  Table table("ll", 4);
  add_options(table, common, false);
  table.print(out);
}

}  // namespace

ExitStatus list(const Context& context) {
  std::vector<Offer> offers;
  for (const BackendInfo& backend : context.registry.backends())
    offers.push_back(probe(context.registry, backend));
  if (!context.arguments.json) {
    print_text(context.out, offers);
    return ExitStatus::done;
  }
  Json::Array backends(offers.size());
  std::ranges::transform(offers, backends.begin(), [](const Offer& offer) { return json_of(offer); });
  context.out << bench::to_text({{"backends", backends}});
  return ExitStatus::done;
}

}  // namespace berth::cli
