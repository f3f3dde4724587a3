#include <nanobind/stl/map.h>

#include <functional>

#include "tools/python/native/cuda_allocators.hpp"
#include "tools/python/native/torch_failures.hpp"

// The functions that PyTorch's pluggable CUDA allocator calls, with or without the GIL. They serve the
// versions that `cuda_shim` does not.

namespace berth::python {
namespace {

/// Set once, before PyTorch is given the hooks, and never destroyed.
CudaAllocators* torch_allocators = nullptr;
berth_torch_raise raise_in_torch = nullptr;

template <class Call>
auto for_torch(Call call) {
  return call_for_torch(raise_in_torch, torchs_cuda_shortage, call);
}

void* allocate_tensor(std::size_t bytes, int device, void* stream, bool lasts) {
  return for_torch([&] { return torch_allocators->allocate_trusting_stream(device, bytes, stream, lasts); });
}

void free_tensor(void* block) { torch_allocators->deallocate(block); }

constexpr berth_torch_cuda_calls calls_for_shim{allocate_tensor, free_tensor};

void* allocate_hook(std::size_t bytes, int device, void* stream) {
  return allocate_tensor(bytes, device, stream, false);
}

void free_hook(void* block, std::size_t /*bytes*/, int /*device*/, void* /*stream*/) { free_tensor(block); }

void record_stream_hook(void* block, void* stream) {
  for_torch([&] { torch_allocators->record_stream(block, stream); });
}

void empty_cache_hook() {
  for_torch([] {
    torch_allocators->for_each([](int /*device*/, const PythonAllocator& allocator) { allocator->trim(); });
  });
}

/// A graph would go on using blocks that Berth has since given to others.
void begin_capture_hook(int /*device*/, std::pair<unsigned long long, unsigned long long> /*pool*/,
                        // NOLINTNEXTLINE(performance-unnecessary-value-param): PyTorch's signature.
                        std::function<bool(void*)> /*filter*/) {
  for_torch([] {
    throw Error(ErrorCode::capture_unsupported, "CUDA graphs and memory pools need PyTorch's own allocator");
  });
}

template <class Function>
Address code_of(Function* function) {
  return reinterpret_cast<Address>(function);
}

std::map<std::string, Address> connect_torch(nb::handle_t<CudaAllocators> allocators, Address raise) {
  if (torch_allocators != nullptr)
    throw Error(ErrorCode::unsupported, "PyTorch's CUDA allocator can be set only once");
  torch_allocators = nb::inst_ptr<CudaAllocators>(allocators.inc_ref());
  raise_in_torch = reinterpret_cast<berth_torch_raise>(raise);
  return {{"allocate", code_of(allocate_hook)},           {"free", code_of(free_hook)},
          {"record_stream", code_of(record_stream_hook)}, {"empty_cache", code_of(empty_cache_hook)},
          {"begin_capture", code_of(begin_capture_hook)}, {"calls_for_shim", address_of(&calls_for_shim)}};
}

}  // namespace

void bind_cuda_hooks(nb::module_& module) {
  nb::class_<CudaAllocators>(module, "CudaAllocators")
      .def(nb::init<const std::string&, bool>(), "policy"_a, "counts_for_job"_a = false)
      .def_prop_ro("policy", &CudaAllocators::policy)
      .def("at", &CudaAllocators::at, "device"_a, nb::rv_policy::reference_internal)
      .def(
          "allocate",
          [](CudaAllocators& self, int device, std::size_t size, Address stream) {
            return address_of(self.allocate(device, size, pointer_at(stream)));
          },
          "device"_a, "size"_a, "stream"_a, nb::call_guard<ShortCall>())
      .def("made", [](const CudaAllocators& self) {
        std::map<int, PythonAllocator> made;
        self.for_each([&](int device, const PythonAllocator& allocator) { made.emplace(device, allocator); });
        return made;
      });
  module.def("connect_torch_cuda", &connect_torch, "allocators"_a, "raise_in_torch"_a);
}

}  // namespace berth::python
