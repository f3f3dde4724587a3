#include "core/src/sleeping/way_to_sleep.hpp"

namespace berth::detail {
namespace {

class Zeros final : public TierCopy {
 public:
  void load(const DeviceBytes& to) override { to.device.clear(to.start, to.size, to.stream); }
};

}  // namespace

std::vector<Block*> changing_blocks(AllocatorLock& lock, const BlockTable& blocks, const Pools& pools) {
  const SlowWork slow(lock);
  std::vector<Block*> found;
  blocks.for_each([&](Block& block) {
    if ((block.is_live() || block.is_being_freed()) && pools.named_of(block).is_changing)
      found.push_back(&block);
  });
  return found;
}

std::unique_ptr<TierCopy> store_for_sleep(const Tiers& tiers, const DeviceBytes& bytes) {
  if (tiers.empty()) return std::make_unique<Zeros>();
  std::string causes;
  std::unique_ptr<TierCopy> copy = store_in_first_with_room(tiers, bytes, causes);
  if (copy != nullptr) return copy;
  throw OutOfMemory("out of memory: nothing has gone to sleep, because " + causes +
                        ". Make room there, or name other tiers.",
                    {bytes.size});
}

}  // namespace berth::detail
