#include "core/internal/assembly.hpp"

#include "core/internal/text.hpp"
#include "core/src/engine/engine.hpp"

namespace berth::detail {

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
  return Engine::create({std::move(backend), policy, options, to_string(spec), capacity, is_trusted,
                         std::move(tiers), registry});
}

}  // namespace berth::detail

namespace berth {

std::shared_ptr<AllocatorInterface> Registry::make_allocator(std::shared_ptr<Backend> backend,
                                                             std::string_view policy_spec) const {
  if (backend == nullptr)
    throw Error(ErrorCode::invalid_argument, "an allocator needs a backend, and got null");
  Spec spec = Spec::parse(policy_spec);
  const PolicyInfo& info = policy(*backend, spec.name);
  return detail::assemble(*this, std::move(backend), info, std::move(spec), info.trusted);
}

}  // namespace berth
