#include <fcntl.h>
#include <unistd.h>

#include <cstring>

#include "tests/cuda/stand_in/runtime/runtime.hpp"

// Handles by which another process opens an allocation or an event.

namespace berth::stand_in {
namespace {

using Kind = Allocation::Kind;

/// What a handle of memory holds. The exporter keeps the descriptor open until it frees the memory.
struct Export {
  pid_t process;
  int descriptor;
  std::uint64_t file_id;
};
static_assert(sizeof(Export) <= sizeof(cudaIpcMemHandle_t));

std::shared_ptr<SharedFile> open_export(const Export& exported) {
  const std::string path =
      "/proc/" + std::to_string(exported.process) + "/fd/" + std::to_string(exported.descriptor);
  auto file = std::make_shared<SharedFile>(open(path.c_str(), O_RDWR | O_CLOEXEC));
  require(file->label().id == exported.file_id, invalid_value, "an import of what is not exported");
  return file;
}

}  // namespace

BERTH_EXPORT cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* pointer) {
  return runtime_call(__func__, Needs::context, [&](Machine& machine) {
    const std::shared_ptr<Allocation> allocation = machine.memory.find(address_of(pointer));
    require(allocation != nullptr && allocation->kind == Kind::device, invalid_value);
    const SharedFile& file = allocation->share();
    const Export exported{getpid(), file.descriptor(), file.label().id};
    *handle = {};
    std::memcpy(handle, &exported, sizeof(exported));
  });
}

BERTH_EXPORT cudaError_t cudaIpcOpenMemHandle(void** pointer, cudaIpcMemHandle_t handle, unsigned flags) {
  return runtime_call(__func__, Needs::context, [&](Machine& machine) {
    Export exported{};
    std::memcpy(&exported, &handle, sizeof(exported));
    require(flags == cudaIpcMemLazyEnablePeerAccess, invalid_value, "bad flags for opening a handle");
    require(exported.process != getpid(), invalid_context, "a handle was opened by the process that made it");
    const std::shared_ptr<SharedFile> file = open_export(exported);
    if (const Device owner = file->label().device; owner != runtime_device()) {
      require(machine.can_be_peers(runtime_device(), owner), peer_access_unsupported);
      Machine::current().peers.assign(owner, true);
    }
    *pointer = reinterpret_cast<void*>(machine.memory.open_import(file));
  });
}

/// It waits for the device first, as `cudaFree` does.
BERTH_EXPORT cudaError_t cudaIpcCloseMemHandle(void* pointer) {
  return runtime_call(__func__, Needs::no_capture, [&](Machine& machine) {
    machine.wait_for_device(runtime_device());
    machine.memory.close_import(address_of(pointer));
  });
}

/// No process can run another's work. So the event is reached now, and the importer's always is.
BERTH_EXPORT cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t* handle, cudaEvent_t event) {
  return runtime_call(__func__, Needs::context, [&](Machine& machine) {
    const EventState& state = machine.events[event];
    require((state.flags & cudaEventInterprocess) != 0, invalid_handle,
            "an event that was not made to be shared");
    machine.wait_for(state.point);
    *handle = {};
  });
}

BERTH_EXPORT cudaError_t cudaIpcOpenEventHandle(cudaEvent_t* event, cudaIpcEventHandle_t /*handle*/) {
  return runtime_call(__func__, Needs::context, [&](Machine& /*machine*/) {
    return cuEventCreate(event, cudaEventInterprocess | cudaEventDisableTiming);
  });
}

}  // namespace berth::stand_in
