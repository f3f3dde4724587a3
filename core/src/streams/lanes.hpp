#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

#include "core/src/blocks/block.hpp"
#include "core/src/segments/device.hpp"

namespace berth::detail {

/// A caller's stream, looked up once for the call.
struct KnownStream {
  Stream stream;
  StreamId id = 0;
  Lane lane = default_lane;

  [[nodiscard]] bool is_unattached() const noexcept { return lane == no_lane; }
};

/// Numbers the streams that are known to last: the default one and the attached ones. Their work can be
/// fenced at any later time, so a use of one is noted with a bit in place of an event.
///
/// `resolve` takes no lock; for the rest the caller owns it.
class Lanes {
 public:
  static constexpr Lane count = 63;
  static constexpr std::uint64_t all = (1ULL << count) - 1;

  [[nodiscard]] static constexpr std::uint64_t bit(Lane lane) noexcept {
    return lane < count ? 1ULL << lane : 0;
  }

  template <class Visitor>
  static void for_each(std::uint64_t lanes, Visitor visit) {
    for (lanes &= all; lanes != 0; lanes &= lanes - 1) visit(static_cast<Lane>(std::countr_zero(lanes)));
  }

  [[nodiscard]] KnownStream resolve(Stream stream, Device& device) const {
    if (const Lane lane = find(stream); lane != no_lane) return at(lane);
    const ResolvedStream resolved = device.call([&](Backend& backend) { return backend.resolve(stream); });
    const Lane lane = resolved.stream != stream ? find(resolved.stream) : no_lane;
    return lane != no_lane ? at(lane) : KnownStream{resolved.stream, resolved.id, no_lane};
  }

  [[nodiscard]] KnownStream at(Lane lane) const noexcept {
    const Slot& slot = slots_[lane];
    return {slot.native.load(std::memory_order_relaxed), slot.id.load(std::memory_order_relaxed), lane};
  }

  /// Gives an unattached stream a lane, if one is free.
  void attach(const KnownStream& stream) noexcept {
    Lane free = no_lane;
    for (Lane lane = count - 1; lane > 0; --lane) {
      const Stream holder = at(lane).stream;
      if (holder == stream.stream) return;
      if (holder.is_default()) free = lane;
    }
    if (free == no_lane) return;
    slots_[free].id.store(stream.id, std::memory_order_relaxed);
    slots_[free].native.store(stream.stream.native(), std::memory_order_release);
    if (free >= end_.load(std::memory_order_relaxed))
      end_.store(static_cast<Lane>(free + 1), std::memory_order_release);
  }

  void detach(Lane lane) noexcept { slots_[lane].native.store(nullptr, std::memory_order_release); }

 private:
  struct Slot {
    std::atomic<void*> native{nullptr};
    std::atomic<StreamId> id{0};
  };

  [[nodiscard]] Lane find(Stream stream) const noexcept {
    if (stream.is_default()) return default_lane;
    const Lane end = end_.load(std::memory_order_acquire);
    for (Lane lane = 1; lane < end; ++lane) {
      if (slots_[lane].native.load(std::memory_order_acquire) == stream.native()) return lane;
    }
    return no_lane;
  }

  std::array<Slot, count> slots_;
  std::atomic<Lane> end_{1};
};

}  // namespace berth::detail
