#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <tuple>
#include <utility>

#include "core/src/blocks/pools.hpp"
#include "core/src/streams/block_uses.hpp"
#include "core/src/streams/lanes.hpp"

namespace berth::detail {

/// Makes the reuse of memory safe on an asynchronous backend, for a policy that knows nothing of streams.
///
/// It keeps one invariant: *all free space is safe to use in the order of the main lane*. So the main lane,
/// which is the one that does most of the freeing, frees straight into a pool and allocates straight
/// from it. A block freed on another stream is held, for that stream to reuse, until its work has finished or
/// the main lane has been made to wait for it. Such a stream waits for the main lane when it takes free
/// space.
///
/// Over a backend's stream-ordered pool there is no free space here. Each block comes and goes on a stream
/// that uses it, and the driver does the rest. On a synchronous backend every stream is the default lane, and
/// so nothing here waits.
///
/// The caller owns the lock, except to resolve, `attach` and `detach`.
class StreamOrder {
 public:
  StreamOrder(AllocatorLock& lock, Device& device, SegmentTable& segments, BlockTable& blocks,
              Pools& pools) noexcept
      : is_asynchronous_(device.traits().asynchronous),
        lock_(lock),
        device_(device),
        segments_(segments),
        blocks_(blocks),
        pools_(pools),
        uses_(lock, device, lanes_) {}

  [[nodiscard]] bool is_asynchronous() const noexcept { return is_asynchronous_; }
  /// Looks a caller's stream up. It may call the backend, so call it unlocked. Throws if the device is
  /// unusable.
  [[nodiscard]] KnownStream resolve(Stream stream) const {
    device_.require_usable();
    if (is_asynchronous_) return lanes_.resolve(stream, device_);
    return {stream, reinterpret_cast<std::uintptr_t>(stream.native())};
  }
  /// The same, but it returns none for an unattached stream that is being captured into a graph.
  [[nodiscard]] std::optional<KnownStream> resolve_unless_captured(Stream stream) const;
  /// Asks the backend that of an attached stream.
  [[nodiscard]] bool is_captured(const KnownStream& stream);
  /// Throws if a stream cannot take work just now, as when it is being captured.
  void require_open(const KnownStream& stream);
  [[nodiscard]] BlockUses& uses() noexcept { return uses_; }

  void attach(Stream stream);
  void detach(Stream stream);

  /// A block of `pool` that `stream` freed and that suits the request, or null.
  [[nodiscard]] Block* take_held(const Pool& pool, const KnownStream& stream,
                                 const Request& request) noexcept;
  /// Orders `stream` after the last users of all free space.
  void wait_for_free_space(const KnownStream& stream);
  /// Orders the free space after the work so far on `stream`. If that cannot be done, the device is lost.
  void add_to_free_space(const KnownStream& stream) noexcept;
  [[nodiscard]] Lane main_lane() const noexcept { return main_lane_; }
  [[nodiscard]] StreamId main_id() const noexcept { return main_id_; }

  /// Changes whenever the free space, or the backend's pool, gains a part that unfinished work may still
  /// touch.
  [[nodiscard]] std::uint64_t version() const noexcept { return epoch_ + returns_to_driver_; }

  /// Whether `stream` is the main lane's, and so can take free space at once.
  [[nodiscard]] bool is_main(Stream stream) const noexcept { return stream == main_stream_; }

  /// Takes a freed block, which streams may still be using.
  void retire(Block& block) {
    if (is_asynchronous_) {
      if (BlockUses::lanes_of(block) != main_alone_ || block.fenced() != nullptr) return retire_slowly(block);
      ++epoch_;
      rival_ = no_lane;
    }
    pools_.of(block).give_back(block);
  }
  [[nodiscard]] bool has_held() const noexcept { return !held_.empty(); }
  /// Releases the held blocks whose work has finished. Returns whether there were any.
  bool collect();
  /// Releases all held blocks, behind fences. Returns whether there were any.
  bool take_all();

 private:
  /// Held blocks, by pool, by the one stream that may reuse them, and by size.
  using Held = std::multimap<std::tuple<PoolId, StreamId, std::size_t>, Block*>;

  void forget(const KnownStream& stream);
  void retire_slowly(Block& block);
  void return_to_driver(Block& block);
  [[nodiscard]] bool try_hold(Block& block);
  [[nodiscard]] bool frees_on_main_lane(Lane lane) noexcept;
  [[nodiscard]] StreamId sole_user(const Block& block) const noexcept;
  void set_main_lane(Lane lane) noexcept;
  Held::iterator release(Held::iterator held);

  static constexpr std::uint64_t unclaimed = ~std::uint64_t{0};

  bool is_asynchronous_;
  AllocatorLock& lock_;
  Device& device_;
  SegmentTable& segments_;
  BlockTable& blocks_;
  Pools& pools_;
  Lanes lanes_;
  BlockUses uses_;
  Held held_;

  Lane main_lane_ = default_lane;
  Stream main_stream_;
  StreamId main_id_ = 0;
  /// The lanes of a block that only the main lane has used. Until that has freed one, it matches none.
  std::uint64_t main_alone_ = unclaimed;
  Lane rival_ = no_lane;  ///< The lane of the latest frees, and how many there were in a row.
  unsigned rival_frees_ = 0;

  std::uint64_t returns_to_driver_ = 0;
  std::uint64_t epoch_ = 0;  ///< Counts additions to the free space that unfinished work may still touch.
  std::array<std::uint64_t, Lanes::count> seen_{};      ///< The epoch that each lane is ordered after.
  std::pair<StreamId, std::uint64_t> unattached_seen_;  ///< The same for the latest unattached stream.
  std::shared_ptr<Fence> main_fence_;
  std::uint64_t main_fence_epoch_ = 0;
};

}  // namespace berth::detail
