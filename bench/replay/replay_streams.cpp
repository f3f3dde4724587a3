#include "bench/replay/replay_streams.hpp"

#include "core/internal/allocator_access.hpp"

namespace berth::bench {
namespace {

/// As many as can be attached. A trace's further streams share them.
constexpr std::size_t most_real_streams = 62;

}  // namespace

ReplayStreams::ReplayStreams(AllocatorInterface& allocator, std::size_t count)
    : allocator_(allocator), streams_(1) {
  Backend& backend = *allocator.backend();
  for (std::size_t number = 1; number < count; ++number) {
    // A synchronous backend takes any value for a stream, and passes it on to policies that care.
    if (!backend.traits().asynchronous) {
      streams_.emplace_back(reinterpret_cast<void*>(number));
    } else if (number > most_real_streams) {
      streams_.push_back(streams_[number % (most_real_streams + 1)]);
    } else {
      streams_.emplace_back(made_.emplace_back(backend.make_stream()).get());
    }
  }
  std::erase(made_, nullptr);
  for (const std::shared_ptr<void>& stream : made_) allocator_.attach_stream(stream.get());
}

ReplayStreams::~ReplayStreams() {
  for (const std::shared_ptr<void>& stream : made_) {
    try {
      allocator_.detach_stream(stream.get());
    } catch (...) {
      detail::give_up_on_device(allocator_);
    }
  }
}

}  // namespace berth::bench
