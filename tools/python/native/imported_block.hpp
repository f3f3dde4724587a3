#pragma once

#include <memory>

#include "tools/python/native/page_socket.hpp"

namespace berth::python {

/// Maps another process's block in this one, for as long as the result lives. Blocks on the same pieces
/// share one mapping, whose end waits for the device. Thread-safe.
[[nodiscard]] std::shared_ptr<void> import_block(int device, const PageTicket& ticket);

}  // namespace berth::python
