#include "bench/replay/setup.hpp"

#include <boost/algorithm/string/replace.hpp>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "bench/baselines/baselines.hpp"
#include "core/internal/allocator_access.hpp"
#include "core/internal/runtime_access.hpp"
#include "core/internal/tensor_access.hpp"
#include "core/internal/text.hpp"

namespace berth::bench {
namespace {

bool is_from_a_gpu(const Trace& trace) {
  if (trace.recording) return trace.recording->backend == "cuda";
  if (!trace.device_kind.empty()) return trace.device_kind != "host";
  // A CSV that an earlier release has converted says what the run had reserved only if that was on a device.
  return trace.device || (trace.format == "Berth CSV" && trace.recorded_peak_reserved_bytes.value_or(0) != 0);
}

}  // namespace

void require_other_file(const std::string& input, const std::string& output) {
  std::error_code unknown;
  if (std::filesystem::is_regular_file(output, unknown) &&
      std::filesystem::equivalent(input == "-" ? "/dev/stdin" : input, output, unknown))
    throw Error(ErrorCode::invalid_argument,
                detail::quote(output) + " is the input too; write to another file");
}

Setup::Setup(const Registry& registry, std::string backend_spec, std::string_view policy_spec)
    : registry_(&registry),
      backend_spec_(std::move(backend_spec)),
      suited_backend_spec_(backend_spec_),
      policy_(Spec::parse(policy_spec)) {
  const std::shared_ptr<Backend> backend = registry.make_backend(backend_spec_);
  backend_traits_ = backend->traits();
  info_ = &registry.policy(*backend, policy_.name);
  // A wrong option should be reported before a long trace is read.
  static_cast<void>(Options(policy_, info_->options));
}

std::optional<std::size_t> Setup::limit() const {
  const std::size_t least = std::min(backend_traits_.total_bytes,
                                     has_capacity() ? parse_size(*policy_.find("capacity")) : unlimited);
  return least != unlimited ? std::optional(least) : std::nullopt;
}

Setup Setup::with_capacity(std::size_t bytes) const {
  Setup setup = *this;
  setup.policy_.set("capacity", std::to_string(bytes));
  return setup;
}

Setup Setup::within(std::optional<std::size_t> capacity) const {
  if (!capacity) return *this;
  if (has_capacity()) {
    throw Error(ErrorCode::invalid_spec, "both --capacity and the spec " + detail::quote(to_string(policy_)) +
                                             " set the capacity; drop one");
  }
  return with_capacity(*capacity);
}

void Setup::require_repeatable() const {
  if (policy_.find("record") == nullptr) return;
  throw Error(ErrorCode::invalid_spec,
              "this command makes many runs; use the option 'record' with 'berth replay'");
}

void Setup::require_recording_apart_from(const std::string& input) const {
  const std::string* const pattern = policy_.find("record");
  if (pattern == nullptr) return;
  const std::string output = boost::replace_all_copy(*pattern, "%%", "%");
  require_other_file(input, output);
  if (const std::string* const plan = policy_.find("plan")) require_other_file(*plan, output);
}

Setup Setup::without_recording() const {
  Setup setup = *this;
  std::erase_if(setup.policy_.options, [](const auto& option) { return option.first == "record"; });
  return setup;
}

Setup Setup::suited_to(const Trace& trace) const {
  Spec backend = Spec::parse(backend_spec_);
  Setup suited = *this;
  suited.spills_tensors_ = info_->spills_blocks() && !trace.notes.empty();
  if (backend.name != "sim") return suited;
  if (trace.recording && trace.recording->alignment != 0 && backend.find("alignment") == nullptr) {
    backend.set("alignment", std::to_string(trace.recording->alignment));
    suited.backend_spec_ = to_string(backend);
  }
  if (is_from_a_gpu(trace) && backend.find("like") == nullptr) backend.set("like", "cuda");
  suited.suited_backend_spec_ = to_string(backend);
  suited.backend_traits_ = registry_->make_backend(suited.suited_backend_spec_)->traits();
  // As under PyTorch. Its models keep streams apart by themselves, and Handles follow the library's own
  // rules.
  suited.keeps_memory_with_streams_ = suited.backend_traits_.has_costly_pages && trace.streams.size() > 1 &&
                                      !trace.tells_bindings && !is_baseline(*info_);
  return suited;
}

bool Setup::ignores_pools() const noexcept {
  return info_->name == reference_policy || info_->name == expandable_policy;
}

Setup Setup::with_fatal_request() const {
  Setup setup = *this;
  setup.serves_fatal_request_ = true;
  return setup;
}

std::shared_ptr<AllocatorInterface> Setup::make_allocator() const {
  Spec policy = policy_;
  if (spills_tensors_) detail::use_pages_by_default(policy);
  // As under PyTorch on the host. On a simulated device all tiers are alike.
  if (spills_tensors_ && !backend_traits_.holds_bytes && policy.find("tiers") == nullptr)
    policy.set("tiers", "file");
  std::shared_ptr<AllocatorInterface> allocator =
      registry_->make_allocator(registry_->make_backend(suited_backend_spec_), to_string(policy));
  if (keeps_memory_with_streams_) detail::keep_memory_with_streams(*allocator, *info_);
  return allocator;
}

std::vector<Setup> setups_for(const Registry& registry, const std::string& backend,
                              std::vector<std::string> policies, std::optional<std::size_t> capacity) {
  if (policies.empty()) {
    std::vector<PolicyInfo> usable = registry.policies(*registry.make_backend(backend));
    std::erase_if(usable, is_for_firmware);
    policies = detail::names_of(usable);
  }
  std::vector<Setup> setups;
  setups.reserve(policies.size());
  for (const std::string& policy : policies)
    setups.emplace_back(Setup(registry, backend, policy).within(capacity)).require_repeatable();
  return setups;
}

}  // namespace berth::bench
