#pragma once

#include <c10/core/Event.h>
#include <c10/core/StorageImpl.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <optional>

#include "calls.h"

// What the parts of this shim share: passing a storage's block to a Handle, and back.

namespace berth::spill_shim {

inline const berth_torch_spill_calls* berth = nullptr;

[[nodiscard]] inline int number_of(c10::Device device) { return device.is_cpu() ? -1 : device.index(); }

/// Whether it has a whole block of an allocator under which storages spill as Handles.
[[nodiscard]] inline bool may_be_bound(c10::StorageImpl& storage) {
  const c10::Device device = storage.device();
  if (!(device.is_cpu() || device.is_cuda()) || !berth->binds_on(number_of(device))) return false;
  const c10::DataPtr& data = storage._mutable_data_ptr_no_checks();
  return data.get() != nullptr && data.get() == data.get_context() && storage.allocator() != nullptr &&
         data.get_deleter() == storage.allocator()->raw_deleter() && storage.nbytes() >= berth->least_bytes;
}

/// Gives a storage other data, and does not free what it had.
inline void set_data(c10::StorageImpl& storage, void* data, void* context, c10::DeleterFnPtr deleter) {
  static_cast<void>(storage._mutable_data_ptr_no_checks().release_context());
  storage.set_data_ptr_noswap({data, context, deleter, storage.device()});
}

/// With a reason, asking for the storage's address throws. An older PyTorch just gives null.
template <class Storage>
void forbid_access(Storage& storage, const char* reason) {
  if constexpr (requires { storage.clear_data_ptr_access_error_msg_(); }) {
    reason != nullptr ? storage.release_data_and_set_meta_custom_data_ptr_error_msg_(reason)
                      : storage.clear_data_ptr_access_error_msg_();
  }
}

/// None if it is the default one.
[[nodiscard]] inline std::optional<c10::Stream> current_side_stream(c10::Device device) {
  if (device.is_cpu()) return std::nullopt;
  const c10::Stream stream = c10::impl::VirtualGuardImpl(device.type()).getStream(device);
  return stream.id() != 0 ? std::optional(stream) : std::nullopt;
}

[[nodiscard]] inline c10::Stream default_stream(c10::Device device) {
  return c10::Stream(c10::Stream::DEFAULT, device);
}

inline void order_after(c10::Stream later, c10::Stream earlier) {
  c10::Event event(earlier.device_type());
  event.record(earlier);
  event.block(later);
}

}  // namespace berth::spill_shim
