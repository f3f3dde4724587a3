#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include <berth/access.hpp>
#include <berth/detail/binding.hpp>
#include <berth/location.hpp>

BERTH_BEGIN_API
namespace berth {

/// Holds a bound block still, and keeps it and its allocator alive. Pins nest.
///
/// A pin may be dropped as soon as the work is enqueued on its stream: later moves and reuse are ordered
/// after that work. Any thread may drop it. Nothing here throws.
class [[nodiscard]] Pin {
 public:
  Pin() noexcept = default;
  Pin(Pin&& other) noexcept
      : binding_(std::exchange(other.binding_, nullptr)), use_(std::exchange(other.use_, nullptr)) {}
  Pin& operator=(Pin&& other) noexcept {
    Pin taken(std::move(other));
    std::swap(binding_, taken.binding_);
    std::swap(use_, taken.use_);
    return *this;
  }
  ~Pin() { reset(); }

  /// The block, in the backend's own currency. Null if the pin is empty.
  [[nodiscard]] void* get() const noexcept { return binding_ != nullptr ? binding_->address : nullptr; }
  [[nodiscard]] std::size_t size() const noexcept { return binding_ != nullptr ? binding_->size : 0; }
  /// The block's parent segment, and its offset there.
  [[nodiscard]] Location region() const noexcept;
  explicit operator bool() const noexcept { return binding_ != nullptr; }

  /// Drops the pin early.
  void reset() noexcept {
    detail::Binding* const binding = std::exchange(binding_, nullptr);
    if (binding == nullptr) return;
    if (use_ != nullptr) detail::end_fenced_use(*binding, *std::exchange(use_, nullptr));
    const std::uint64_t after = binding->word.fetch_sub(1, std::memory_order_acq_rel) - 1;
    if (detail::Binding::is_abandoned(after)) detail::free_abandoned(*binding);
  }

 private:
  friend class Handle;
  friend class HandleReference;
  friend struct detail::HandleAccess;

  // These adopt a pin that is already counted; `word` is the state that the count was added to.
  explicit Pin(detail::Binding& binding) noexcept : binding_(&binding) {}
  Pin(detail::Binding& binding, std::uint64_t word, Access access) : Pin(binding) {
    if ((word & detail::Binding::slow_pins) != 0) use_ = detail::finish_host_pin(binding, access);
  }
  Pin(detail::Binding& binding, std::uint64_t word, Stream stream, Access access) : Pin(binding) {
    if ((word & detail::Binding::slow_pins) != 0) use_ = detail::finish_pin(binding, stream, access);
  }

  detail::Binding* binding_ = nullptr;
  detail::FencedUse* use_ = nullptr;
};

}  // namespace berth
BERTH_END_API
