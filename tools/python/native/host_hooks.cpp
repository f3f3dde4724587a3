#include "tools/python/native/host_hooks.hpp"

#include <cstdio>

#include "core/internal/alarm.hpp"
#include "core/internal/handle_access.hpp"
#include "core/internal/pageable_memory.hpp"
#include "tools/python/berth/torch_shim.h"
#include "tools/python/native/host_limits.hpp"
#include "tools/python/native/job_member.hpp"
#include "tools/python/native/origins.hpp"

namespace berth::python {
namespace {

using detail::PageableMemory;

/// Longer than most steps of training. Where it is not, faulting the pages in again is little beside the
/// step.
constexpr std::chrono::seconds usual_idle_time{5};
/// The idle memory is looked at once this much has been freed.
constexpr std::size_t freed_between_looks = 1_MiB;
/// The rest of the program cannot have what Berth keeps, so that is at most this share of a limit.
constexpr std::size_t idle_share_of_a_limit = 32;

HostHooks torch_hooks;

berth_torch_result allocate_for_torch(std::size_t bytes, void** block, char* message,
                                      std::size_t message_size) noexcept {
  try {
    const Installed* const current = torch_hooks.current();
    *block = current != nullptr ? current->allocate_tensor(bytes) : nullptr;
    return *block != nullptr ? BERTH_TORCH_DONE : BERTH_TORCH_PASS;
  } catch (const std::exception& error) {
    std::snprintf(message, message_size, "%s", error.what());
    return dynamic_cast<const std::bad_alloc*>(&error) != nullptr ? BERTH_TORCH_OUT_OF_MEMORY
                                                                  : BERTH_TORCH_FAILED;
  }
}

berth_torch_result free_for_torch(void* block, void (*before)(void*)) noexcept {
  Installed* const owner = Installed::owner_of(block);
  if (owner == nullptr) return BERTH_TORCH_PASS;
  before(block);
  owner->deallocate_tensor(block);
  return BERTH_TORCH_DONE;
}

constexpr berth_torch_calls torch_calls{allocate_for_torch, free_for_torch};

}  // namespace

RunningOperator& RunningOperator::of_this_thread() noexcept {
  static constinit thread_local RunningOperator running;
  return running;
}

const Installed* Installed::under_torch() noexcept { return torch_hooks.current(); }

Installed& Installed::of(const PythonAllocator& allocator) {
  const BackendTraits& backend = allocator->backend()->traits();
  if (!backend.host_accessible || backend.asynchronous)
    throw Error(ErrorCode::unsupported,
                "this runtime needs an allocator on the host, not on '" + allocator.backend + "'");
  require_native_policy(allocator.policy);
  for (Installed* known = latest; known != nullptr; known = known->earlier_) {
    if (known->allocator_.memory == allocator.memory) return *known;
  }
  detail::return_idle_pages(*allocator.memory, usual_idle_time);
  read_limits();
  return *(latest = new Installed(allocator, latest));
}

Installed* Installed::owner_of(const void* pointer) noexcept {
  Installed* one = latest;
  while (one != nullptr && !one->allocator_->owns(pointer)) one = one->earlier_;
  return one;
}

void Installed::follow_limits() noexcept {
  read_limits();
  for (Installed* one = latest; one != nullptr; one = one->earlier_) one->idle_.trim(*one->allocator_.memory);
}

void* Installed::allocate(std::size_t bytes, bool zeroed) const {
  require_grantable(bytes);
  void* const block =
      with_origin(*allocator_.memory, [&] { return allocator_->allocate(bytes, {.zeroed = zeroed}); });
  note_for_job(allocator_, bytes);
  return block;
}

void* Installed::reallocate(void* block, std::size_t bytes) {
  require_grantable(bytes);
  const std::size_t before = allocator_->size_of(block);
  void* const resized = with_origin(*allocator_.memory, [&] { return allocator_->reallocate(block, bytes); });
  note_for_job(allocator_, bytes);
  note_freed(resized != block ? before : before - std::min(before, bytes));
  return resized;
}

void Installed::deallocate(void* block) noexcept {
  note_freed(detail::HandleAccess::deallocate(*allocator_.memory, block));
}

detail::Operation* Installed::running_operation() const noexcept {
  RunningOperator& running = RunningOperator::of_this_thread();
  return running.allocator == allocator_.memory.get() ? &running.operation : nullptr;
}

void* Installed::allocate_tensor(std::size_t bytes) const {
  if (!serves_tensors_.load(std::memory_order_relaxed)) return allocate(bytes);
  require_grantable(bytes);
  void* const block = with_origin(*allocator_.memory, [&] {
    return detail::allocate_tensor(*allocator_.memory, bytes, running_operation());
  });
  note_for_job(allocator_, bytes);
  return block;
}

void* Installed::map_tensor_file(const char* path, std::size_t bytes) const {
  void* const block = detail::map_tensor_file(*allocator_.memory, path, bytes);
  note_for_job(allocator_, bytes);
  return block;
}

void Installed::deallocate_tensor(void* block) noexcept {
  if (!serves_tensors_.load(std::memory_order_relaxed)) return deallocate(block);
  note_freed(detail::free_tensor(*allocator_.memory, block, running_operation()));
}

void Installed::note_freed(std::size_t bytes) noexcept {
  // Threads may lose each other's bytes here, which only puts the look off.
  const std::size_t freed = freed_unseen_.load(std::memory_order_relaxed) + bytes;
  freed_unseen_.store(freed < freed_between_looks ? freed : 0, std::memory_order_relaxed);
  if (freed < freed_between_looks) return;
  idle_.keep(*allocator_.memory, freed, [&](const Stats& now) {
    return runtimes_ == 0 ? detail::IdleBound::when_replaced(now) : tightest_limit() / idle_share_of_a_limit;
  });
}

void Installed::allow_huge_pages(bool is_allowed) const noexcept {
  if (PageableMemory* const memory = PageableMemory::of(*allocator_->backend()))
    memory->allow_huge_pages(is_allowed);
}

void HostHooks::install(const PythonAllocator* allocator) {
  Installed* const next = allocator != nullptr ? &Installed::of(*allocator) : nullptr;
  if (next != nullptr) ++next->runtimes_;
  Installed* const replaced = current_.exchange(next);
  if (replaced != nullptr && --replaced->runtimes_ == 0) replaced->idle_.trim(*replaced->allocator_.memory);
}

void bind_host_hooks(nb::module_& module) {
  module.attr("torch_calls") = address_of(&torch_calls);
  module.def(
      "set_torch_allocator", [](const PythonAllocator* allocator) { torch_hooks.install(allocator); },
      "allocator"_a.none());
  module.def("follow_limits", &Installed::follow_limits);
  module.def("pause_timer", &detail::Alarm::pause_all, nb::call_guard<WithoutGil>());
  module.def("resume_timer", &detail::Alarm::resume_all);
}

}  // namespace berth::python
