#include <algorithm>
#include <array>
#include <cstdio>

#include "core/internal/pageable_memory.hpp"
#include "tools/python/native/host_hooks.hpp"

// NumPy's `PyDataMem_SetHandler` holds for one context, so other threads would miss it. Berth instead takes
// the place of the default handler, which every context starts with. Arrays from before then come here to be
// freed.

namespace berth::python {
namespace {

/// NumPy's `PyDataMem_Handler`, version 1. It is declared here so that one build serves every NumPy
/// from 1.22.
struct Handler {
  std::array<char, 127> name;
  std::uint8_t version;
  void* context;
  void* (*allocate)(void* context, std::size_t bytes);
  void* (*allocate_zeroed)(void* context, std::size_t count, std::size_t size);
  void* (*reallocate)(void* context, void* block, std::size_t bytes);
  void (*deallocate)(void* context, void* block, std::size_t bytes);
};

constexpr const char* capsule_name = "mem_handler";
/// Of `PyDataMem_DefaultHandler`, in NumPy's table of its C API.
constexpr std::size_t default_handler_index = 306;

HostHooks numpy_hooks;
const Handler* numpys_own = nullptr;
/// NumPy's `_get_madvise_hugepage`. Called like this, it leaves a pending exception alone.
PyCFunction read_huge_page_switch = nullptr;

void follow_huge_page_switch(const Installed& memory) noexcept {
  if (read_huge_page_switch != nullptr && PyGILState_Check() != 0)
    memory.allow_huge_pages(nb::steal(read_huge_page_switch(nullptr, nullptr)).ptr() == Py_True);
}

/// Null if NumPy's own allocator is to serve it.
void* allocate_in_berth(std::size_t bytes, bool zeroed) {
  const Installed* const current = numpy_hooks.current();
  if (current == nullptr) return nullptr;
  if (bytes >= detail::PageableMemory::large_block) follow_huge_page_switch(*current);
  return current->allocate(bytes, zeroed);
}

/// NumPy raises MemoryError for null, and takes no message. So any other cause is printed.
template <class Call>
void* or_null(Call call) noexcept {
  try {
    return call();
  } catch (const Error& error) {
    std::fprintf(stderr, "berth: NumPy gets no memory: %s\n", error.what());
    return nullptr;
  } catch (...) {
    return nullptr;
  }
}

void* allocate_array(void* /*context*/, std::size_t bytes) noexcept {
  return or_null([&] {
    void* const block = allocate_in_berth(bytes, false);
    return block != nullptr ? block : numpys_own->allocate(numpys_own->context, bytes);
  });
}

void* allocate_zeroed_array(void* /*context*/, std::size_t count, std::size_t size) noexcept {
  std::size_t bytes = 0;
  if (__builtin_mul_overflow(count, size, &bytes)) return nullptr;
  return or_null([&] {
    void* const block = allocate_in_berth(bytes, true);
    return block != nullptr ? block : numpys_own->allocate_zeroed(numpys_own->context, count, size);
  });
}

void* reallocate_array(void* context, void* block, std::size_t bytes) noexcept {
  if (block == nullptr) return allocate_array(context, bytes);
  Installed* const owner = Installed::owner_of(block);
  if (owner == nullptr) return numpys_own->reallocate(numpys_own->context, block, bytes);
  return or_null([&] { return owner->reallocate(block, std::max<std::size_t>(bytes, 1)); });
}

/// `bytes` can be wrong, so it is only passed on.
void deallocate_array(void* /*context*/, void* block, std::size_t bytes) noexcept {
  Installed* const owner = Installed::owner_of(block);
  owner != nullptr ? owner->deallocate(block) : numpys_own->deallocate(numpys_own->context, block, bytes);
}

Handler berths_own{{}, 1, nullptr, allocate_array, allocate_zeroed_array, reallocate_array, deallocate_array};

void set_allocator(const nb::capsule& c_api, nb::handle huge_page_switch, const PythonAllocator* allocator) {
  PyObject* const capsule =
      *static_cast<PyObject* const*>(static_cast<void* const*>(c_api.data())[default_handler_index]);
  if (numpys_own == nullptr)
    numpys_own = static_cast<const Handler*>(PyCapsule_GetPointer(capsule, capsule_name));
  if (numpys_own == nullptr) throw nb::python_error();
  if (PyCFunction_Check(huge_page_switch.ptr()))
    read_huge_page_switch = PyCFunction_GetFunction(huge_page_switch.ptr());
  numpy_hooks.install(allocator);
  if (allocator != nullptr) follow_huge_page_switch(*numpy_hooks.current());
  berths_own.name = allocator != nullptr ? decltype(Handler::name){"berth"} : numpys_own->name;
  if (PyCapsule_SetPointer(capsule, &berths_own) != 0) throw nb::python_error();
}

}  // namespace

void bind_numpy_handler(nb::module_& module) {
  module.def("set_numpy_allocator", &set_allocator, "c_api"_a, "huge_page_switch"_a.none(),
             "allocator"_a.none());
}

}  // namespace berth::python
