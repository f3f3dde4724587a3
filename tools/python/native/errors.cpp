#include "bench/trace/trace.hpp"
#include "core/internal/text.hpp"
#include "tools/python/native/bindings.hpp"

namespace berth::python {
namespace {

/// The classes are in `berth._errors`.
template <class... Arguments>
void set_error(const char* name, const char* message, Arguments... arguments) {
  const nb::object type = nb::module_::import_("berth._errors").attr(name);
  PyErr_SetObject(type.ptr(), type(detail::printable(message), arguments...).ptr());
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const OutOfMemory& error) {
    set_error("OutOfMemory", error.what(), error.shortage().requested_bytes);
  } catch (const Error& error) {
    set_error("Error", error.what(), std::string(to_string(error.code())));
  } catch (const bench::TraceError& error) {
    set_error("TraceError", error.what());
  }
}

}  // namespace

void bind_errors(nb::module_& /*module*/) { nb::register_exception_translator(translate); }

}  // namespace berth::python
