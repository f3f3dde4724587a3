#pragma once

#include <array>
#include <string_view>

#include <berth/error.hpp>

namespace berth::detail {

/// A failure in a form that needs no heap and no destructor.
struct FailureNote {
  int code = 0;  ///< An `ErrorCode`, or 0 for none.
  int driver_code = 0;
  std::array<char, 1024> message{};

  /// What this thread last told an error handler, or a caller of the C API.
  [[nodiscard]] static FailureNote& latest() noexcept;
  void set(ErrorCode error, std::string_view text, int driver = 0) noexcept;
  /// From the exception that is being handled. `other` is the code for one that is not Berth's own.
  void set_from_current_exception(ErrorCode other) noexcept;
};

}  // namespace berth::detail
