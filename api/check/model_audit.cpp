#include "api/check/model.hpp"
#include "api/check/trial.hpp"
#include "core/internal/allocator_access.hpp"

namespace berth::detail {

void Model::audit() {
  const Snapshot snapshot = memory_.snapshot();
  audit_layout(snapshot);
  audit_pools(snapshot);
  verify_bookkeeping(memory_);
  require_equal(snapshot.stats.live_bytes, live_bytes_, "live_bytes");
  require_equal(snapshot.stats.peak_live_bytes, peak_live_bytes_, "peak_live_bytes");
  require_equal(snapshot.stats.misuses, misuses_, "the count of misuses");
  if (tally_ != nullptr)
    require_equal(tally_->live_bytes, live_bytes_, "the live bytes by an observer's count");
  require(snapshot.stats.peak_reserved_bytes <= snapshot.capacity, "more than the capacity was reserved");
  require(snapshot.capacity == unlimited ||
              memory_.available() <= snapshot.capacity - (live_bytes_ - snapshot.stats.nonresident_bytes),
          "available counts live bytes");
  for (Item& item : items_) {
    const bool is_kept = item.hint == Hint::keep_resident && !is_asleep(item);
    require(!is_kept || !item.must_stay || item.handle.is_resident(),
            "a block was spilled despite keep_resident");
    item.must_stay = is_kept && item.handle.is_resident();
  }

  // Reading a device's blocks would wait for its streams, and so hide a missing fence.
  if (backend_.traits().asynchronous) return;
  for (Item& item : items_) {
    if (item.marks.bytes == 0 || !is_resident(item)) continue;
    void* const address = item.raw != nullptr ? item.raw
                          : item.handle       ? item.handle.pin(Access::read).get()
                                              : item.pins.front().get();
    if (address != item.seen_at || !item.marks.end_in(memory_, {address})) verify(item);
    item.seen_at = address;
  }
}

void Model::audit_layout(const Snapshot& snapshot) const {
  std::size_t blocks = 0;
  std::size_t bytes = 0;
  std::size_t pins = 0;
  std::size_t reserved_bytes = 0;
  for (const SegmentSnapshot& segment : snapshot.segments) {
    const auto base = backend_.traits().addressable ? reinterpret_cast<std::uintptr_t>(segment.base) : 0;
    std::size_t end = 0;
    for (const BlockSnapshot& block : segment.blocks) {
      require(block.offset >= end, "two blocks overlap");
      require(block.placed_size >= block.size, "a block is larger than its place");
      require((base + block.offset) % block.alignment == 0, "a block lacks its alignment");
      end = block.offset + block.placed_size;
      bytes += block.size;
      pins += block.pins;
    }
    require(end <= segment.size, "a block ends beyond its segment");
    blocks += segment.blocks.size();
    reserved_bytes += segment.size;
  }
  std::size_t own_blocks = 0;
  std::size_t own_pins = 0;
  std::size_t spilled_blocks = 0;
  std::size_t spilled_bytes = 0;
  for (const Item& item : items_) {
    own_blocks += item.marks.bytes != 0 ? 1 : 0;
    const bool is_away = item.handle ? !item.handle.is_resident() : is_asleep(item);
    spilled_blocks += is_away ? 1U : 0U;
    spilled_bytes += is_away ? item.marks.bytes : 0;
    own_pins += item.pins.size();
  }
  require_equal(blocks, own_blocks - spilled_blocks, "the number of blocks in the snapshot");
  require_equal(bytes, live_bytes_ - spilled_bytes, "the sum of the sizes in the snapshot");
  require_equal(snapshot.stats.nonresident_bytes, spilled_bytes, "nonresident_bytes");
  for (const TierSnapshot& tier : snapshot.tiers) {
    require(tier.peak_bytes <= tier.limit, "a tier held more than its limit");
    require(own_blocks != 0 || tier.held_bytes == 0, "a tier holds bytes though nothing is live");
  }
  require_equal(pins, own_pins, "the number of pins in the snapshot");
  require_equal(snapshot.stats.live_blocks, own_blocks, "live_blocks");
  require_equal(snapshot.stats.reserved_bytes, reserved_bytes, "reserved_bytes");
  require(snapshot.stats.largest_free_bytes <= reserved_bytes - bytes,
          "largest_free_bytes is more than is free");
}

}  // namespace berth::detail
