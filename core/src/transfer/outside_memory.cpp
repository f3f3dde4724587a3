#include "core/src/transfer/outside_memory.hpp"

#include <algorithm>

#include "core/internal/allocator_access.hpp"

namespace berth::detail {

OutsideMemory::~OutsideMemory() {
  try {
    for (const FencedUse& use : uses_) {
      if (use.fence != nullptr) use.fence->wait();
    }
  } catch (...) {
    give_up_on_device(*allocator_);
  }
  if (deleter_ && address_ != nullptr) deleter_(address_);
}

std::shared_ptr<void> OutsideMemory::use(Stream stream, bool after_all_uses) {
  if (allocator_ == nullptr || !allocator_->backend()->traits().asynchronous) return shared_from_this();
  Backend& backend = *allocator_->backend();
  const ResolvedStream resolved = backend.resolve(stream);
  std::unique_lock lock(mutex_);
  uses_.remove_if([&](const FencedUse& use) {
    return use.id != resolved.id && !use.is_open() && (use.fence == nullptr || use.fence->is_reached());
  });
  for (const FencedUse& use : uses_) {
    if (after_all_uses && use.id != resolved.id)
      (use.is_open() ? backend.record(use.stream) : use.fence)->hold_back(stream);
  }
  const auto found =
      std::find_if(uses_.begin(), uses_.end(), [&](const FencedUse& use) { return use.id == resolved.id; });
  FencedUse& use =
      found != uses_.end() ? *found : uses_.emplace_back(FencedUse{resolved.id, resolved.stream, nullptr});
  ++use.pins;
  lock.unlock();
  return {&use, [self = shared_from_this()](FencedUse* ended) { self->end_use(*ended); }};
}

void OutsideMemory::end_use(FencedUse& use) noexcept {
  try {
    const std::lock_guard guard(mutex_);
    --use.pins;
    try {
      use.fence = allocator_->backend()->record(use.stream);
    } catch (...) {
      allocator_->backend()->synchronize(use.stream);
    }
  } catch (...) {
    report_current_exception(*allocator_);
  }
}

}  // namespace berth::detail
