#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include <berth/allocator_interface.hpp>
#include <berth/berth.h>

#include "api/abi/sized_struct.hpp"
#include "core/internal/handle_access.hpp"

// What every function of the C API does on the way in and out.

// NOLINTNEXTLINE(readability-identifier-naming): the C API's name.
struct berth_allocator {
  std::shared_ptr<berth::AllocatorInterface> memory;
  std::atomic<std::size_t> references{1};
};

namespace berth::detail::c {

/// Leaves the message of the exception that is being handled, and returns its status.
berth_status current_failure() noexcept;
[[noreturn]] void throw_null(const char* name);

template <class Call>
[[gnu::always_inline]] inline berth_status guarded(Call call) noexcept {
  try {
    call();
    return BERTH_OK;
  } catch (...) {
    return current_failure();
  }
}

template <class T>
[[nodiscard]] T& given(T* pointer, const char* name) {
  if (pointer == nullptr) [[unlikely]] {
    throw_null(name);
  }
  return *pointer;
}

/// Stores what `make` returns, or zero if it fails.
template <class T, class Make>
[[gnu::always_inline]] inline berth_status produce(T* result, Make make) noexcept {
  try {
    T& target = given(result, "pointer for the result");
    target = make();
    return BERTH_OK;
  } catch (...) {
    if (result != nullptr) *result = T{};
    return current_failure();
  }
}

[[nodiscard]] inline AllocatorInterface& memory_of(const berth_allocator* allocator) {
  return *given(allocator, "allocator").memory;
}

[[nodiscard]] inline std::string_view text_of(const char* text, const char* name) {
  return &given(text, name);
}

[[nodiscard]] inline Stream stream_of(berth_stream stream) noexcept {
  return stream == BERTH_DEFAULT_STREAM ? Stream() : Stream(stream);
}

void require_known_flags(std::uint64_t flags, std::uint64_t known);
[[nodiscard]] AllocateOptions read_options(const berth_allocate_options* options);

inline constexpr AllocateOptions default_options{};

/// Calls `use` with the options. Those that are left out need no copy.
template <class Use>
[[gnu::always_inline]] inline auto with_options(const berth_allocate_options* options, Use use) {
  if (options == nullptr) [[likely]] {
    return use(default_options);
  }
  return use(read_options(options));
}

/// A C handle is a `Handle`'s one pointer.
[[nodiscard]] inline berth_handle* to_c_handle(Handle handle) noexcept {
  return reinterpret_cast<berth_handle*>(HandleAccess::release(handle));
}

/// A C handle as a `Handle`, for a scope. The block stays the caller's.
class Borrowed {
 public:
  explicit Borrowed(const berth_handle* handle) noexcept
      : handle_(HandleAccess::adopt(reinterpret_cast<Binding*>(const_cast<berth_handle*>(handle)))) {}
  /// `*slot` gets whatever the `Handle` holds in the end.
  explicit Borrowed(berth_handle** slot) : Borrowed(given(slot, "pointer to the handle")) { slot_ = slot; }
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;
  ~Borrowed() {
    Binding* const binding = HandleAccess::release(handle_);
    if (slot_ != nullptr) *slot_ = reinterpret_cast<berth_handle*>(binding);
  }

  [[nodiscard]] Handle& get() noexcept { return handle_; }

 private:
  Handle handle_;
  berth_handle** slot_ = nullptr;
};

}  // namespace berth::detail::c
