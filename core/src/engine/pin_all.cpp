#include <algorithm>

#include <berth/pin_all.hpp>

#include "core/src/engine/engine.hpp"

namespace berth {

std::vector<Pin> pin_all(const std::vector<PinRequest>& requests, std::optional<Stream> stream) {
  using detail::Block;
  std::vector<detail::Engine*> engines;
  for (const PinRequest& request : requests) {
    const Block* const block = Block::of(*request.handle);
    if (block != nullptr && block->engine().pins().spills_blocks()) engines.push_back(&block->engine());
  }
  // Every thread meets allocators in the same order, so none waits for another that waits for it.
  std::sort(engines.begin(), engines.end(), std::less());
  engines.erase(std::unique(engines.begin(), engines.end()), engines.end());

  std::vector<std::vector<Pin>> holds;
  for (detail::Engine* const engine : engines) {
    const auto its_blocks = [&] {
      std::vector<Block*> blocks;
      for (const PinRequest& request : requests) {
        Block* const block = Block::of(*request.handle);
        if (block != nullptr && &block->engine() == engine &&
            std::find(blocks.begin(), blocks.end(), block) == blocks.end())
          blocks.push_back(block);
      }
      return blocks;
    };
    holds.push_back(engine->pins().gather(its_blocks, stream.value_or(Stream())));
  }
  std::vector<Pin> pins;
  pins.reserve(requests.size());
  for (const auto& [handle, access] : requests)
    pins.push_back(stream ? handle->pin(*stream, access) : handle->pin(access));
  return pins;
}

}  // namespace berth
