#pragma once

#include <nanobind/nanobind.h>

#include <atomic>
#include <memory>
#include <optional>

// Once Python is ending, it unwinds any other thread that asks for the GIL, which no destructor survives.
// These guards put such a thread to sleep for good instead.

namespace berth::python {

[[nodiscard]] inline bool is_python_running() noexcept { return Py_IsInitialized() != 0; }
[[noreturn]] void sleep_for_good() noexcept;

class WithGil {
 public:
  WithGil() noexcept;
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_{};
};

class WithoutGil {
 public:
  WithoutGil() noexcept : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_;
};

/// A policy in Python takes the GIL under its allocator's lock, so from then on no caller may hold both.
inline std::atomic<bool> has_python_policy{false};

/// For a short call of an allocator, where it is far cheaper to keep the GIL if that is safe.
class ShortCall {
 public:
  ShortCall() noexcept {
    if (has_python_policy && is_python_running() && PyGILState_Check() != 0) unlocked_.emplace();
  }

 private:
  std::optional<WithoutGil> unlocked_;
};

/// Shares an object whose end calls an allocator.
template <class T>
[[nodiscard]] std::shared_ptr<T> share(T object) {
  return {new T(std::move(object)), [](const T* shared) {
            if (has_python_policy && !is_python_running()) return;  // A sleeping thread may hold the lock.
            const ShortCall call;
            delete shared;
          }};
}

/// Shares a Python object with threads that lack the GIL, and with those that outlast the interpreter.
[[nodiscard]] std::shared_ptr<nanobind::object> share_python(nanobind::object object);

}  // namespace berth::python
