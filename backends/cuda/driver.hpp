#pragma once

#include <vector>

#include <berth/registry.hpp>

#include "backends/cuda/driver_abi.hpp"
#include "backends/support/driver_library.hpp"

namespace berth::detail::cu {

/// The functions of `libcuda.so.1`, once it is initialised.
struct Driver {
  Driver();

  DriverLibrary library;
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define BERTH_DECLARE(name, symbol, ...) Result (*name)(__VA_ARGS__) = nullptr;
  BERTH_CUDA_FUNCTIONS(BERTH_DECLARE)
#undef BERTH_DECLARE
};

/// Loads it at the first call. Throws `Error` with `unavailable` or `forked`.
[[nodiscard]] const Driver& driver();

/// Throws `OutOfMemory`, or an `Error` that keeps the result, unless it is a success.
void check(Result result, const char* call);
/// As `check`, but returns false if the driver had no memory.
[[nodiscard]] bool had_memory(Result result, const char* call);
/// Whether the context can do no more work after this.
[[nodiscard]] bool is_fatal(Result result) noexcept;

/// These throw `Error` with `unavailable`.
[[nodiscard]] int count_devices();
[[nodiscard]] Device find_device(std::uint64_t ordinal);
[[nodiscard]] std::vector<DeviceInfo> list_devices();

[[nodiscard]] inline Address address_of(const void* pointer) noexcept {
  return reinterpret_cast<std::uintptr_t>(pointer);
}
[[nodiscard]] inline Address address_of(Location location) noexcept {
  return address_of(location.segment) + location.offset;
}

}  // namespace berth::detail::cu
