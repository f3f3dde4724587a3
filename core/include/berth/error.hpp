#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <new>
#include <stdexcept>
#include <string>
#include <string_view>

#include <berth/detail/api.hpp>

BERTH_BEGIN_API
namespace berth {

/// Why a call failed. The numbers never change.
enum class ErrorCode : int {
  out_of_memory = 1,

  // Misuse: the call changed nothing, and `Stats::misuses` counts it.
  foreign_pointer = 10,   ///< The pointer did not come from this allocator.
  interior_pointer = 11,  ///< The pointer is inside a block, not at its start.
  bound_pointer = 12,     ///< The block belongs to a Handle, so only the Handle may free or resize it.
  already_free = 13,      ///< The block was freed before.
  already_bound = 14,     ///< The block is bound to another Handle.
  handle_not_empty = 15,  ///< The Handle already holds a block.
  block_pinned = 16,      ///< A block cannot be unbound while it has a pin.
  foreign_handle = 17,    ///< The Handle belongs to another allocator.
  size_overflow = 18,     ///< No object can have this size.
  bad_alignment = 19,     ///< The alignment is not a power of two, or is over 1 GiB.
  leak = 20,              ///< The allocator ended while raw blocks were live.
  pool_asleep = 21,       ///< The pool of the block, or of the request, must be woken first.

  // Damage that `check=on` has found. `Stats::misuses` counts it too.
  overrun = 30,           ///< The guard bytes after a block were overwritten.
  write_after_free = 31,  ///< Memory was written after its block was freed, or had moved away.

  // Setting an allocator up, and using `copy` and `Buffer`.
  invalid_argument = 40,
  invalid_spec = 41,
  unknown_backend = 42,
  unknown_policy = 43,
  name_taken = 44,
  unsupported = 45,   ///< The backend lacks something that the policy or the call needs.
  unavailable = 46,   ///< This machine lacks the backend's driver, or the device.
  being_edited = 47,  ///< The `Buffer`'s elements are elsewhere until the view from its `edit` ends.
  plugin_not_found = 48,
  plugin_invalid = 49,  ///< The file cannot be loaded, is no plugin, or has an incomplete table.
  plugin_version = 50,  ///< The plugin is for a version of the plugin ABI that this library lacks.

  // Failures below the core.
  policy_failure = 60,       ///< A policy threw, or gave a place that the core refused.
  backend_failure = 61,      ///< A backend call failed; the allocator goes on working.
  device_lost = 62,          ///< The device failed; every later call says so.
  forked = 63,               ///< A device allocator was used in a forked child.
  capture_unsupported = 64,  ///< The stream is being captured into a graph.
  file_failure = 65,         ///< A file could not be made or written, or a spill file is damaged.
  callback_failure = 66,     ///< An `Observer` threw.
};

/// The enumerator's name, such as "already_free".
[[nodiscard]] std::string_view to_string(ErrorCode code) noexcept;

/// A driver's own account of a failure.
struct DriverStatus {
  int code = 0;             ///< A `CUresult` or a `cl_int`; 0 if no driver call failed.
  std::string_view name{};  ///< Such as "CUDA_ERROR_ILLEGAL_ADDRESS". It must be in static storage.
};

/// Every failure but running out of memory.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message, DriverStatus driver = {})
      : std::runtime_error(message), code_(code), driver_(driver) {}

  [[nodiscard]] ErrorCode code() const noexcept { return code_; }
  [[nodiscard]] int driver_code() const noexcept { return driver_.code; }
  [[nodiscard]] std::string_view driver_name() const noexcept { return driver_.name; }

 private:
  ErrorCode code_;
  DriverStatus driver_;
};

/// The allocator's state when a request failed.
struct Shortage {
  std::size_t requested_bytes = 0;
  std::size_t live_bytes = 0;
  std::size_t pinned_bytes = 0;
  std::size_t reserved_bytes = 0;
  std::size_t largest_free_bytes = 0;
};

/// A request that nothing could serve. It is not an `Error`, so that code which catches `std::bad_alloc`
/// or `std::exception` catches it without ambiguity. Copying one needs no heap.
class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(std::string_view message, const Shortage& shortage = {}) noexcept
      : shortage_(shortage) {
    message.copy(message_.data(), message_.size() - 1);
  }

  [[nodiscard]] const char* what() const noexcept override { return message_.data(); }
  // NOLINTNEXTLINE(readability-convert-member-functions-to-static): it mirrors Error::code.
  [[nodiscard]] ErrorCode code() const noexcept { return ErrorCode::out_of_memory; }
  [[nodiscard]] const Shortage& shortage() const noexcept { return shortage_; }

 private:
  std::array<char, 512> message_{};
  Shortage shortage_;
};

/// Hears of the errors in calls that cannot throw. It runs unlocked, on the thread that made the call.
using ErrorHandler = std::function<void(const Error&)>;

}  // namespace berth
BERTH_END_API
