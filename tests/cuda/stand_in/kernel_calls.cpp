#include <elf.h>

#include <cstring>

#include "tests/cuda/stand_in/machine.hpp"

namespace berth::stand_in {
namespace {

constexpr std::size_t most_parameter_bytes = 4096;
constexpr unsigned most_threads = 1024;

std::vector<std::byte> gather_parameters(const PtxKernel& kernel, void** values) {
  std::vector<std::byte> bytes;
  for (const PtxKernel::Parameter& parameter : kernel.parameters) {
    bytes.resize(parameter.offset + parameter.bytes);
    std::memcpy(&bytes[parameter.offset], *values++, parameter.bytes);
  }
  require(bytes.size() <= most_parameter_bytes, invalid_value, "parameters of over 4 KiB");
  return bytes;
}

Window window_for(Machine& machine, Device device, Address address) {
  const std::shared_ptr<Allocation> allocation = machine.memory.find(address);
  require(allocation != nullptr && allocation->is_usable, illegal_address,
          "a kernel touched memory that is not allocated");
  require(machine.can_reach(device, *allocation, address), illegal_address,
          "a kernel touched memory that is closed to its device");
  require(allocation->bytes != nullptr, illegal_address, "a kernel touched memory that has no contents");
  if (const std::shared_ptr<Mapping> mapping = allocation->mapping_at(address))
    return {mapping->address, {allocation->contents_at(mapping->address), mapping->memory->size}};
  return {allocation->address, {allocation->bytes, allocation->size}};
}

bool is_compiled(const char* image) { return std::strncmp(image, ELFMAG, SELFMAG) == 0; }

}  // namespace

Result cuModuleLoadData(CUmod_st** module, const void* image) {
  return Machine::call(__func__, Needs::no_capture, [&](Machine& machine) {
    const auto* const text = static_cast<const char*>(image);
    *module =
        machine.modules.add({Machine::current().device,
                             is_compiled(text) ? nullptr : std::make_shared<PtxKernel>(parse_ptx(text))});
  });
}

Result cuModuleUnload(CUmod_st* module) {
  return Machine::call(__func__, Needs::initialisation,
                       [&](Machine& machine) { machine.modules.erase(module); });
}

Result cuModuleGetFunction(CUfunc_st** function, CUmod_st* module, const char* name) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    const PtxKernel* const kernel = machine.modules[module].kernel.get();
    require(kernel == nullptr || kernel->name == name, not_found, "a kernel that the module lacks");
    *function = reinterpret_cast<CUfunc_st*>(module);
  });
}

Result cuLaunchKernel(CUfunc_st* function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                      unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                      CUstream_st* stream, void** parameters, void** extra) {
  return Machine::call(__func__, Needs::context, [&](Machine& machine) {
    const Module& module = machine.modules[reinterpret_cast<CUmod_st*>(function)];
    require(module.device == Machine::current().device, invalid_handle, "a kernel of another context");
    require(blocks != 0 && blocks <= INT32_MAX && threads != 0 && threads <= most_threads, invalid_value,
            "a bad grid");
    if (module.kernel == nullptr || !machine.memory.keeps_contents)
      return machine.submit_compiled_kernel(stream);
    require(blocks_y * blocks_z * threads_y * threads_z == 1 && shared_bytes == 0 && extra == nullptr,
            invalid_value, "a launch that the stand-in lacks");
    machine.submit(stream, [=, &machine, bytes = gather_parameters(*module.kernel, parameters)] {
      return [=, &machine] {
        run_ptx(*module.kernel, blocks, threads, bytes,
                [&](Address address) { return window_for(machine, module.device, address); });
      };
    });
  });
}

}  // namespace berth::stand_in
