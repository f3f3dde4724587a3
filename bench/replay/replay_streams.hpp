#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include <berth/allocator_interface.hpp>

namespace berth::bench {

/// A stream of an allocator's backend for each of a trace's. The first is the default stream.
class ReplayStreams {
 public:
  ReplayStreams(AllocatorInterface& allocator, std::size_t count);
  ReplayStreams(const ReplayStreams&) = delete;
  ReplayStreams& operator=(const ReplayStreams&) = delete;
  ~ReplayStreams();

  [[nodiscard]] Stream operator[](std::uint16_t number) const noexcept { return streams_[number]; }

 private:
  AllocatorInterface& allocator_;
  std::vector<std::shared_ptr<void>> made_;
  std::vector<Stream> streams_;
};

}  // namespace berth::bench
