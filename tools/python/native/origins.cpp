#include "tools/python/native/origins.hpp"

#include "bench/trace/trace.hpp"
#include "tools/python/berth/spill_shim/calls.h"
#include "tools/python/native/cuda_allocators.hpp"
#include "tools/python/native/host_hooks.hpp"
#include "tools/python/native/python_stacks.hpp"

namespace berth::python::origins {
namespace {

using detail::Category;

/// What this thread is allocating for.
struct Work {
  bool is_an_operator = false;
  const detail::StackFrame* stack = nullptr;
  Category results = Category::other;
  /// That the operator has allocated.
  std::vector<std::pair<const AllocatorInterface*, const void*>> blocks;
};

// Neither is ever destroyed.
std::atomic<const CudaAllocators*> gpus{nullptr};
std::atomic<PyTypeObject*> parameter_type{nullptr};

/// Null once the thread is ending.
Work* work_of_this_thread() noexcept {
  static constinit thread_local bool has_ended = false;
  struct Owner {
    ~Owner() { has_ended = true; }
    Work work;
  };
  static thread_local Owner owner;
  return has_ended ? nullptr : &owner.work;
}

/// Null unless it records. The host is device -1.
const AllocatorInterface* recorder_on(int device) noexcept {
  const PythonAllocator* found = nullptr;
  if (const Installed* const host = Installed::under_torch(); host != nullptr && device < 0)
    found = &host->allocator();
  if (const CudaAllocators* const all = gpus; all != nullptr && device >= 0) found = all->find(device);
  return found != nullptr && detail::is_recording(*found->memory) ? found->memory.get() : nullptr;
}

/// The GIL is taken here, and not in the allocator: an operator may hold a lock there, such as that of a
/// random generator, which another thread waits for with the GIL.
void begin_operator(const char* name, int results) noexcept {
  Work* const work = work_of_this_thread();
  if (work == nullptr) return;
  work->is_an_operator = true;
  work->results = static_cast<Category>(results);
  work->stack = nullptr;
  if (!is_python_running() || PyGILState_GetThisThreadState() == nullptr) return;
  try {
    const WithGil gil;
    work->stack = PythonStack::of_this_thread().with_operator(name).frame();
  } catch (const std::bad_alloc&) {
    // Its blocks go without a stack.
  }
}

/// What it has freed again was only its workspace.
void end_operator() noexcept {
  Work* const work = work_of_this_thread();
  if (work == nullptr) return;
  for (const auto& [allocator, block] : work->blocks) detail::set_category(*allocator, block, work->results);
  work->blocks.clear();
  work->is_an_operator = false;
}

int category_of(int device, const void* block) noexcept {
  const AllocatorInterface* const allocator = recorder_on(device);
  return static_cast<int>(allocator != nullptr ? detail::category_of(*allocator, block) : Category::other);
}

void set_category(int device, const void* block, int category) noexcept {
  if (const AllocatorInterface* const allocator = recorder_on(device))
    detail::set_category(*allocator, block, static_cast<Category>(category));
}

bool is_a_parameter(void* object) noexcept {
  return object != nullptr && is_python_running() && PyType_IsSubtype(Py_TYPE(object), parameter_type) != 0;
}

void end_step() {
  if (const AllocatorInterface* const host = recorder_on(-1)) detail::record_end_of_step(*host);
  if (const CudaAllocators* const all = gpus)
    all->for_each(
        [](int /*device*/, const PythonAllocator& one) { detail::record_end_of_step(*one.memory); });
}

static_assert(BERTH_TORCH_ACTIVATION == static_cast<int>(Category::activation));
constexpr berth_torch_origin_calls table{begin_operator, end_operator, category_of, set_category,
                                         is_a_parameter};

}  // namespace
}  // namespace berth::python::origins

namespace berth::python {

void note_stack(const AllocatorInterface& allocator) noexcept try {
  origins::Work* const work = origins::work_of_this_thread();
  if (work == nullptr) return;
  if (!work->is_an_operator) {
    work->results = detail::Category::other;
    if (!detail::is_recording(allocator) || !is_python_running() || PyGILState_Check() == 0) return;
    PythonStack& stack = PythonStack::of_this_thread();
    work->stack = stack.with_called_function().frame();
    if (stack.is_in_compiled_forward_pass()) work->results = detail::Category::activation;
  }
  detail::stack_of_this_thread() = work->stack;
} catch (const std::bad_alloc&) {
  // The block goes without a stack.
}

void note_block(const AllocatorInterface& allocator, const void* block) noexcept try {
  detail::stack_of_this_thread() = nullptr;
  origins::Work* const work = origins::work_of_this_thread();
  if (work == nullptr || block == nullptr || work->results == detail::Category::other) return;
  if (!work->is_an_operator) return detail::set_category(allocator, block, work->results);
  work->blocks.emplace_back(&allocator, block);
} catch (const std::bad_alloc&) {
  // The block goes without a category.
}

void bind_origins(nb::module_& module) {
  const nb::call_guard<WithoutGil> unlocked;
  module.def(
      "origin_calls",
      [](nb::type_object parameter_type) {
        origins::parameter_type = reinterpret_cast<PyTypeObject*>(parameter_type.release().ptr());
        return address_of(&origins::table);
      },
      "parameter_type"_a);
  module.def(
      "note_cuda_origins",
      [](nb::handle_t<CudaAllocators> allocators) {
        origins::gpus = nb::inst_ptr<CudaAllocators>(allocators.inc_ref());
      },
      "allocators"_a);
  module.def("record_end_of_step", &origins::end_step, unlocked);
  module.def(
      "recording_path",
      [](const PythonAllocator& allocator) { return detail::recording_path(*allocator.memory); },
      "allocator"_a, unlocked);
  module.def(
      "start_recording",
      [](const PythonAllocator& allocator, const std::string& pattern, const std::string& gap) {
        may_record = true;
        detail::start_recording(*allocator.memory, pattern, std::string(bench::gap_warning) + gap);
      },
      "allocator"_a, "pattern"_a, "gap"_a, unlocked);
  module.def(
      "stop_recording", [](const PythonAllocator& allocator) { detail::stop_recording(*allocator.memory); },
      "allocator"_a, unlocked);
}

}  // namespace berth::python
