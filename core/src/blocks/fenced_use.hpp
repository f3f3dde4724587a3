#pragma once

#include <cstdint>
#include <list>
#include <memory>

#include <berth/backend.hpp>
#include <berth/detail/atomic.hpp>

// What a block keeps of the streams that have used it. `BlockUses` works with these.

namespace berth::detail {

/// The number of the default stream (0) or of an attached one.
using Lane = std::uint8_t;
inline constexpr Lane default_lane = 0;
inline constexpr Lane no_streams = 0xfd;    ///< For a block of a synchronous backend.
inline constexpr Lane runtime_lane = 0xfe;  ///< For a block of `StreamPools`, which its runtime orders.
inline constexpr Lane no_lane = 0xff;

/// A block's use on a stream that is not attached, and so may be destroyed once the use has ended.
struct FencedUse {
  StreamId id = 0;
  Stream stream;                 ///< Valid only while the use is open.
  std::shared_ptr<Fence> fence;  ///< Where the last use ended; null if the host has waited for it.
  std::size_t pins = 0;
  bool raw = false;              ///< Open until the block is freed or bound.
  Backend* far_owner = nullptr;  ///< Set if the stream is another device's.

  [[nodiscard]] bool is_open() const noexcept { return raw || pins != 0; }
};

struct FencedUses {
  std::list<FencedUse> uses;       ///< A list, because Pins point into it.
  StreamId origin = 0;             ///< The unattached stream that the block was allocated on, if it was.
  std::shared_ptr<Fence> arrival;  ///< The point in that stream from which others may use the block.
};

struct StreamUses {
  Atomic<std::uint64_t> users{0};      ///< A bit for each lane that has used the block.
  std::unique_ptr<FencedUses> fenced;  ///< Its uses on streams that have no lane.
};

}  // namespace berth::detail
