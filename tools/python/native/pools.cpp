#include <thread>

#include "tools/python/native/bindings.hpp"

namespace berth::python {
namespace {

/// What `Allocator.pool` returns. It may be entered again, and on several threads. The GIL guards it.
struct PythonPool {
  struct Entry {
    std::thread::id thread;
    std::shared_ptr<PoolScope> scope;
  };

  void enter() {
    std::shared_ptr<PoolScope> scope = share((ShortCall(), allocator->pool(name, options)));
    entries.push_back({std::this_thread::get_id(), std::move(scope)});
  }

  void leave(const nb::args& /*exception*/) {
    auto own = std::find_if(entries.rbegin(), entries.rend(),
                            [](const Entry& entry) { return entry.thread == std::this_thread::get_id(); });
    if (own == entries.rend()) own = entries.rbegin();  // A generator may be ended by another thread.
    if (own == entries.rend()) return;
    const std::shared_ptr<PoolScope> scope = std::move(own->scope);  // Its end may drop the GIL.
    entries.erase(std::next(own).base());
  }

  PythonAllocator allocator;
  std::string name;
  PoolOptions options;
  std::vector<Entry> entries{};
};

PoolNames names_in(const nb::args& pools) {
  PoolNames list;
  for (const nb::handle pool : pools) {
    if (!nb::isinstance<nb::str>(pool))
      throw nb::type_error("name each pool by a str, as in sleep('weights', 'cache')");
    list.names.push_back(nb::cast<std::string>(pool));
  }
  return list;
}

std::size_t sleep_pools(const PythonAllocator& self, const nb::args& pools, bool keep,
                        const std::optional<std::string>& tiers, const nb::object& dir) {
  const PoolNames names = names_in(pools);
  const SleepOptions options{
      keep, tiers.value_or(""),
      dir.is_none() ? "" : nb::cast<std::string>(nb::module_::import_("os").attr("fsdecode")(dir))};
  const WithoutGil unlocked;
  return self->sleep(names, options);
}

std::size_t wake_pools(const PythonAllocator& self, const nb::args& pools, bool keep_space) {
  const PoolNames names = names_in(pools);
  const WithoutGil unlocked;
  return self->wake(names, {keep_space});
}

}  // namespace

void bind_pools(nb::module_& module, nb::class_<PythonAllocator>& type) {
  nb::class_<PoolStats>(module, "PoolStats", "A named pool's figures at one instant.")
      .def_ro("name", &PoolStats::name)
      .def_ro("asleep", &PoolStats::asleep)
      .def_ro("keeps_pages", &PoolStats::keeps_pages)
      .def_ro("live_bytes", &PoolStats::live_bytes)
      .def_ro("reserved_bytes", &PoolStats::reserved_bytes)
      .def_ro("live_blocks", &PoolStats::live_blocks)
      .def_ro("peak_live_bytes", &PoolStats::peak_live_bytes)
      .def_ro("peak_reserved_bytes", &PoolStats::peak_reserved_bytes)
      .def(
          "__eq__", [](const PoolStats& one, const PoolStats& other) { return one == other; },
          nb::is_operator())
      .def("__repr__", [](const PoolStats& pool) {
        return "<berth.PoolStats of '" + pool.name + "': live " + format_size(pool.live_bytes) +
               ", reserved " + format_size(pool.reserved_bytes) + (pool.asleep ? ", asleep>" : ">");
      });
  nb::class_<PythonPool>(module, "PoolScope", "Within `with`, it sends the thread's allocations to a pool.")
      .def("__enter__", &PythonPool::enter)
      .def("__exit__", &PythonPool::leave);

  type.def(
          "pool",
          [](const PythonAllocator& self, std::string name, std::optional<bool> keep_pages) {
            return PythonPool{self, std::move(name), {keep_pages}};
          },
          "name"_a, nb::kw_only(), "keep_pages"_a = nb::none(),
          "For `with`: this thread's allocations go to that pool, which is made if it is new. '' is the "
          "default pool.")
      .def("sleep", &sleep_pools, "pools"_a, "keep"_a = true, "tiers"_a = nb::none(), "dir"_a = nb::none(),
           "Saves these pools, or all named ones, and gives their memory back. Returns how many bytes.")
      .def("wake", &wake_pools, "pools"_a, "keep_space"_a = false,
           "Brings these pools, or all, back at the same addresses. On failure they stay asleep, whole.")
      .def(
          "pool_stats",
          [](const PythonAllocator& self, const std::string& name) { return self->pool_stats(name); },
          "name"_a, nb::call_guard<ShortCall>());
}

}  // namespace berth::python
