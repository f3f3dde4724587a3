#pragma once

#include <cstdint>
#include <string>

namespace berth::detail {

/// A driver, loaded at run time so that one binary serves machines with and without it. It is never unloaded,
/// since its threads may be running.
class DriverLibrary {
 public:
  /// Throws `Error` with `unavailable`. `advice` says how to get the driver, or a newer one.
  DriverLibrary(const char* file, std::string advice);

  /// Throws `Error` with `unavailable` if there is no such symbol.
  template <class Function>
  void bind(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(find(symbol));
  }

  /// Whether this process is a fork of the one that loaded it. The driver's threads are then gone.
  [[nodiscard]] bool is_forked() const noexcept;
  void require_not_forked() const;

 private:
  [[nodiscard]] void* find(const char* symbol) const;

  const char* file_;
  std::string advice_;
  void* handle_;
  std::uint64_t forks_;
};

}  // namespace berth::detail
