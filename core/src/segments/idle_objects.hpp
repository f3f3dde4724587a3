#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <berth/placement.hpp>

namespace berth::detail {

/// The objects of freed blocks, such as sub-buffers, on a backend that is not addressable. A repeated step
/// puts its blocks in the same places, and so gets them back with no driver call. They hold no place, but
/// each may hold its segment alive. The caller holds the lock.
class IdleObjects {
 public:
  /// Until this is called it keeps nothing.
  void enable() { slots_.resize(slot_count); }

  /// The object for exactly this place, or null.
  [[nodiscard]] void* take(const Placement& place) noexcept {
    if (slots_.empty()) return nullptr;
    Slot& slot = slot_for(place);
    const bool is_match =
        slot.offset == place.offset && slot.size == place.size && slot.segment == place.segment;
    return is_match ? std::exchange(slot.object, nullptr) : nullptr;
  }

  /// Returns the object that there is now no room for, or null.
  [[nodiscard]] void* put(const Placement& place, void* object) noexcept {
    if (slots_.empty()) return object;
    return std::exchange(slot_for(place), {object, place.offset, place.size, place.segment}).object;
  }

  /// Hands over the objects in the segments for which `wanted` holds.
  template <class Predicate, class Sink>
  void drain(Predicate wanted, Sink sink) {
    for (Slot& slot : slots_) {
      if (slot.object != nullptr && wanted(slot.segment)) sink(std::exchange(slot.object, nullptr));
    }
  }

  [[nodiscard]] bool contains(const void* object) const noexcept {
    return std::any_of(slots_.begin(), slots_.end(), [&](const Slot& slot) { return slot.object == object; });
  }

 private:
  struct Slot {
    void* object = nullptr;
    std::size_t offset = 0;
    std::size_t size = 0;
    SegmentId segment = 0;
  };

  static constexpr unsigned slot_bits = 12;
  static constexpr std::size_t slot_count = std::size_t{1} << slot_bits;

  [[nodiscard]] Slot& slot_for(const Placement& place) noexcept {
    constexpr std::uint64_t scramble = 0x9e37'79b9'7f4a'7c15;
    const std::uint64_t key = (place.offset + place.segment) * scramble;
    return slots_[((key ^ (key >> 32U) ^ place.size) * scramble) >> (64 - slot_bits)];
  }

  std::vector<Slot> slots_;
};

}  // namespace berth::detail
