// A policy of your own. It decides placement only; Handles, threads, streams and statistics come from the
// core.

#include <iostream>
#include <map>

#include <berth/berth.hpp>

namespace {

class FirstFit final : public berth::Policy {
 public:
  explicit FirstFit(berth::SegmentSource& source) {
    const std::optional<berth::Segment> segment = source.acquire(source.capacity());
    if (!segment) throw berth::OutOfMemory("first-fit: the backend does not have the capacity");
    segment_ = *segment;
  }

  std::optional<berth::Placement> place(const berth::Request& request) override {
    std::size_t offset = segment_.aligned(0, request.alignment);
    for (const auto& [begin, end] : blocks_) {
      if (offset + request.size <= begin) break;
      offset = segment_.aligned(end, request.alignment);
    }
    if (offset + request.size > segment_.size) return std::nullopt;
    blocks_[offset] = offset + request.size;
    return berth::Placement{.size = request.size, .offset = offset, .segment = segment_.id};
  }

  void release(const berth::Placement& placement) override { blocks_.erase(placement.offset); }

 private:
  berth::Segment segment_;
  std::map<std::size_t, std::size_t> blocks_;  // Where each block ends, by where it begins.
};

}  // namespace

int main() {
  berth::default_registry().add_policy({
      .name = "first-fit",
      .summary = "the lowest hole that is large enough",
      .make = [](const berth::Options&,
                 berth::SegmentSource& source) { return std::make_unique<FirstFit>(source); },
      .needs_capacity = true,
  });

  const auto memory = berth::make_allocator("host", "first-fit:capacity=1MiB");
  berth::Handle first = memory->make_handle(4096);
  const berth::Handle second = memory->make_handle(4096);
  first.reset();
  const berth::Handle third = memory->make_handle(100);

  const std::size_t offset = third.pin().region().offset;
  std::cout << "the third block took the hole at offset " << offset << '\n';
  return offset == 0 ? 0 : 1;
}
