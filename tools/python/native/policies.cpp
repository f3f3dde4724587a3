#include <cxxabi.h>

#include "bench/replay/setup.hpp"
#include "tools/python/native/bindings.hpp"

// Policies that are written in Python.

namespace berth::python {
namespace {

using bench::python_plugin;

/// Keeps the collector off while any thread is in a policy: it could end a Handle of the allocator whose lock
/// is held. The GIL guards it.
class CollectorPause {
 public:
  CollectorPause() noexcept {
    if (depth++ == 0) was_on = PyGC_Disable() != 0;
  }
  CollectorPause(const CollectorPause&) = delete;
  CollectorPause& operator=(const CollectorPause&) = delete;
  ~CollectorPause() {
    if (--depth == 0 && was_on) PyGC_Enable();
  }

 private:
  static inline unsigned depth = 0;
  static inline bool was_on = false;
};

/// A `SegmentSource` that Python may keep, but use only while Berth is calling the policy.
struct PythonSource {
  [[nodiscard]] SegmentSource* operator->() const {
    if (source == nullptr || thread != PyThread_get_thread_ident())
      throw Error(ErrorCode::policy_failure, "a policy may use its source only within its own methods");
    return source;
  }

  SegmentSource* source = nullptr;
  unsigned long thread = 0;
};

class PythonPolicy final : public Policy {
 public:
  PythonPolicy(const nb::object& factory, const Options& options, SegmentSource& source) : source_(source) {
    call([&] {
      nb::dict values;
      for (const auto& [name, value] : options.values()) {
        values[name.c_str()] = value.type == OptionType::text   ? nb::cast(value.text)
                               : value.type == OptionType::flag ? nb::cast(value.number != 0)
                                                                : nb::cast(value.number);
      }
      self_ = share_python(factory(lent_, values));
    });
  }

  std::optional<Placement> place(const Request& request) override { return ask("place", request); }
  std::optional<Placement> grow(const Request& request) override { return ask("grow", request); }
  std::optional<Placement> resize(const Placement& placement, std::size_t size) override {
    return ask("resize", placement, size);
  }
  void release(const Placement& placement) override {
    call([&] { self_->attr("release")(Placement(placement)); });
  }
  void trim(std::size_t bytes) override {
    call([&] { self_->attr("trim")(bytes); });
  }

 private:
  template <class... Arguments>
  std::optional<Placement> ask(const char* method, Arguments... arguments) {
    std::optional<Placement> placement;
    call([&] {
      const nb::object result = self_->attr(method)(std::move(arguments)...);
      if (!nb::try_cast(result, placement))
        throw std::runtime_error(std::string(method) + " returned " + nb::repr(result).c_str() +
                                 ", not a Placement or None");
    });
    return placement;
  }

  template <class Call>
  void call(Call body) {
    if (!is_python_running()) return;
    const WithGil gil;
    const CollectorPause paused;
    const detail::AtExit leave([this] { lent_->source = nullptr; });
    *lent_ = {&source_, PyThread_get_thread_ident()};
    try {
      body();
    } catch (const abi::__forced_unwind&) {
      sleep_for_good();
    } catch (const nb::python_error& error) {
      if (error.matches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();
      throw std::runtime_error(nb::cast<std::string>(
          nb::module_::import_("berth._policy").attr("describe_failure")(error.value())));
    }
  }

  SegmentSource& source_;
  std::shared_ptr<PythonSource> lent_ = std::make_shared<PythonSource>();
  std::shared_ptr<nb::object> self_;
};

OptionInfo option_with_default(const std::string& name, nb::handle value) {
  if (nb::isinstance<nb::bool_>(value)) return {name, OptionType::flag, nb::cast<bool>(value) ? "on" : "off"};
  return {name, nb::isinstance<nb::int_>(value) ? OptionType::size : OptionType::text,
          nb::str(value).c_str()};
}

void add_policy(const std::string& name, const std::string& summary, bool needs_capacity,
                const nb::dict& defaults, const nb::callable& factory) {
  PolicyInfo info{.name = name,
                  .summary = summary,
                  .needs_capacity = needs_capacity,
                  .plugin = std::string(python_plugin)};
  for (const auto& [key, value] : defaults)
    info.options.push_back(option_with_default(nb::cast<std::string>(key), value));
  info.make = [shared = share_python(factory)](const Options& options, SegmentSource& source) {
    return std::make_unique<PythonPolicy>(*shared, options, source);
  };
  has_python_policy = true;
  registry().add_policy(std::move(info));
}

}  // namespace

void require_native_policy(const std::string& spec) {
  const std::string name = Spec::parse(spec).name;
  for (const PolicyInfo& policy : registry().policies()) {
    if (policy.name != name || policy.plugin != python_plugin) continue;
    throw Error(ErrorCode::unsupported,
                "a policy in Python cannot stand under a runtime, whose threads free blocks "
                "with and without the GIL; record a trace and replay it instead");
  }
}

void bind_policies(nb::module_& module) {
  nb::class_<Request>(module, "Request", "A block to be placed.")
      .def_ro("size", &Request::size)
      .def_ro("alignment", &Request::alignment)
      .def_ro("stream", &Request::stream);
  nb::class_<Segment>(module, "Segment", "One piece of memory from the backend.")
      .def_ro("id", &Segment::id)
      .def_ro("size", &Segment::size)
      .def("aligned", &Segment::aligned, "offset"_a, "alignment"_a,
           "The first offset from this one on that has the alignment.");
  nb::class_<Placement>(module, "Placement", "Where a block stands.")
      .def(
          "__init__",
          [](Placement* self, SegmentId segment, std::size_t offset, std::size_t size) {
            new (self) Placement{size, offset, segment};
          },
          "segment"_a, "offset"_a, "size"_a)
      .def_ro("segment", &Placement::segment)
      .def_ro("offset", &Placement::offset)
      .def_ro("size", &Placement::size);
  nb::class_<PythonSource>(module, "SegmentSource", "How a policy gets memory.")
      .def(
          "acquire",
          [](const PythonSource& self, std::size_t size, std::size_t alignment) {
            return self->acquire(size, alignment);
          },
          "size"_a, "alignment"_a = 0, "None if the capacity or the backend refuses.")
      .def(
          "release", [](const PythonSource& self, SegmentId segment) { self->release(segment); }, "segment"_a)
      .def_prop_ro("capacity", [](const PythonSource& self) { return unless_unlimited(self->capacity()); })
      .def_prop_ro("room", [](const PythonSource& self) { return unless_unlimited(self->room()); })
      .def_prop_ro("alignment", [](const PythonSource& self) { return self->alignment(); });
  module.def("add_policy", &add_policy, "name"_a, "summary"_a, "needs_capacity"_a, "defaults"_a, "factory"_a);
}

}  // namespace berth::python
