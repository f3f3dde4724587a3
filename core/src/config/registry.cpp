#include <algorithm>
#include <atomic>

#include <berth/registry.hpp>

#include "core/internal/assembly.hpp"
#include "core/internal/pool_parts.hpp"
#include "core/internal/text.hpp"
#include "core/src/config/append_only_list.hpp"

namespace berth {
namespace {

using detail::quote;

template <class Info>
void check_entry(const Info& info, const std::string& what) {
  const auto check_name = [&](const std::string& name, const std::string& whose) {
    if (!name.empty() && name.find_first_of(":,= \t") == std::string::npos) return;
    throw Error(ErrorCode::invalid_argument,
                quote(name) + " cannot name " + whose + ": a spec could not hold it");
  };
  check_name(info.name, "a " + what);
  const std::string title = what + " " + quote(info.name);
  if (!info.make) throw Error(ErrorCode::invalid_argument, title + " has no factory");
  const std::vector<std::string> options = detail::names_of(info.options);
  for (const std::string& option : options) {
    check_name(option, "an option of " + title);
    if (std::count(options.begin(), options.end(), option) == 1) continue;
    throw Error(ErrorCode::name_taken, title + " has the option " + quote(option) + " twice");
  }
  // A bad default should fail here, not in the hands of the first user.
  static_cast<void>(Options(Spec{info.name, {}}, info.options));
}

std::string title_of(const BackendInfo& backend) { return quote(backend.name); }
std::string title_of(const PolicyInfo& policy) {
  return quote(policy.name) + (policy.backend_kind.empty() ? "" : " for " + quote(policy.backend_kind));
}

bool clash(const BackendInfo& one, const BackendInfo& other) { return one.name == other.name; }
bool clash(const PolicyInfo& one, const PolicyInfo& other) {
  return one.name == other.name && one.backend_kind == other.backend_kind;
}

template <class Info>
[[noreturn]] void throw_taken(const Info& holder, const std::string& what) {
  throw Error(ErrorCode::name_taken,
              "there is already a " + what + " " + title_of(holder) +
                  (holder.plugin.empty() ? "" : ", from " + detail::printable(holder.plugin)));
}

template <class Info>
void check_entries(const std::vector<Info>& fresh, const detail::AppendOnlyList<Info>& list,
                   const std::string& what) {
  std::vector<const Info*> earlier = list.items();
  for (const Info& info : fresh) {
    check_entry(info, what);
    for (const Info* other : earlier) {
      if (clash(info, *other)) throw_taken(*other, what);
    }
    earlier.push_back(&info);
  }
}

/// It throws only if another thread has taken a name since the check.
template <class Info>
void append(const std::vector<Info>& fresh, detail::AppendOnlyList<Info>& list, const std::string& what) {
  for (const Info& info : fresh) {
    if (!list.append_unless(info, [](const Info& one, const Info& other) { return clash(one, other); }))
      throw_taken(info, what);
  }
}

/// The entry that `name` means on a backend of `kind`, or null.
const PolicyInfo* resolve(const std::vector<const PolicyInfo*>& all, std::string_view kind,
                          std::string_view name) {
  const PolicyInfo* for_every_kind = nullptr;
  for (const PolicyInfo* policy : all) {
    if (policy->name != name) continue;
    if (policy->backend_kind == kind) return policy;
    if (policy->backend_kind.empty()) for_every_kind = policy;
  }
  return for_every_kind;
}

const Feature* first_unmet_need(const PolicyInfo& policy, const BackendTraits& backend) {
  const auto unmet = std::find_if_not(policy.needs.begin(), policy.needs.end(),
                                      [&](Feature need) { return backend.has(need); });
  return unmet != policy.needs.end() ? &*unmet : nullptr;
}

std::string ability(Feature feature) {
  // clang-format off
  switch (feature) {
    case Feature::copy: return "copy its memory";
    case Feature::remap: return "remap pages";
    case Feature::pool: return "use a driver's stream-ordered pool, which has only a device's own memory";
    case Feature::map: break;
  }
  // clang-format on
  return "map its blocks";
}

}  // namespace

struct Registry::Entries {
  detail::AppendOnlyList<PolicyInfo> policies;
  detail::AppendOnlyList<BackendInfo> backends;
  std::atomic<const detail::PoolParts*> pool_parts{nullptr};
};

Registry::Registry() : entries_(std::make_shared<Entries>()) {}
Registry::Registry(std::shared_ptr<Entries> entries) noexcept : entries_(std::move(entries)) {}
Registry::~Registry() = default;

void detail::RegistryAccess::set_pool_parts(Registry& registry, const PoolParts& parts) noexcept {
  registry.entries_->pool_parts = &parts;
}

const detail::PoolParts* detail::RegistryAccess::pool_parts(const Registry& registry) noexcept {
  return registry.entries_->pool_parts;
}

detail::RegistryAccess::Link detail::RegistryAccess::link_to(const Registry& registry) {
  // Weak, since a factory may own an allocator.
  return [weak = std::weak_ptr(registry.entries_)] {
    const std::shared_ptr<Registry::Entries> entries = weak.lock();
    return std::unique_ptr<const Registry>(entries != nullptr ? new Registry(entries) : new Registry);
  };
}

void Registry::add_policy(PolicyInfo policy) { add({std::move(policy)}, {}); }
void Registry::add_backend(BackendInfo backend) { add({}, {std::move(backend)}); }

void Registry::add(std::vector<PolicyInfo> policies, const std::vector<BackendInfo>& backends) {
  for (PolicyInfo& policy : policies) {
    detail::add_common_options(policy.options);
    if (policy.moves_blocks) policy.needs.push_back(Feature::copy);
    if (policy.uses_backend_pool) policy.needs.push_back(Feature::pool);
  }
  check_entries(policies, entries_->policies, "policy");
  check_entries(backends, entries_->backends, "backend");
  append(policies, entries_->policies, "policy");
  append(backends, entries_->backends, "backend");
}

std::vector<PolicyInfo> Registry::policies() const {
  std::vector<PolicyInfo> result;
  for (const PolicyInfo* policy : entries_->policies.items()) result.push_back(*policy);
  return result;
}

std::vector<BackendInfo> Registry::backends() const {
  std::vector<BackendInfo> result;
  for (const BackendInfo* backend : entries_->backends.items()) result.push_back(*backend);
  return result;
}

std::vector<PolicyInfo> Registry::policies(const Backend& backend) const {
  const std::vector<const PolicyInfo*> all = entries_->policies.items();
  std::vector<PolicyInfo> result;
  for (const PolicyInfo* policy : all) {
    const bool is_meant = resolve(all, backend.traits().kind, policy->name) == policy;
    if (is_meant && first_unmet_need(*policy, backend.traits()) == nullptr) result.push_back(*policy);
  }
  return result;
}

const PolicyInfo& Registry::policy(const Backend& backend, std::string_view name) const {
  const std::vector<const PolicyInfo*> all = entries_->policies.items();
  const std::string& kind = backend.traits().kind;
  const PolicyInfo* const policy = resolve(all, kind, name);
  const Feature* const unmet = policy != nullptr ? first_unmet_need(*policy, backend.traits()) : nullptr;
  if (policy != nullptr && unmet == nullptr) return *policy;

  const std::vector<std::string> usable = detail::names_of(policies(backend));
  const std::string advice = " These work on " + quote(kind) + ": " + detail::join(usable) + ".";
  if (unmet != nullptr) {
    throw Error(ErrorCode::unsupported,
                "policy " + quote(name) + " needs a backend that can " + ability(*unmet) + "." + advice);
  }
  for (const PolicyInfo* other : all) {
    if (other->name != name) continue;
    throw Error(ErrorCode::unsupported,
                "policy " + quote(name) + " is for backend " + quote(other->backend_kind) + "." + advice);
  }
  throw Error(ErrorCode::unknown_policy,
              "there is no policy " + quote(name) + "." + detail::suggestion(name, usable) + advice);
}

std::shared_ptr<Backend> Registry::make_backend(std::string_view spec) const {
  const Spec parsed = Spec::parse(spec);
  for (const BackendInfo* backend : entries_->backends.items()) {
    if (backend->name == parsed.name) return backend->make(Options(parsed, backend->options));
  }
  const std::vector<std::string> known = detail::names_of(backends());
  throw Error(ErrorCode::unknown_backend, "there is no backend " + quote(parsed.name) + "." +
                                              detail::suggestion(parsed.name, known) +
                                              " The backends are: " + detail::join(known) + ".");
}

void detail::add_common_options(std::vector<OptionInfo>& options) {
  const OptionInfo capacity{.name = "capacity",
                            .type = OptionType::size,
                            .help = "the most to hold from the backend",
                            .minimum = 1};
  const OptionInfo record{.name = "record", .help = "write a trace to this file; %p is the process id"};
  const OptionInfo check{.name = "check",
                         .type = OptionType::flag,
                         .help = "guard and poison blocks, to find overruns and writes after a free"};
  // A copy of a registered policy has them already.
  for (const OptionInfo* const common : {&capacity, &record, &check}) std::erase(options, *common);
  options.insert(options.begin(), capacity);
  options.insert(options.end(), {record, check});
}

bool detail::is_watch_option(std::string_view name) noexcept { return name == "record" || name == "check"; }

}  // namespace berth
