#include "core/internal/allocator_access.hpp"
#include "core/internal/tensor_access.hpp"
#include "tools/python/native/bindings.hpp"
#include "tools/python/native/origins.hpp"

namespace berth::python {
namespace {

using Short = nb::call_guard<ShortCall>;
using Long = nb::call_guard<WithoutGil>;
using Self = const PythonAllocator&;
using MaybeStream = std::optional<Address>;
using MaybePool = const std::optional<std::string>&;

void bind_figures(nb::module_& module) {
  nb::class_<Stats>(module, "Stats", "An allocator's figures at one instant. They are exact.")
      .def_ro("live_bytes", &Stats::live_bytes)
      .def_ro("reserved_bytes", &Stats::reserved_bytes)
      .def_ro("live_blocks", &Stats::live_blocks)
      .def_ro("peak_live_bytes", &Stats::peak_live_bytes)
      .def_ro("peak_reserved_bytes", &Stats::peak_reserved_bytes)
      .def_ro("largest_free_bytes", &Stats::largest_free_bytes)
      .def_ro("moved_bytes", &Stats::moved_bytes)
      .def_ro("remapped_bytes", &Stats::remapped_bytes)
      .def_ro("copied_bytes", &Stats::copied_bytes)
      .def_ro("spilled_bytes", &Stats::spilled_bytes)
      .def_ro("restored_bytes", &Stats::restored_bytes)
      .def_ro("nonresident_bytes", &Stats::nonresident_bytes)
      .def_ro("planned_allocations", &Stats::planned_allocations)
      .def_ro("unplanned_allocations", &Stats::unplanned_allocations)
      .def_ro("backend_calls", &Stats::backend_calls)
      .def_ro("driver_calls", &Stats::driver_calls)
      .def_ro("host_waits", &Stats::host_waits)
      .def_ro("misuses", &Stats::misuses)
      .def(
          "__eq__", [](const Stats& one, const Stats& other) { return one == other; }, nb::is_operator())
      .def("__repr__", [](const Stats& stats) {
        return "<berth.Stats: live " + format_size(stats.live_bytes) + " (peak " +
               format_size(stats.peak_live_bytes) + "), reserved " + format_size(stats.reserved_bytes) +
               " (peak " + format_size(stats.peak_reserved_bytes) + ")>";
      });
  nb::class_<RebalanceResult>(module, "RebalanceResult", "What one rebalance did.")
      .def_ro("moved_bytes", &RebalanceResult::moved_bytes)
      .def_ro("moved_blocks", &RebalanceResult::moved_blocks)
      .def_ro("skipped_pinned", &RebalanceResult::skipped_pinned)
      .def_ro("freed_bytes", &RebalanceResult::freed_bytes)
      .def_ro("complete", &RebalanceResult::complete);
}

/// Unlike C++'s, it raises the misuse.
void deallocate(Self self, Address address) {
  if (address == 0) return;
  detail::require_raw_block(*self.memory, pointer_at(address));
  self->deallocate(pointer_at(address));
}

Address unbind(Self self, PythonHandle& wrapper) {
  if (wrapper.handle == nullptr) return 0;
  void* const block = wrapper.change([&](Handle& handle) {
    const ShortCall call;
    return self->unbind(handle);
  });
  wrapper.handle.reset();
  return address_of(block);
}

void set_pressure_callback(Self self, std::optional<nb::callable> callable) {
  PressureCallback callback;
  if (callable) {
    callback = [shared = share_python(*callable)](const Pressure& pressure) {
      if (!is_python_running()) return false;
      const WithGil gil;
      return static_cast<bool>(nb::bool_((*shared)(pressure.requested_bytes)));
    };
  }
  const ShortCall call;
  self->set_pressure_callback(std::move(callback));
}

void bind_raw_blocks(nb::class_<PythonAllocator>& type) {
  type.def(
          "allocate",
          [](Self self, std::size_t size, std::size_t alignment, MaybeStream stream, bool zeroed,
             MaybePool pool, std::size_t reserve) {
            return address_of(self->allocate(size, {alignment, stream_of(stream), zeroed, pool, reserve}));
          },
          "size"_a, nb::kw_only(), "alignment"_a = 0, "stream"_a = nb::none(), "zeroed"_a = false,
          "pool"_a = nb::none(), "reserve"_a = 0, Short(),
          "The address of a raw block, which never moves. `try_resize` can grow it up to `reserve`.")
      .def(
          "try_resize",
          [](Self self, Address address, std::size_t size) {
            return self->try_resize(pointer_at(address), size);
          },
          "address"_a, "size"_a, Short(), "Resizes a raw block where it stands, or returns False.")
      .def(
          "reallocate",
          [](Self self, Address address, std::size_t size, MaybeStream stream) {
            return address_of(self->reallocate(pointer_at(address), size, {.stream = stream_of(stream)}));
          },
          "address"_a, "size"_a, nb::kw_only(), "stream"_a = nb::none(), Short())
      .def("deallocate", &deallocate, "address"_a, Short())
      .def(
          "owns", [](Self self, Address address) { return self->owns(pointer_at(address)); }, "address"_a,
          Short(), "Whether a live block starts at this address.")
      .def(
          "size_of", [](Self self, Address address) { return self->size_of(pointer_at(address)); },
          "address"_a, Short())
      .def(
          "record_stream",
          [](Self self, Address address, Address stream) {
            self->record_stream(pointer_at(address), pointer_at(stream));
          },
          "address"_a, "stream"_a, Short(), "Says that a raw block is also used on this stream.");
}

void bind_bound_blocks(nb::class_<PythonAllocator>& type) {
  type.def(
          "make_handle",
          [](Self self, std::size_t size, std::size_t alignment, MaybeStream stream, bool zeroed,
             MaybePool pool) {
            return PythonHandle(self->make_handle(size, {alignment, stream_of(stream), zeroed, pool}), self);
          },
          "size"_a, nb::kw_only(), "alignment"_a = 0, "stream"_a = nb::none(), "zeroed"_a = false,
          "pool"_a = nb::none(), Short(), "A block that may move while it has no pin.")
      .def(
          "bind",
          [](Self self, Address address) {
            Handle handle;
            self->bind(pointer_at(address), handle);
            return PythonHandle(std::move(handle), self);
          },
          "address"_a, Short(), "Gives a raw block to a new Handle. The address is stale from here on.")
      .def("unbind", &unbind, "handle"_a,
           "Empties a Handle, and returns the address of its block, which is raw again.")
      .def(
          "rebalance",
          [](Self self, std::optional<std::size_t> max_bytes, Address stream,
             std::optional<std::size_t> free_bytes) {
            return self->rebalance(
                {max_bytes.value_or(unlimited), pointer_at(stream), free_bytes.value_or(unlimited)});
          },
          nb::kw_only(), "max_bytes"_a = nb::none(), "stream"_a = 0, "free_bytes"_a.none() = 0, Long(),
          "Compacts the Handles that have no pin. Under `tiered` it first spills `free_bytes`; None is all.");
}

}  // namespace

bool spills_blocks(const std::string& spec) {
  const std::string name = Spec::parse(spec).name;
  return std::ranges::any_of(registry().policies(), [&](const PolicyInfo& policy) {
    return policy.name == name && policy.spills_blocks();
  });
}

PythonAllocator::PythonAllocator(std::shared_ptr<Backend> made, std::string backend_spec,
                                 std::string policy_spec, bool is_for_tensors)
    : backend(std::move(backend_spec)), policy(std::move(policy_spec)) {
  Spec spec = Spec::parse(policy);
  if (is_for_tensors && spills_blocks(policy)) detail::use_pages_by_default(spec);
  if (spec.find("record") != nullptr) may_record = true;
  const auto owner = share(registry().make_allocator(std::move(made), to_string(spec)));
  memory = {owner, owner->get()};
}

void bind_allocators(nb::module_& module) {
  bind_figures(module);
  nb::class_<PythonAllocator> type(module, "Allocator",
                                   "One policy on one backend. Every method is thread-safe.");
  bind_raw_blocks(type);
  bind_bound_blocks(type);
  bind_pools(module, type);
  type.def_ro("backend", &PythonAllocator::backend)
      .def_ro("policy", &PythonAllocator::policy)
      .def(
          "trim", [](Self self, std::size_t keep_bytes) { return self->trim({keep_bytes}); }, nb::kw_only(),
          "keep_bytes"_a = 0, Long(), "Gives idle memory back, and returns how many bytes.")
      .def(
          "available", [](Self self) { return unless_unlimited(self->available()); }, Short(),
          "The free bytes under the capacity, or None if there is no limit.")
      .def(
          "stats", [](Self self) { return self->stats(); }, Short())
      .def(
          "mark_step", [](Self self) { self->mark_step(); }, Short(),
          "Says that a step of a repeating workload has ended.")
      .def(
          "reset_peaks", [](Self self) { self->reset_peaks(); }, Short())
      .def(
          "snapshot",
          [](Self self) {
            const std::string json = (ShortCall(), to_json(self->snapshot()));
            return nb::module_::import_("json").attr("loads")(json);
          },
          "The whole layout, as plain data.")
      .def(
          "attach_stream", [](Self self, Address stream) { self->attach_stream(pointer_at(stream)); },
          "stream"_a, Short())
      .def(
          "detach_stream", [](Self self, Address stream) { self->detach_stream(pointer_at(stream)); },
          "stream"_a, Long())
      .def("set_pressure_callback", &set_pressure_callback, "callback"_a.none(),
           "It gets the size of a request that is about to fail, and returns whether it has freed anything.")
      .def("__repr__",
           [](Self self) { return "<berth.Allocator: " + self.policy + " on " + self.backend + ">"; });

  module.def(
      "make_allocator",
      [](const std::string& backend, const std::string& policy) {
        return PythonAllocator(registry().make_backend(backend), backend, policy);
      },
      "backend"_a, "policy"_a, Long(), "Such as make_allocator('host', 'compacting:capacity=1GiB').");
  module.def(
      "make_allocator_for_tensors",
      [](const std::string& backend, const std::string& policy) {
        return PythonAllocator(registry().make_backend(backend), backend, policy, true);
      },
      "backend"_a, "policy"_a, Long());
}

}  // namespace berth::python
