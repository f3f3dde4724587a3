#include "tests/cuda/stand_in/controls.hpp"

#include "tests/cuda/stand_in/machine.hpp"
#include "tests/cuda/stand_in/refusals.hpp"

namespace berth::stand_in {
namespace {

/// The machine, locked until the end of the expression.
class Locked {
 public:
  Machine* operator->() const noexcept { return &Machine::instance(); }

 private:
  std::lock_guard<std::mutex> guard_{Machine::instance().mutex};
};

bool matches(std::string_view name, std::string_view pattern) {
  return pattern.starts_with('*') ? name.ends_with(pattern.substr(1)) : name == pattern;
}

std::size_t count_calls(const char* function) {
  const Locked machine;
  std::size_t total = 0;
  for (const auto& [name, state] : machine->functions)
    total += function == nullptr || matches(name, function) ? state.calls : 0;
  return total;
}

void fail(const char* function, int result, std::size_t count) {
  const Locked machine;
  machine->functions[function].failure = result;
  machine->functions[function].failures_to_come = count;
}

std::size_t count_live_objects() {
  const Locked machine;
  return machine->memory.count() + machine->events.count() + machine->modules.count() +
         machine->pools.count() + machine->pages.count();
}

bool can_reach(int device, const void* address) {
  const Locked machine;
  const std::shared_ptr<Allocation> allocation = machine->memory.find(address_of(address));
  return allocation != nullptr && machine->can_reach(device, *allocation, address_of(address));
}

bool is_rdma_capable(const void* address) {
  const Locked machine;
  const std::shared_ptr<Allocation> range = machine->memory.find(address_of(address));
  const std::shared_ptr<Mapping> mapping =
      range != nullptr ? range->mapping_at(address_of(address)) : nullptr;
  return mapping != nullptr && mapping->memory->is_rdma_capable;
}

void set_device_bytes(std::size_t bytes) {
  const Locked machine;
  for (Device device = 0; device < device_count; ++device) machine->memory.on(device).total = bytes;
}

void restore_defaults() {
  const Locked machine;
  for (Device device = 0; device < device_count; ++device) {
    machine->memory.on(device).total = default_device_bytes;
    machine->memory.on(device).held_by_others = 0;
  }
  machine->memory.keeps_contents = true;
  machine->scheduler.set_lag(as_late_as_possible);
  machine->settings = {};
}

}  // namespace

extern "C" [[gnu::visibility("default")]] constinit const Controls berth_stand_in{
    .take_refusals = take_refusals,
    .calls = count_calls,
    .fail = fail,
    .live_objects = count_live_objects,
    .used = [](int device) { return Locked()->memory.on(device).used(); },
    .peak = [](int device) { return Locked()->memory.on(device).peak(); },
    .reset_peak = [](int device) { Locked()->memory.on(device).reset_peak(); },
    .is_idle = [](int device) { return Locked()->scheduler.is_idle(device); },
    .can_reach = can_reach,
    .is_rdma_capable = is_rdma_capable,
    .set_device_count = [](int count) { Locked()->settings.visible_devices = count; },
    .set_device_bytes = set_device_bytes,
    .hold = [](int device, std::size_t bytes) { Locked()->memory.on(device).held_by_others = bytes; },
    .set_lag = [](std::size_t pieces) { Locked()->scheduler.set_lag(pieces); },
    .set_attribute =
        [](int device, int attribute, int value) {
          Locked()->settings.attributes[{device, attribute}] = value;
        },
    .set_can_be_peers = [](bool can) { Locked()->settings.can_be_peers = can; },
    .set_reuses_streams = [](bool reuses) { Locked()->settings.reuses_streams = reuses; },
    .keep_addresses_only = [] { Locked()->memory.keeps_contents = false; },
    .restore_defaults = restore_defaults};

}  // namespace berth::stand_in
