#include "tools/python/native/gil.hpp"

#include <unistd.h>

namespace berth::python {
namespace {

template <class Call>
void take_gil(Call call) noexcept {
  try {
    call();
  } catch (...) {
    sleep_for_good();
  }
}

}  // namespace

void sleep_for_good() noexcept {
  for (;;) pause();
}

WithGil::WithGil() noexcept {
  take_gil([this] { state_ = PyGILState_Ensure(); });
}

WithoutGil::~WithoutGil() {
  take_gil([this] { PyEval_RestoreThread(state_); });
}

std::shared_ptr<nanobind::object> share_python(nanobind::object object) {
  return {new nanobind::object(std::move(object)), [](nanobind::object* shared) {
            std::optional<WithGil> gil;
            is_python_running() ? static_cast<void>(gil.emplace()) : static_cast<void>(shared->release());
            delete shared;
          }};
}

}  // namespace berth::python
