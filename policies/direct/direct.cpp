#include "policies/direct/direct.hpp"

namespace berth::detail {
namespace {

class DirectPolicy final : public Policy {
 public:
  explicit DirectPolicy(SegmentSource& source) noexcept : source_(source) {}

  [[nodiscard]] PolicyTraits traits() const override { return {.allows_reuse = false}; }

  std::optional<Placement> place(const Request& /*request*/) override { return std::nullopt; }

  std::optional<Placement> grow(const Request& request) override {
    const std::optional<Segment> segment = source_.acquire(request.size, request.alignment);
    if (!segment) return std::nullopt;
    return Placement{.size = request.size, .segment = segment->id};
  }

  void release(const Placement& placement) override { source_.release(placement.segment); }

  [[nodiscard]] std::optional<std::size_t> largest_free(const BlockView& /*blocks*/) const override {
    return 0;
  }

 private:
  SegmentSource& source_;
};

}  // namespace

PolicyInfo direct_policy() {
  return {.name = "direct",
          .summary = "one backend call per block: the baseline, and the mode for memory checkers",
          .make = make_policy<DirectPolicy>,
          .trusted = true};
}

}  // namespace berth::detail
