#pragma once

#include <berth/adapters/utensor_micro.hpp>
#include <berth/detail/utensor_memory.hpp>

namespace berth {

/// A `uTensor::AllocatorInterface` over any allocator whose memory the host can use. It must outlive its
/// tensors. It takes the user words of that allocator for itself, and as uTensor has no pins, one thread at a
/// time may use the allocator.
class UTensorAllocator final : public detail::UTensorBinding<detail::UTensorMemory> {
 public:
  /// Throws `Error` with `unsupported` unless the host can use the allocator's memory.
  UTensorAllocator(const std::shared_ptr<berth::AllocatorInterface>& allocator, UTensorRole role)
      : UTensorBinding(allocator, role) {}
};

}  // namespace berth
