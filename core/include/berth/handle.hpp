#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include <berth/pin.hpp>

BERTH_BEGIN_API
namespace berth {

class AllocatorInterface;

/// What a program knows of a block's future. Only a policy that spills blocks heeds it.
enum class Hint : std::uint8_t {
  none,           ///< Takes an earlier hint back.
  cold,           ///< Spill it before any other. This lasts until its next pin.
  keep_resident,  ///< Never spill it. If it is spilled now, that holds from its return.
};

/// Owns a bound block, and follows it when a rebalance moves it. It keeps its allocator alive.
///
/// Const members may be called from many threads at once. A Handle that holds nothing acts as a block of
/// zero bytes: its pins are empty. Members that give an address throw `Error` with `device_lost`, `forked` or
/// `pool_asleep` if the bytes are out of reach, and with `backend_failure` if a stream cannot be ordered.
/// They bring a spilled block back, and then may also throw `OutOfMemory`, or `Error` with `file_failure`.
class Handle {
 public:
  Handle() noexcept = default;
  Handle(Handle&& other) noexcept : binding_(std::exchange(other.binding_, nullptr)) {}
  Handle& operator=(Handle&& other) noexcept {
    Handle taken(std::move(other));
    std::swap(binding_, taken.binding_);
    return *this;
  }
  ~Handle() { reset(); }

  /// The size as requested.
  [[nodiscard]] std::size_t size() const noexcept { return binding_ != nullptr ? binding_->size : 0; }
  explicit operator bool() const noexcept { return binding_ != nullptr; }

  /// Holds the block still for work on `stream`, which is ordered after any move of it.
  Pin pin(Stream stream, Access access = Access::read_write) const {
    return binding_ != nullptr ? Pin(*binding_, add_pin(), stream, access) : Pin();
  }

  /// Holds the block still for the host or the default stream. Waits on the host for any move of it.
  Pin pin(Access access = Access::read_write) const {
    return binding_ != nullptr ? Pin(*binding_, add_pin(), access) : Pin();
  }

  /// As `pin`, but the result is empty if another thread is moving the block.
  Pin try_pin(Stream stream, Access access = Access::read_write) const;
  Pin try_pin(Access access = Access::read_write) const;

  /// The present address, for single-threaded use: it is good until the allocator's next call.
  /// Under a policy that spills, that includes any pin or `*` on another of its Handles.
  [[nodiscard]] void* operator*() const { return pin().get(); }

  /// False while it is spilled or asleep.
  [[nodiscard]] bool is_resident() const noexcept {
    constexpr std::uint64_t away = detail::Binding::spilled | detail::Binding::paged_out;
    return binding_ == nullptr || (binding_->word.load(std::memory_order_acquire) & away) == 0;
  }
  /// Starts to bring a spilled block back, beside the caller's work, and keeps it until its next pin if
  /// others can go first. Unpinned blocks may move from here on, so hold no address without a pin. If it
  /// cannot come back, that pin says why.
  void prefetch() const;
  void hint(Hint hint) const;

  /// A new block from the same allocator, with these bytes as `stream` sees them. Throws `OutOfMemory`.
  [[nodiscard]] Handle deep_copy(Stream stream = {}) const;

  /// Moves the block to another allocator, on any backend, with its contents, user word and references. It
  /// waits for all work on the block, and then for the copy, which runs on `stream` of the new backend. A pin
  /// through a reference waits meanwhile. Throws `OutOfMemory`, or `Error` with `block_pinned`; nothing has
  /// then changed.
  void migrate(AllocatorInterface& allocator, Stream stream = {});

  /// Frees the block, now or with its last pin. References to it expire now.
  void reset() noexcept {
    detail::Binding* const binding = std::exchange(binding_, nullptr);
    if (binding == nullptr) return;
    // The bit is known to be clear, and an add is one instruction where an or is a loop.
    constexpr std::uint64_t released = detail::Binding::released;
    const std::uint64_t after = binding->word.fetch_add(released, std::memory_order_acq_rel) + released;
    if (detail::Binding::is_abandoned(after)) detail::free_abandoned(*binding);
  }

 private:
  friend struct detail::HandleAccess;

  [[nodiscard]] std::uint64_t add_pin() const noexcept {
    return binding_->word.fetch_add(1, std::memory_order_acquire);
  }

  detail::Binding* binding_ = nullptr;
};

static_assert(sizeof(Handle) == sizeof(void*));

}  // namespace berth
BERTH_END_API
