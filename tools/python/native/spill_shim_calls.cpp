#include <nanobind/stl/pair.h>

#include "core/internal/allocator_access.hpp"
#include "core/internal/process_limits.hpp"
#include "tools/python/berth/spill_shim/calls.h"
#include "tools/python/native/cuda_allocators.hpp"
#include "tools/python/native/host_hooks.hpp"
#include "tools/python/native/torch_failures.hpp"

// Berth's side of spill_shim/calls.h, which says what each call does. They come with or without the GIL.

struct berth_torch_handle {  // NOLINT(readability-identifier-naming): it is declared in C.
  berth::Handle handle;
  berth::AllocatorInterface& allocator;
  bool is_on_host;
};

namespace berth::python::spill_calls {
namespace {

berth_torch_raise raise_in_spill_shim = nullptr;
void (*bind_more)() = nullptr;
decltype(detail::RuntimeThreads::team) pytorchs_team = nullptr;

// None of these is ever destroyed.
std::atomic<AllocatorInterface*> host_in_place{nullptr};  ///< Or one that only records what would spill so.
std::atomic<AllocatorInterface*> host_with_handles{nullptr};
std::atomic<CudaAllocators*> gpus{nullptr};

template <class Call>
auto for_torch(bool is_on_host, Call call) {
  return call_for_torch(raise_in_spill_shim, is_on_host ? torchs_host_shortage : torchs_cuda_shortage, call);
}

/// No other thread can be started meanwhile, since that takes one of Python's.
bool is_only_python_thread() {
  PyThreadState* const own = PyGILState_GetThisThreadState();
  return own != nullptr && PyInterpreterState_ThreadHead(PyThreadState_GetInterpreter(own)) == own &&
         PyThreadState_Next(own) == nullptr;
}

/// Any other thread would get a new team.
bool run_on_team(void (*task)(void*), void* context) {
  return RunningOperator::of_this_thread().depth != 0 && pytorchs_team(task, context);
}

void start(berth_torch_raise raise, void (*bind)(), decltype(pytorchs_team) team) {
  raise_in_spill_shim = raise;
  bind_more = bind;
  pytorchs_team = team;
}

void begin_operator(const char* name, int computing_threads) {
  static const std::size_t cores = detail::usable_cores();
  RunningOperator& running = RunningOperator::of_this_thread();
  if (running.depth++ != 0) return;
  running.allocator = host_in_place.load(std::memory_order_acquire);
  running.operation = {.name = name, .leaves_a_core_free = std::cmp_less(computing_threads, cores)};
}

void use(const berth_torch_use* uses, std::size_t count) {
  static_assert(sizeof(berth_torch_use) == sizeof(detail::TensorUse));
  RunningOperator& running = RunningOperator::of_this_thread();
  if (running.allocator == nullptr) return;
  for_torch(true, [&] {
    detail::use_tensors(*running.allocator, running.operation,
                        {reinterpret_cast<const detail::TensorUse*>(uses), count});
  });
}

void end_operator(bool has_failed) {
  RunningOperator& running = RunningOperator::of_this_thread();
  if (--running.depth != 0 || running.allocator == nullptr) return;
  running.operation.is_too_large &= !has_failed;  // One exception is on its way already.
  for_torch(true,
            [&] { detail::end_operation(*std::exchange(running.allocator, nullptr), running.operation); });
}

void* map_file(const char* path, std::size_t bytes) {
  const Installed* const current = Installed::under_torch();
  return current != nullptr ? for_torch(true, [&] { return current->map_tensor_file(path, bytes); })
                            : nullptr;
}

AllocatorInterface* with_handles_on(int device) noexcept {
  if (device < 0) return host_with_handles;
  const CudaAllocators* const all = gpus;
  const PythonAllocator* const own = all != nullptr ? all->find(device) : nullptr;
  return own != nullptr ? own->memory.get() : nullptr;
}

bool binds_on(int device) { return with_handles_on(device) != nullptr; }

berth_torch_room room(int device) {
  const AllocatorInterface& allocator = *with_handles_on(device);
  const Stats now = detail::counted_stats(allocator);
  const std::size_t available = allocator.available();
  const std::size_t resident = now.live_bytes - now.nonresident_bytes;
  return {available + std::min(resident, unlimited - available), available, now.nonresident_bytes};
}

berth_torch_handle* bind(int device, void* block) {
  return for_torch(device < 0, [&]() -> berth_torch_handle* {
    AllocatorInterface* const allocator = with_handles_on(device);
    if (allocator == nullptr) return nullptr;
    // First, so that no failure can end a Handle that has the tensor's block.
    auto bound = std::make_unique<berth_torch_handle>(berth_torch_handle{{}, *allocator, device < 0});
    bound->handle = detail::try_bind_tensor(*allocator, block);
    return bound->handle ? bound.release() : nullptr;
  });
}

void drop(berth_torch_handle* bound) { delete bound; }

void* unbind(berth_torch_handle* bound) {
  void* const block = for_torch(bound->is_on_host, [&] { return bound->allocator.unbind(bound->handle); });
  drop(bound);
  return block;
}

berth_torch_pin* pin(berth_torch_handle* bound, bool writes, void** block) {
  return for_torch(bound->is_on_host, [&] {
    if (detail::is_capturing(bound->allocator))
      throw Error(ErrorCode::capture_unsupported,
                  "a graph cannot use weights that may spill, since they move");
    auto* const held = new Pin(bound->handle.pin({}, writes ? Access::read_write : Access::read));
    *block = held->get();
    return reinterpret_cast<berth_torch_pin*>(held);
  });
}

void unpin(berth_torch_pin* held) { delete reinterpret_cast<Pin*>(held); }

bool is_resident(berth_torch_handle* bound) { return bound->handle.is_resident(); }

void prefetch(berth_torch_handle* bound) {
  for_torch(bound->is_on_host, [&] { bound->handle.prefetch(); });
}

void write_ahead(berth_torch_handle* bound) {
  for_torch(bound->is_on_host, [&] { detail::write_ahead(bound->handle); });
}

constexpr berth_torch_spill_calls table{.start = start,
                                        .least_bytes = detail::least_spillable_bytes,
                                        .begin_operator = begin_operator,
                                        .use = use,
                                        .end_operator = end_operator,
                                        .map_file = map_file,
                                        .binds_on = binds_on,
                                        .room = room,
                                        .bind = bind,
                                        .unbind = unbind,
                                        .drop = drop,
                                        .pin = pin,
                                        .unpin = unpin,
                                        .is_resident = is_resident,
                                        .prefetch = prefetch,
                                        .write_ahead = write_ahead};

/// Returns whether operators are to be watched. Otherwise saved tensors are.
bool watch_host_tensors(const PythonAllocator& allocator) {
  Installed& installed = Installed::of(allocator);
  const WithoutGil unlocked;
  AllocatorInterface& memory = *allocator.memory;
  const bool spills = spills_blocks(allocator.policy);
  const std::string obstacle =
      spills ? detail::start_spilling_in_place(memory, {is_only_python_thread, run_on_team}) : "";
  if (!obstacle.empty()) {
    detail::bind_for_runtime(memory, bind_more, "Tensors cannot spill in place, because " + obstacle + ". ");
    host_with_handles = &memory;
    return false;
  }
  installed.serve_tensors();
  host_in_place = &memory;
  return true;
}

void watch_cuda_tensors(nb::handle_t<CudaAllocators> allocators) {
  auto* const all = nb::inst_ptr<CudaAllocators>(allocators.inc_ref());
  all->bind_through(bind_more);
  gpus = all;
}

}  // namespace
}  // namespace berth::python::spill_calls

namespace berth::python {

void bind_spill_shim_calls(nb::module_& module) {
  module.attr("spill_shim_calls") = address_of(&spill_calls::table);
  module.def(
      "wants_tensors",
      [](const std::string& policy) {
        return std::pair(spills_blocks(policy), Spec::parse(policy).find("record") != nullptr);
      },
      "policy"_a, "Whether the policy spills, and whether it records.");
  module.def("watch_host_tensors", &spill_calls::watch_host_tensors, "allocator"_a);
  module.def("watch_cuda_tensors", &spill_calls::watch_cuda_tensors, "allocators"_a);
}

}  // namespace berth::python
