#include <berth/forwarding_allocator.hpp>

#include "core/src/engine/engine.hpp"

namespace berth {
namespace {

AllocatorInterface& checked(const std::shared_ptr<AllocatorInterface>& upstream) {
  if (upstream == nullptr)
    throw Error(ErrorCode::invalid_argument, "a wrapper needs an allocator, and got null");
  return *upstream;
}

}  // namespace

ForwardingAllocator::ForwardingAllocator(std::shared_ptr<AllocatorInterface> upstream)
    : AllocatorInterface(checked(upstream).engine_), upstream_(std::move(upstream)) {}

void* ForwardingAllocator::do_allocate(std::size_t bytes, const AllocateOptions& options) {
  return upstream_->do_allocate(bytes, options);
}

std::size_t ForwardingAllocator::do_deallocate(void* pointer) noexcept {
  return upstream_->do_deallocate(pointer);
}

bool ForwardingAllocator::do_resize(void* /*pointer*/, std::size_t /*bytes*/) { return false; }

bool ForwardingAllocator::has_bytes(const void* pointer) const noexcept {
  return detail::HandleAccess::engine(*this).raw_blocks().has_bytes(pointer);
}

bool ForwardingAllocator::resize_upstream(void* pointer, std::size_t bytes) {
  return upstream_->do_resize(pointer, bytes);
}

void ForwardingAllocator::do_bind(void* pointer, Handle& handle) { upstream_->bind(pointer, handle); }

void* ForwardingAllocator::do_unbind(Handle& handle) { return upstream_->unbind(handle); }

RebalanceResult ForwardingAllocator::do_rebalance(const RebalanceOptions& options) {
  return upstream_->do_rebalance(options);
}

std::size_t ForwardingAllocator::do_trim(const TrimOptions& options) { return upstream_->do_trim(options); }

Handle ForwardingAllocator::do_make_handle(std::size_t bytes, const AllocateOptions& options) {
  const detail::BriefHolds::Scope hold(engine_.brief_holds());
  // No address leaves this call, so there is nothing for the host to wait for.
  AllocateOptions on_stream = options;
  on_stream.stream = options.stream.value_or(Stream());
  void* const pointer = allocate(bytes, on_stream);
  Handle handle;
  try {
    bind(pointer, handle);
  } catch (...) {
    if (!handle) deallocate(pointer);
    throw;
  }
  return handle;
}

std::shared_ptr<AllocatorInterface> ForwardingAllocator::as_wrapper() noexcept {
  // If no shared_ptr owns this wrapper, the result points at it and owns nothing.
  return {weak_from_this().lock(), this};
}

}  // namespace berth
