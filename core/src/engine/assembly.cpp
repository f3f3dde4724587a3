#include "core/internal/assembly.hpp"

#include "core/internal/text.hpp"
#include "core/src/engine/engine.hpp"

namespace berth::detail {

void add_common_options(std::vector<OptionInfo>& options) {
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

bool is_watch_option(std::string_view name) noexcept { return name == "record" || name == "check"; }

std::shared_ptr<AllocatorInterface> assemble(const Registry& registry, std::shared_ptr<Backend> backend,
                                             const PolicyInfo& policy, Spec spec, bool is_trusted) {
  if (spec.find("capacity") == nullptr && backend->traits().is_region) {
    spec.set("capacity", std::to_string(backend->traits().total_bytes));
  }
  const Options options(spec, policy.options);
  const std::size_t capacity = options.has("capacity") ? options.size("capacity") : unlimited;
  if (policy.needs_capacity && capacity == unlimited) {
    spec.set("capacity", "1GiB");
    throw Error(ErrorCode::invalid_spec, "policy " + quote(spec.name) +
                                             " needs the option 'capacity', as in " + quote(to_string(spec)));
  }
  Tiers tiers = policy.spills_blocks() ? policy.make_tiers(options, *backend, registry) : Tiers();
  return Engine::create(
      {std::move(backend), policy, options, to_string(spec), capacity, is_trusted, std::move(tiers)});
}

}  // namespace berth::detail
