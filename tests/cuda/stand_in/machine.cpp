#include "tests/cuda/stand_in/machine.hpp"

#include <algorithm>
#include <deque>

#include "tests/cuda/stand_in/refusals.hpp"

namespace berth::stand_in {
namespace {

constexpr unsigned polls_before_running = 1000;

constexpr std::array features_present{has_unified_addresses, has_managed_memory, can_prefetch, can_map_pages,
                                      can_export_pages,      can_rdma_pages,     has_pools};
constexpr std::array features_absent{can_export_pages_to_fabric};

}  // namespace

Machine::Machine()
    : scheduler([this](Device device, const Failure& failure) {
        note("enqueued work", failure);
        context_of(device).fault = failure.result;
      }) {}

ThreadState& Machine::add_thread() {
  static auto* const threads = new std::deque<ThreadState>;
  const std::lock_guard guard(instance().mutex);
  return threads->emplace_back();
}

void Machine::check(const ThreadState& thread, Needs needs) {
  require(!thread.is_in_host_function, not_permitted, "a call from a stream's host function");
  if (needs == Needs::nothing) return;
  require(is_initialised, not_initialized, "a call before cuInit");
  if (needs == Needs::initialisation) return;
  const Result fault = current().fault;
  require(fault == success, fault);
  if (needs == Needs::no_capture) captures.require_none_forbids(thread, thread.capture_mode);
}

void Machine::note(const char* where, const Failure& failure) noexcept {
  if (failure.broken_rule != nullptr) note_refusal(where, failure.broken_rule);
}

PrimaryContext& Machine::context_of(Device device) {
  require(device >= 0 && device < device_count, invalid_device);
  return contexts_.at(static_cast<std::size_t>(device));
}

PrimaryContext& Machine::context_at(CUctx_st* handle) {
  for (PrimaryContext& context : contexts_) {
    if (static_cast<void*>(&context) == handle && context.references != 0) return context;
  }
  throw Failure{invalid_context, "a dead context"};
}

PrimaryContext& Machine::current() {
  const std::vector<PrimaryContext*>& stack = this_thread().contexts;
  require(!stack.empty() && stack.back()->references != 0, invalid_context, "a call with no current context");
  require(stack.back()->is_active(), context_is_destroyed, "a dead context");
  return *stack.back();
}

void Machine::activate(PrimaryContext& context) {
  if (!context.is_active()) context.id = ++last_context_id_;
}

void Machine::destroy(PrimaryContext& context) {
  const Device device = context.device;
  scheduler.run_all(device);
  scheduler.retire_queues(device);
  captures.end_all(device);
  executables.erase_if([&](const Graph& graph) { return graph.device == device; });
  streams.erase_if([&](const std::shared_ptr<Queue>& queue) { return queue->device == device; });
  events.erase_if([&](const EventState& event) { return event.device == device; });
  modules.erase_if([&](const Module& module) { return module.device == device; });
  memory.free_all_of_context(device);
  memory.on(device).notice_frees();
  for (PrimaryContext& other : contexts_) other.peers.assign(device, false);
  context = {.device = device,
             .references = context.references,
             .is_retained_by_runtime = context.is_retained_by_runtime};
}

const std::shared_ptr<Queue>& Machine::queue(CUstream_st* stream) {
  const auto handle = reinterpret_cast<std::uintptr_t>(stream);
  if (handle > per_thread_stream) return streams[stream];
  const bool is_legacy = handle != per_thread_stream;
  PrimaryContext& context = current();
  std::shared_ptr<Queue>& queue =
      is_legacy ? context.legacy_stream
                : this_thread().default_streams.at(static_cast<std::size_t>(context.device));
  if (queue == nullptr || queue->is_retired)
    queue = scheduler.make_queue(is_legacy ? Queue::Kind::legacy : Queue::Kind::blocking, context.device);
  return queue;
}

const std::shared_ptr<Queue>& Machine::own_queue(CUstream_st* stream) {
  const std::shared_ptr<Queue>& found = queue(stream);
  require(found->device == current().device, invalid_handle, "a stream of another context");
  return found;
}

Point Machine::enqueue(const std::shared_ptr<Queue>& queue, std::function<void()> run,
                       std::vector<Point> after) {
  captures.require_outside(queue);
  return scheduler.enqueue(queue, std::move(run), std::move(after));
}

void Machine::submit_compiled_kernel(CUstream_st* stream) {
  submit(stream, [] { return [] {}; });
}

void Machine::wait_for(const Point& point) {
  if (point.queue == nullptr) return;
  scheduler.run_until(point);
  for (Device device = 0; device < device_count; ++device) memory.on(device).notice_frees();
  const Result fault = context_of(point.queue->device).fault;
  require(fault == success, fault);
}

void Machine::wait_for_device(Device device) {
  scheduler.run_all(device);
  memory.on(device).notice_frees();
  const Result fault = context_of(device).fault;
  require(fault == success, fault);
}

Result Machine::poll(const Point& point, unsigned& polls) {
  if (!point.is_reached() && ++polls < polls_before_running) return not_ready;
  polls = 0;
  wait_for(point);
  return success;
}

int Machine::attribute(Device device, int attribute) {
  const auto set = settings.attributes.find({context_of(device).device, attribute});
  if (set != settings.attributes.end()) return set->second;
  if (std::count(features_present.begin(), features_present.end(), attribute) != 0) return 1;
  if (describe_hardware != nullptr) {
    if (const std::optional<int> value = describe_hardware(*this, device, attribute)) return *value;
  }
  require(std::count(features_absent.begin(), features_absent.end(), attribute) != 0, invalid_value,
          "an attribute that the stand-in lacks");
  return 0;
}

void Machine::require_feature(Device device, int attribute) {
  require(this->attribute(device, attribute) != 0, not_supported, "a feature that the device lacks");
}

bool Machine::can_be_peers(Device one, Device other) const noexcept {
  return settings.can_be_peers && one != other;
}

bool Machine::can_reach(Device device, const Allocation& allocation, Address address) {
  if (allocation.kind == Allocation::Kind::addresses) {
    const std::shared_ptr<Mapping> mapping = allocation.mapping_at(address);
    return mapping != nullptr && mapping->open_to.contains(device);
  }
  return !allocation.is_on_device() || allocation.device == device ||
         (allocation.kind != Allocation::Kind::pooled &&
          context_of(device).peers.contains(allocation.device));
}

}  // namespace berth::stand_in
