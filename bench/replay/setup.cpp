#include "bench/replay/setup.hpp"

#include <utility>

namespace berth::bench {

Setup::Setup(const Registry& registry, std::string backend_spec, std::string_view policy_spec)
    : registry_(&registry), backend_spec_(std::move(backend_spec)), policy_(Spec::parse(policy_spec)) {
  const std::shared_ptr<Backend> backend = registry.make_backend(backend_spec_);
  backend_traits_ = backend->traits();
  info_ = &registry.policy(*backend, policy_.name);
  // A wrong option should be reported before a long trace is read.
  static_cast<void>(Options(policy_, info_->options));
}

Setup Setup::with_capacity(std::size_t bytes) const {
  Setup setup = *this;
  setup.policy_.set("capacity", std::to_string(bytes));
  return setup;
}

std::shared_ptr<AllocatorInterface> Setup::make_allocator() const {
  return registry_->make_allocator(registry_->make_backend(backend_spec_), to_string(policy_));
}

}  // namespace berth::bench
