#include "bench/trace/snapshot_devices.hpp"

namespace berth::bench {
namespace {

using Value = Pickle::Value;

constexpr std::size_t most_devices = 128;

}  // namespace

std::span<const Value> segments_in(const Pickle& pickle) {
  const Value root = pickle.root();
  // `torch.cuda.memory_snapshot()` gives nothing but their list.
  return pickle.items(root.kind == Value::Kind::sequence ? root : pickle.field(root, "segments"));
}

std::map<std::size_t, DeviceActivity> devices_in(const Pickle& pickle) {
  const Value root = pickle.root();
  const std::span<const Value> segments = segments_in(pickle);
  const bool has_a_segment = !segments.empty() && pickle.find(segments.front(), "total_size");
  if (!has_a_segment && !pickle.find(root, "segments") && !pickle.find(root, "device_traces"))
    throw NotATrace("it is a pickle, but not a PyTorch memory snapshot: it has no 'device_traces'");
  std::map<std::size_t, DeviceActivity> devices;
  const std::span<const Value> traces = pickle.items(pickle.field(root, "device_traces"));
  for (std::size_t device = 0; device < traces.size(); ++device) {
    for (const Value event : pickle.items(traces[device])) {
      ++devices[device].events;
      devices[device].allocations += pickle.text(pickle.field(event, "action")) == "alloc" ? 1U : 0U;
    }
  }
  for (const Value segment : segments) {
    const Value device = pickle.field(segment, "device");
    if (device.kind == Value::Kind::integer || devices.empty())
      devices[device.payload].reserved_bytes += pickle.field(segment, "total_size").payload;
  }
  if (devices.empty())
    throw TraceError(std::string("the snapshot has no recorded events and no segments. ") + how_to_record);
  if (devices.size() > most_devices)
    throw TraceError("it has more than the limit of " + std::to_string(most_devices) + " devices");
  return devices;
}

}  // namespace berth::bench
