#include <algorithm>

#include <berth/pin_all.hpp>

#include "core/src/engine.hpp"

namespace berth {

std::vector<Pin> pin_all(const std::vector<PinRequest>& requests, std::optional<Stream> stream) {
  using detail::Block;
  std::vector<Block*> blocks;
  for (const PinRequest& request : requests) {
    if (Block* const block = detail::HandleAccess::block(*request.handle)) blocks.push_back(block);
  }
  // Every thread meets allocators in the same order, so none waits for another that waits for it.
  std::sort(blocks.begin(), blocks.end(), [](const Block* one, const Block* other) {
    return one->engine != other->engine ? std::less()(one->engine, other->engine) : one->id < other->id;
  });
  blocks.erase(std::unique(blocks.begin(), blocks.end()), blocks.end());

  std::vector<std::vector<Pin>> holds;
  for (auto first = blocks.begin(); first != blocks.end();) {
    detail::Engine& engine = *(*first)->engine;
    const auto last =
        std::find_if(first, blocks.end(), [&](const Block* block) { return block->engine != &engine; });
    holds.push_back(engine.gather({first, last}, stream.value_or(Stream())));
    first = last;
  }
  std::vector<Pin> pins;
  pins.reserve(requests.size());
  for (const auto& [handle, access] : requests)
    pins.push_back(stream ? handle->pin(*stream, access) : handle->pin(access));
  return pins;
}

}  // namespace berth
