#include "api/c/boundary.hpp"

#include <berth/berth.hpp>

#include "core/internal/failure_note.hpp"

namespace berth::detail::c {

berth_status current_failure() noexcept {
  FailureNote& note = FailureNote::latest();
  note.set_from_current_exception(ErrorCode::backend_failure);
  return note.code;
}

void throw_null(const char* name) {
  throw Error(ErrorCode::invalid_argument, std::string("the ") + name + " is NULL");
}

void require_known_flags(std::uint64_t flags, std::uint64_t known) {
  if ((flags & ~known) == 0) return;
  throw Error(ErrorCode::invalid_argument,
              "the flags " + std::to_string(flags & ~known) + " mean nothing here");
}

AllocateOptions read_options(const berth_allocate_options* options) {
  const berth_allocate_options read = read_sized(options, "berth_allocate_options");
  require_known_flags(read.flags, BERTH_ZEROED);
  return {.alignment = read.alignment,
          .stream = read.stream != nullptr ? std::optional(stream_of(read.stream)) : std::nullopt,
          .zeroed = read.flags != 0,
          .pool = read.pool != nullptr ? std::optional<std::string_view>(read.pool) : std::nullopt,
          .reserve = read.reserve,
          .user_word = read.user_word};
}

}  // namespace berth::detail::c

const char* berth_status_name(berth_status status) {
  return status == BERTH_OK ? "ok" : to_string(static_cast<berth::ErrorCode>(status)).data();
}

const char* berth_last_error() { return berth::detail::FailureNote::latest().message.data(); }
int berth_last_driver_code() { return berth::detail::FailureNote::latest().driver_code; }
const char* berth_version() { return berth::version().data(); }
