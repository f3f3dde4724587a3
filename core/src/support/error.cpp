#include <berth/error.hpp>

namespace berth {

std::string_view to_string(ErrorCode code) noexcept {
  // clang-format off
  switch (code) {
    case ErrorCode::out_of_memory: return "out_of_memory";
    case ErrorCode::foreign_pointer: return "foreign_pointer";
    case ErrorCode::interior_pointer: return "interior_pointer";
    case ErrorCode::bound_pointer: return "bound_pointer";
    case ErrorCode::already_free: return "already_free";
    case ErrorCode::already_bound: return "already_bound";
    case ErrorCode::handle_not_empty: return "handle_not_empty";
    case ErrorCode::block_pinned: return "block_pinned";
    case ErrorCode::foreign_handle: return "foreign_handle";
    case ErrorCode::size_overflow: return "size_overflow";
    case ErrorCode::bad_alignment: return "bad_alignment";
    case ErrorCode::leak: return "leak";
    case ErrorCode::pool_asleep: return "pool_asleep";
    case ErrorCode::overrun: return "overrun";
    case ErrorCode::write_after_free: return "write_after_free";
    case ErrorCode::invalid_argument: return "invalid_argument";
    case ErrorCode::invalid_spec: return "invalid_spec";
    case ErrorCode::unknown_backend: return "unknown_backend";
    case ErrorCode::unknown_policy: return "unknown_policy";
    case ErrorCode::name_taken: return "name_taken";
    case ErrorCode::unsupported: return "unsupported";
    case ErrorCode::unavailable: return "unavailable";
    case ErrorCode::being_edited: return "being_edited";
    case ErrorCode::plugin_not_found: return "plugin_not_found";
    case ErrorCode::plugin_invalid: return "plugin_invalid";
    case ErrorCode::plugin_version: return "plugin_version";
    case ErrorCode::policy_failure: return "policy_failure";
    case ErrorCode::backend_failure: return "backend_failure";
    case ErrorCode::device_lost: return "device_lost";
    case ErrorCode::forked: return "forked";
    case ErrorCode::capture_unsupported: return "capture_unsupported";
    case ErrorCode::file_failure: return "file_failure";
    case ErrorCode::callback_failure: return "callback_failure";
  }
  // clang-format on
  return "unknown";
}

}  // namespace berth
