#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "core/src/blocks/heap.hpp"
#include "core/src/streams/block_uses.hpp"
#include "core/src/streams/lanes.hpp"

namespace berth::detail {

/// Makes the reuse of memory safe on an asynchronous backend, for a policy that knows nothing of streams.
///
/// It keeps one invariant: *all free space is safe to use in the order of the home lane*. So the home lane,
/// which is the one that does most of the freeing, frees straight into the heap and allocates straight from
/// it. A block freed on another stream is held, for that stream to reuse, until its work has finished or
/// home has been made to wait for it. Such a stream waits for home when it takes from the heap.
///
/// Over a backend's stream-ordered pool there is no free space here. Each block comes and goes on a stream
/// that uses it, and the driver does the rest.
///
/// The caller holds the lock, except for `resolve`.
class StreamOrder {
 public:
  StreamOrder(Device& device, SegmentTable& segments, Heap& heap) noexcept
      : device_(device), segments_(segments), heap_(heap), uses_(device, lanes_) {}

  [[nodiscard]] KnownStream resolve(Stream stream) const { return lanes_.resolve(stream, device_); }
  [[nodiscard]] BlockUses& uses() noexcept { return uses_; }

  void attach(const KnownStream& stream) noexcept { lanes_.attach(stream); }
  void detach(const KnownStream& stream);

  /// A block that `stream` freed and that suits the request, or null.
  [[nodiscard]] Block* take_held(const KnownStream& stream, const Request& request) noexcept;
  /// Orders `stream` after the last users of all free space.
  void wait_for_free_space(const KnownStream& stream);
  /// Orders the free space after the work so far on `stream`.
  void add_to_free_space(const KnownStream& stream);
  [[nodiscard]] Lane home() const noexcept { return home_; }
  [[nodiscard]] StreamId home_id() const noexcept { return home_id_; }

  /// Changes whenever the free space, or the backend's pool, gains a part that unfinished work may still
  /// touch.
  [[nodiscard]] std::uint64_t version() const noexcept { return epoch_ + returns_to_pool_; }

  /// Whether `stream` is home, and so can take from the heap at once.
  [[nodiscard]] bool is_home(Stream stream) const noexcept { return stream == home_stream_; }

  /// Takes a freed block, which streams may still be using.
  void retire(Block& block) {
    if (!frees_at_once(block)) return retire_slowly(block);
    heap_.give_back(block);
  }
  /// Notes a free that needs no more than that: the block was used at home alone. Otherwise returns false.
  [[nodiscard]] bool frees_at_once(const Block& block) noexcept {
    if (BlockUses::lanes_of(block) != home_alone_ || block.foreign != nullptr) return false;
    ++epoch_;
    rival_ = no_lane;
    return true;
  }
  /// Releases the held blocks whose work has finished. Returns whether there were any.
  bool collect();
  /// Releases all held blocks, behind fences. Returns whether there were any.
  bool take_all();

 private:
  /// Held blocks, by the one stream that may reuse them and by size.
  using Held = std::multimap<std::pair<StreamId, std::size_t>, Block*>;

  void retire_slowly(Block& block);
  void return_to_pool(Block& block);
  [[nodiscard]] bool try_hold(Block& block);
  [[nodiscard]] bool frees_at_home(Lane lane) noexcept;
  [[nodiscard]] StreamId sole_user(const Block& block) const noexcept;
  void set_home(Lane lane) noexcept;
  Held::iterator release(Held::iterator held);

  static constexpr std::uint64_t unclaimed = ~std::uint64_t{0};

  Device& device_;
  SegmentTable& segments_;
  Heap& heap_;
  Lanes lanes_;
  BlockUses uses_;
  Held held_;

  Lane home_ = default_lane;
  Stream home_stream_;
  StreamId home_id_ = 0;
  /// The lanes of a block that only home has used. Until home has freed one, it matches none.
  std::uint64_t home_alone_ = unclaimed;
  Lane rival_ = no_lane;  ///< The lane of the latest frees, and how many there were in a row.
  unsigned rival_frees_ = 0;

  std::uint64_t returns_to_pool_ = 0;
  std::uint64_t epoch_ = 0;  ///< Counts additions to the free space that unfinished work may still touch.
  std::array<std::uint64_t, Lanes::count> seen_{};   ///< The epoch that each lane is ordered after.
  std::pair<StreamId, std::uint64_t> foreign_seen_;  ///< The same for the latest unattached stream.
  std::shared_ptr<Fence> home_fence_;
  std::uint64_t home_fence_epoch_ = 0;
};

}  // namespace berth::detail
