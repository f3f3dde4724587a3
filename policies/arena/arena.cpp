#include "policies/arena/arena.hpp"

#include "policies/arena/bump_policy.hpp"
#include "policies/support/growth.hpp"
#include "policies/support/space_policy.hpp"

namespace berth::detail {
namespace {

/// Records are numbered in 32 bits, and a block takes up to two of the space's.
constexpr std::size_t most_blocks = 1U << 30U;

class ArenaPolicy final : public SpacePolicy {
 public:
  ArenaPolicy(SegmentSource& source, std::size_t max_blocks) : SpacePolicy(source), max_blocks_(max_blocks) {
    const std::vector<Segment> segments = acquire_whole_capacity(source);
    if (max_blocks != unlimited) space().preallocate(max_blocks, segments.size());
    for (const Segment& segment : segments) space().add_segment(segment, source);
  }

  [[nodiscard]] PolicyTraits traits() const override {
    return {.cache_up_to = unlimited, .max_blocks = max_blocks_};
  }

 private:
  std::size_t max_blocks_;
};

std::unique_ptr<Policy> make_arena(const Options& options, SegmentSource& source) {
  const std::size_t max_blocks = options.has("max_blocks") ? options.count("max_blocks") : unlimited;
  if (options.has("max_blocks") && max_blocks > most_blocks) {
    throw Error(ErrorCode::invalid_spec,
                "option 'max_blocks' of 'arena': it must be at most " + std::to_string(most_blocks));
  }
  if (options.text("mode") == "bump") return std::make_unique<BumpPolicy>(source, max_blocks);
  return std::make_unique<ArenaPolicy>(source, max_blocks);
}

}  // namespace

PolicyInfo arena_policy() {
  return {.name = "arena",
          .summary = "memory taken once, up front, from the backend or from the caller",
          .options = {{.name = "mode",
                       .type = OptionType::choice,
                       .default_value = "fit",
                       .help = "fit reuses holes; bump only starts again once every block is freed",
                       .choices = {"fit", "bump"}},
                      {.name = "max_blocks",
                       .type = OptionType::count,
                       .help = "allow this many live blocks, and make no heap call after construction",
                       .minimum = 1},
                      Lessor::thread_heaps_option(),
                      Lessor::peak_slack_option()},
          .make = make_arena,
          .needs_capacity = true,
          .trusted = true};
}

}  // namespace berth::detail
