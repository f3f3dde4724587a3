#include "bench/baselines/baselines.hpp"
#include "tools/python/native/bindings.hpp"

namespace berth::python {

Registry& registry() {
  [[maybe_unused]] static const bool has_baselines = (bench::add_baselines(default_registry()), true);
  return default_registry();
}

}  // namespace berth::python

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace berth::python;
  // An allocator that a runtime has used is never destroyed.
  nb::set_leak_warnings(false);
  module.attr("version") = std::string(berth::version());
  module.def(
      "parse_size", [](const std::string& text) { return berth::parse_size(text); }, "text"_a);
  module.def("format_size", &berth::format_size, "size"_a);
  module.def(
      "load_plugin", [](const std::string& path) { berth::load_plugin(path, registry()); }, "path"_a);
  bind_errors(module);
  bind_handles(module);
  bind_allocators(module);
  bind_policies(module);
  bind_traces(module);
  bind_host_hooks(module);
  bind_numpy_handler(module);
  bind_cuda_hooks(module);
  bind_cuda_shim_calls(module);
  bind_spill_shim_calls(module);
  bind_origins(module);
  bind_job_member(module);
}
