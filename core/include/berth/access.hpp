#pragma once

#include <cstdint>

namespace berth {

/// What the holder of a pin promises about the bytes. A policy that keeps copies of blocks may rely on it.
enum class Access : std::uint8_t { read_write, read };

}  // namespace berth
