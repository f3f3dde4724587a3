#pragma once

#include <uTensor/allocators/arenaAllocator.hpp>

#include <berth/detail/utensor_blocks.hpp>

namespace berth {
namespace detail {

/// Failures go to uTensor's error handler, as the same errors that its own arena raises.
template <class Memory>
class UTensorBinding : public uTensor::AllocatorInterface {
 public:
  size_t available() override { return blocks_.available(); }
  bool rebalance() override {
    blocks_.rebalance();
    return true;
  }

 protected:
  template <class Source>
  UTensorBinding(Source& source, UTensorRole role) : blocks_(source, role) {}
  ~UTensorBinding() = default;

  void* _allocate(size_t bytes) override {
    void* const block = blocks_.allocate(bytes);
    require<uTensor::OutOfMemError>(block != nullptr || bytes == 0);
    return block;
  }
  void _deallocate(void* block) override { require<uTensor::OutOfMemBoundsError>(blocks_.deallocate(block)); }
  void _bind(void* /*block*/, uTensor::Handle* handle) override {
    require<uTensor::InvalidBoundRegionState>(blocks_.bind(Slot::of(handle)));
  }
  void _unbind(void* /*block*/, uTensor::Handle* handle) override {
    require<uTensor::InvalidBoundRegionState>(blocks_.unbind(Slot::of(handle)));
  }
  bool _is_bound(void* block, uTensor::Handle* handle) override {
    return blocks_.is_bound(block, Slot::of(handle));
  }
  bool _has_handle(uTensor::Handle* handle) override { return _is_bound(**handle, handle); }

 private:
  struct Slot : uTensor::Handle {
    static void*& of(uTensor::Handle* handle) { return handle->*&Slot::_ptr; }
  };

  template <class Failure>
  static void require(bool holds) {
    if (!holds) uTensor::Context::get_default_context()->throwError(new Failure);
  }

  UTensorBlocks<Memory> blocks_;
};

}  // namespace detail

namespace micro {

/// A `uTensor::AllocatorInterface` over a firmware arena, which must outlive it. This header is C++11.
class UTensorAllocator final : public detail::UTensorBinding<detail::UTensorArena> {
 public:
  UTensorAllocator(Allocator& arena, UTensorRole role) : UTensorBinding(arena, role) {}
};

}  // namespace micro
}  // namespace berth
