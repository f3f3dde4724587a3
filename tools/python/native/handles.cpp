#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>

#include <array>

#include "core/internal/allocator_access.hpp"
#include "core/internal/handle_access.hpp"
#include "tools/python/native/bindings.hpp"

namespace berth::python {
namespace {

/// Each buffer and each tensor that it exports shares `pin`, and so keeps the block still after the `with`.
struct PythonPin {
  [[nodiscard]] const std::shared_ptr<Pin>& held() const {
    if (pin == nullptr) throw nb::value_error("this pin has been released");
    return pin;
  }

  std::shared_ptr<Pin> pin;
  std::shared_ptr<Backend> backend;
  std::optional<Stream> stream;
  bool readonly;
  std::shared_ptr<Pin> kept_to_the_end{};
};

std::shared_ptr<Handle> held(const PythonHandle& self) {
  self.require_not_changing();
  if (self.handle == nullptr) throw nb::value_error("this Handle is empty: it has been reset or unbound");
  return self.handle;
}

PythonPin pin(const PythonHandle& self, std::optional<Address> stream, bool readonly) {
  const std::shared_ptr<Handle> handle = held(self);
  PythonPin result{nullptr, self.backend, stream_of(stream), readonly};
  const Access access = readonly ? Access::read : Access::read_write;
  const auto take = [&] { return share(stream ? handle->pin(*result.stream, access) : handle->pin(access)); };
  // A block on its way back may wait for a pin that another Python thread has yet to drop.
  result.pin = handle->is_resident() ? (ShortCall(), take()) : (WithoutGil(), take());
  return result;
}

std::vector<PythonPin> pin_together(const std::vector<PythonHandle>& handles, std::optional<Address> stream,
                                    const std::vector<bool>& readonly) {
  std::vector<PinRequest> requests;
  requests.reserve(handles.size());
  for (std::size_t i = 0; i < handles.size(); ++i)
    requests.emplace_back(*held(handles[i]), readonly.at(i) ? Access::read : Access::read_write);
  const WithoutGil unlocked;
  std::vector<PythonPin> pins;
  for (Pin& pin : pin_all(requests, stream_of(stream)))
    pins.push_back(
        {share(std::move(pin)), handles[pins.size()].backend, stream_of(stream), readonly[pins.size()]});
  return pins;
}

void prefetch(const PythonHandle& self) {
  const std::shared_ptr<Handle> handle = held(self);
  const WithoutGil unlocked;
  handle->prefetch();
}

void hint(const PythonHandle& self, const std::optional<std::string>& word) {
  if (word && word != "cold" && word != "keep_resident")
    throw nb::value_error("a hint is 'cold', 'keep_resident' or None");
  const std::shared_ptr<Handle> handle = held(self);
  const ShortCall call;
  handle->hint(!word ? Hint::none : word == "cold" ? Hint::cold : Hint::keep_resident);
}

void require_inside(const Handle& handle, std::size_t offset, std::size_t size) {
  if (offset <= handle.size() && size <= handle.size() - offset) return;
  throw Error(ErrorCode::invalid_argument, std::to_string(size) + " bytes at offset " +
                                               std::to_string(offset) + " are not inside a block of " +
                                               std::to_string(handle.size()));
}

void write(const PythonHandle& self, nb::handle data, std::size_t offset) {
  const std::shared_ptr<Handle> handle = held(self);
  const std::shared_ptr<Backend> backend = self.backend;
  Py_buffer view;
  if (PyObject_GetBuffer(data.ptr(), &view, PyBUF_SIMPLE) != 0) throw nb::python_error();
  const detail::AtExit release([&] { PyBuffer_Release(&view); });
  const auto size = static_cast<std::size_t>(view.len);
  require_inside(*handle, offset, size);
  const WithoutGil unlocked;
  if (size != 0) backend->write({handle->pin().get(), offset}, view.buf, size, {});
}

nb::bytes read(const PythonHandle& self, std::optional<std::size_t> wanted, std::size_t offset) {
  const std::shared_ptr<Handle> handle = held(self);
  const std::shared_ptr<Backend> backend = self.backend;
  const std::size_t size = wanted.value_or(handle->size() - std::min(offset, handle->size()));
  require_inside(*handle, offset, size);
  nb::bytes result(nullptr, size);
  char* const target = PyBytes_AsString(result.ptr());
  const WithoutGil unlocked;
  if (size != 0) backend->read(target, {handle->pin(Access::read).get(), offset}, size, {});
  return result;
}

void migrate(PythonHandle& self, const PythonAllocator& allocator, Address stream) {
  static_cast<void>(held(self));
  self.change([&](Handle& handle) {
    const WithoutGil unlocked;
    handle.migrate(*allocator.memory, pointer_at(stream));
  });
  self.backend = allocator->backend();
}

PythonHandle deep_copy(const PythonHandle& self, Address stream) {
  PythonHandle copy = self;
  const std::shared_ptr<Handle> source = held(self);
  const WithoutGil unlocked;
  copy.handle = share(source->deep_copy(pointer_at(stream)));
  return copy;
}

const char* why_no_buffer(const PythonPin& self) noexcept {
  if (self.pin == nullptr) return "this pin has been released";
  if (!self.backend->traits().host_accessible)
    return "the host cannot reach this memory; use DLPack, or the Handle's read and write";
  if (self.stream && self.backend->traits().asynchronous)
    return "this pin is for a stream; for the host, pin with none";
  return nullptr;
}

/// Some borrowers release the buffer at once, and keep only its owner. So the owner is what holds the pin.
int get_buffer(PyObject* object, Py_buffer* view, int flags) noexcept {
  PythonPin& self = *nb::inst_ptr<PythonPin>(object);
  view->obj = nullptr;
  try {
    if (const char* const fault =
            nb::inst_ready(object) ? why_no_buffer(self) : "this is no pin of a Handle") {
      PyErr_SetString(PyExc_BufferError, fault);
      return -1;
    }
    // `numpy.ndarray(buffer=pin)` asks in this way, and keeps not even the owner but the Pin object.
    if ((flags & PyBUF_ANY_CONTIGUOUS) == PyBUF_ANY_CONTIGUOUS) self.kept_to_the_end = self.pin;
    const nb::capsule owner(new std::shared_ptr<Pin>(self.pin),
                            [](void* ended) noexcept { delete static_cast<std::shared_ptr<Pin>*>(ended); });
    return PyBuffer_FillInfo(view, owner.ptr(), self.pin->get(), static_cast<Py_ssize_t>(self.pin->size()),
                             self.readonly ? 1 : 0, flags);
  } catch (...) {
    PyErr_NoMemory();
    return -1;
  }
}

/// Without one, `numpy.frombuffer` would keep the Pin object and not the buffer.
void release_buffer(PyObject* /*object*/, Py_buffer* /*view*/) noexcept {}

/// DLPack's type of device, and its number.
std::pair<int, int> dlpack_device(const PythonPin& self) {
  const BackendTraits& backend = self.backend->traits();
  if (backend.kind == "opencl") return {nb::device::opencl::value, backend.device};
  if (backend.kind == "cuda" && backend.managed) return {nb::device::cuda_managed::value, 0};
  if (backend.kind == "cuda")
    return backend.host_accessible ? std::pair(nb::device::cuda_host::value, 0)
                                   : std::pair(nb::device::cuda::value, backend.device);
  if (backend.host_accessible) return {nb::device::cpu::value, 0};
  throw nb::buffer_error("DLPack has no kind of device for this backend");
}

template <class Element>
nb::object array_over(const Pin& pin, nb::handle owner, std::pair<int, int> device) {
  const std::size_t size = pin.size();
  return nb::cast(nb::ndarray<nb::array_api, Element>(pin.get(), 1, &size, owner, nullptr,
                                                      nb::dtype<Element>(), device.first, device.second));
}

/// What a DLPack tensor owns.
struct Loan {
  explicit Loan(std::shared_ptr<Pin> lent) noexcept : pin(std::move(lent)) {}
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() {
    if (waits_at_end) detail::end_unfenced_use(*pin);
  }

  std::shared_ptr<Pin> pin;
  std::shared_ptr<Pin> on_borrowers_stream;
  /// Set if the borrower's stream may be destroyed before its tensor is, and so cannot be fenced.
  bool waits_at_end = false;
};

nb::object export_dlpack(const PythonPin& self, std::optional<std::int64_t> stream,
                         const nb::kwargs& options) {
  auto loan = std::make_unique<Loan>(self.held());
  const std::pair device = dlpack_device(self);
  if (detail::Binding* const block = detail::HandleAccess::binding(*loan->pin);
      block != nullptr && self.backend->traits().asynchronous) {
    // The borrower's stream follows this pin's work, and later moves follow the borrower's. -1 asks for
    // neither.
    const Stream theirs = stream.value_or(0) > 0 ? pointer_at(static_cast<Address>(*stream)) : nullptr;
    const WithoutGil unlocked;
    if (stream != -1) self.backend->synchronize(self.stream.value_or(Stream()));
    // OpenCL's backend keeps a queue alive for itself.
    const bool may_go = self.backend->traits().kind == "cuda" &&
                        detail::is_unattached(detail::allocator_of(*loan->pin), theirs);
    loan->on_borrowers_stream = share(detail::HandleAccess::pin(
        *block, may_go ? Stream() : theirs, self.readonly ? Access::read : Access::read_write));
    loan->waits_at_end = may_go;
  }
  const Pin& pin = *loan->pin;
  const nb::capsule owner(loan.release(), [](void* ended) noexcept { delete static_cast<Loan*>(ended); });
  const nb::object array = self.readonly ? array_over<const std::uint8_t>(pin, owner, device)
                                         : array_over<std::uint8_t>(pin, owner, device);
  return array.attr("__dlpack__")(**options);
}

}  // namespace

void bind_handles(nb::module_& module) {
  static const std::array<PyType_Slot, 3> buffer_slots{
      {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)},
       {Py_bf_releasebuffer, reinterpret_cast<void*>(release_buffer)},
       {0, nullptr}}};
  nb::class_<PythonPin>(module, "Pin", nb::type_slots(buffer_slots.data()),
                        "Holds a block still. It exports its bytes by the buffer protocol and by DLPack, and "
                        "an export keeps the pin.")
      .def_prop_ro("address", [](const PythonPin& self) { return address_of(self.held()->get()); })
      .def_prop_ro("size", [](const PythonPin& self) { return self.held()->size(); })
      .def("release", [](PythonPin& self) { self.pin.reset(); })
      .def("__enter__", [](nb::handle self) { return self; })
      .def("__exit__", [](PythonPin& self, const nb::args& /*exception*/) { self.pin.reset(); })
      .def("__dlpack_device__", &dlpack_device)
      .def("__dlpack__", &export_dlpack, "stream"_a = nb::none(), "options"_a);

  nb::class_<PythonHandle>(module, "Handle", "Owns a block, and follows it when a rebalance moves it.")
      .def_prop_ro("size", [](const PythonHandle& self) { return self.handle != nullptr ? self.size : 0; })
      .def("__bool__", [](const PythonHandle& self) { return self.handle != nullptr && self.size != 0; })
      .def("pin", &pin, "stream"_a = nb::none(), nb::kw_only(), "readonly"_a = false)
      .def("write", &write, "data"_a, nb::kw_only(), "offset"_a = 0, "Copies bytes in, on any backend.")
      .def("read", &read, "size"_a = nb::none(), nb::kw_only(), "offset"_a = 0,
           "Copies bytes out, on any backend.")
      .def_prop_ro("is_resident", [](const PythonHandle& self) { return held(self)->is_resident(); })
      .def("prefetch", &prefetch, "Starts to bring a spilled block back.")
      .def("hint", &hint, "hint"_a.none(), "'cold', 'keep_resident' or None, for a policy that spills.")
      .def("deep_copy", &deep_copy, nb::kw_only(), "stream"_a = 0)
      .def("migrate", &migrate, "allocator"_a, nb::kw_only(), "stream"_a = 0,
           "Moves the block to another allocator, with its contents.")
      .def(
          "reset",
          [](PythonHandle& self) {
            self.require_not_changing();
            self.handle.reset();
          },
          "Frees the block, now or with its last pin.");
  module.def("pin_all", &pin_together, "handles"_a, "stream"_a.none(), "readonly"_a);
}

}  // namespace berth::python
