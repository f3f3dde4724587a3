#pragma once

#include <string_view>

namespace berth::bench {

/// How much of a file's start `refuse_foreign_format` needs.
inline constexpr std::size_t telling_bytes = 512;

/// Names a file that people bring by mistake. It throws `TraceError` if that may hold a trace, as an archive
/// may, and `NotATrace` if it is something else.
void refuse_foreign_format(std::string_view head);

}  // namespace berth::bench
