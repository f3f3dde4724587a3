#include "api/check/trial.hpp"

#include <algorithm>

#include <berth/berth.hpp>

#include "core/internal/assembly.hpp"
#include "core/internal/text.hpp"

namespace berth::detail {
namespace {

const Registry& registry_of(const check::Subject& subject) {
  return subject.registry != nullptr ? *subject.registry : default_registry();
}

std::string name_and_message(const Error& error) {
  return std::string(to_string(error.code())) + ": " + error.what();
}

}  // namespace

void fail_rule(std::string message) { throw RuleEnded({check::Outcome::failed, std::move(message)}); }

void require_equal(std::size_t found, std::size_t expected, const char* name) {
  if (found != expected)
    fail_rule(std::string(name) + " is " + std::to_string(found) + ", not " + std::to_string(expected));
}

void require_error(ErrorCode expected, const std::function<void()>& call) {
  std::string found = "no error";
  try {
    call();
  } catch (const Error& error) {
    if (error.code() == expected) return;
    found = name_and_message(error);
  } catch (const OutOfMemory& error) {
    if (error.code() == expected) return;
    found = error.what();
  }
  fail_rule("a call should have failed with " + std::string(to_string(expected)) + ", but gave " + found);
}

check::Verdict verdict_of(const std::function<void()>& body) {
  try {
    body();
    return {};
  } catch (const RuleEnded& ended) {
    return ended.verdict;
  } catch (const Error& error) {
    return {check::Outcome::failed, name_and_message(error)};
  } catch (const std::exception& error) {
    return {check::Outcome::failed, error.what()};
  }
}

std::shared_ptr<Backend> backend_of(const check::Subject& subject) {
  return subject.make_backend ? subject.make_backend() : registry_of(subject).make_backend(subject.backend);
}

Spec spec_of(const check::Subject& subject, std::size_t capacity) {
  Spec spec = Spec::parse(subject.policy);
  std::erase_if(spec.options, [](const auto& option) { return option.first == "capacity"; });
  if (subject.bounded) spec.set("capacity", std::to_string(capacity));
  return spec;
}

bool works_on_its_backend(const check::Subject& subject) {
  const std::vector<PolicyInfo> policies = registry_of(subject).policies(*backend_of(subject));
  const std::string name = Spec::parse(subject.policy).name;
  return std::any_of(policies.begin(), policies.end(),
                     [&](const PolicyInfo& policy) { return policy.name == name; });
}

bool takes_capacity(const check::Subject& subject, std::size_t capacity) {
  return verdict_of([&] { Trial(subject, capacity).finish(); }).outcome == check::Outcome::passed;
}

void validate(const check::Subject& subject) {
  const std::shared_ptr<Backend> backend = backend_of(subject);
  const Spec spec = Spec::parse(subject.policy);
  const PolicyInfo& policy = registry_of(subject).policy(*backend, spec.name);
  if (Options(spec, policy.options).has("record"))
    throw Error(ErrorCode::invalid_spec, "the checks make many allocators, so leave the option 'record' out");
  if (policy.needs_capacity && !subject.bounded)
    throw Error(ErrorCode::invalid_spec,
                "policy " + quote(spec.name) + " cannot be checked with no capacity");
  if (backend->traits().total_bytes < Trial::usual_capacity) {
    throw Error(ErrorCode::invalid_argument, "the checks need " + format_size(Trial::usual_capacity) +
                                                 ", and the backend has " +
                                                 format_size(backend->traits().total_bytes));
  }
}

Trial::Trial(const check::Subject& subject, std::size_t capacity, Fault* fault)
    : subject_(subject), capacity_(capacity), memory_(make_allocator(fault)) {}

std::shared_ptr<AllocatorInterface> Trial::make_allocator(Fault* fault) const {
  const std::shared_ptr<Backend> backend = backend_of(subject_);
  const Spec spec = spec_of(subject_, capacity_);
  const PolicyInfo& policy = registry_of(subject_).policy(*backend, spec.name);
  std::shared_ptr<AllocatorInterface> memory;
  {
    const Fault::Armed armed(fault);
    memory = assemble(registry_of(subject_), backend, policy, spec, policy.trusted && !subject_.guarded);
  }
  memory->set_error_handler([reports = reports_](const Error& error) {
    // Under `check=on`, the handler may hear of a planned failure some calls after it struck.
    if (std::string_view(error.what()).starts_with(Fault::planned_failure)) return;
    const Fault::Armed disarmed(nullptr);
    const std::lock_guard guard(reports->mutex);
    reports->errors.push_back(error);
  });
  return memory;
}

void Trial::need_capacity() const {
  if (!subject_.bounded) skip_rule("there is no limit to reach");
}

std::size_t Trial::largest_fresh_block() const {
  for (const std::size_t bytes : {capacity_ - capacity_ / 8, capacity_ / 2, capacity_ / 3, capacity_ / 8}) {
    const std::shared_ptr<AllocatorInterface> fresh = make_allocator();
    void* const block = fresh->try_allocate(bytes);
    fresh->deallocate(block);
    if (block != nullptr) return bytes;
  }
  return 0;
}

void Trial::require_room_for(std::size_t bytes) const {
  try {
    memory_->deallocate(memory_->allocate(bytes));
  } catch (const OutOfMemory&) {
    fail_rule("freed memory was lost: with nothing live, a block of " + std::to_string(bytes) +
              " bytes no longer fits");
  }
}

void Trial::forget_reports() {
  const std::lock_guard guard(reports_->mutex);
  reports_->errors.clear();
}

void Trial::require_report(ErrorCode expected) {
  {
    const std::lock_guard guard(reports_->mutex);
    std::vector<Error>& errors = reports_->errors;
    if (errors.empty()) fail_rule("the error handler did not hear of " + std::string(to_string(expected)));
    if (errors.front().code() == expected) errors.erase(errors.begin());
  }
  require_no_report();
}

void Trial::require_no_report() {
  const std::lock_guard guard(reports_->mutex);
  if (!reports_->errors.empty()) fail_rule(name_and_message(reports_->errors.front()));
}

void Trial::finish() {
  require_no_report();
  if (memory_ != nullptr) {
    require_equal(memory_->stats().live_blocks, 0, "live_blocks at the end");
    require_equal(memory_->stats().live_bytes, 0, "live_bytes at the end");
  }
  drop_allocator();
  require_no_report();
}

}  // namespace berth::detail
