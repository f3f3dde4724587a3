#pragma once

#include <memory>
#include <utility>
#include <vector>

#include <berth/stream.hpp>

namespace berth::detail {

/// The copies that are using some memory on a stream which its own allocator cannot order, such as a device's
/// copy into a host block. Each is known for as long as its `Completion` is waiting. Not thread-safe.
class RunningCopies {
 public:
  void add(const void* memory, const std::shared_ptr<Fence>& end) {
    std::erase_if(copies_, [](const auto& copy) { return copy.second.expired(); });
    copies_.emplace_back(memory, end);
  }

  [[nodiscard]] std::vector<std::shared_ptr<Fence>> in(const void* memory) const {
    std::vector<std::shared_ptr<Fence>> ends;
    for (const auto& [used, end] : copies_) {
      if (std::shared_ptr<Fence> running = used == memory ? end.lock() : nullptr)
        ends.push_back(std::move(running));
    }
    return ends;
  }

 private:
  std::vector<std::pair<const void*, std::weak_ptr<Fence>>> copies_;
};

}  // namespace berth::detail
