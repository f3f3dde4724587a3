#include "policies/tiered/tiered.hpp"

#include "policies/compacting/compacting_policy.hpp"

namespace berth::detail {
namespace {

/// The core spills. All that is added here is to let go of the capacity when no block is left in it.
class TieredPolicy final : public CompactingPolicy {
 public:
  explicit TieredPolicy(SegmentSource& source) : CompactingPolicy(source, true), source_(source) {}

  std::optional<Placement> grow(const Request& request) override {
    if (grows()) return CompactingPolicy::grow(request);
    const std::size_t before = space().total_bytes();
    for (std::size_t left = 0; (left = source_.capacity() - space().total_bytes()) != 0;) {
      const std::optional<Segment> segment =
          source_.acquire(left <= source_.room() ? left : align_down(source_.room(), source_.alignment()));
      if (!segment) break;
      space().add_segment(*segment, source_);
    }
    if (space().total_bytes() == before) return std::nullopt;
    const std::optional<Placement> placement = space().place(request);
    if (!placement) trim(unlimited);
    return placement;
  }

  void trim(std::size_t bytes) override {
    if (grows()) return CompactingPolicy::trim(bytes);
    if (space().free_bytes() == space().total_bytes()) growth().release_idle(unlimited);
  }

 private:
  SegmentSource& source_;
};

}  // namespace

PolicyInfo tiered_policy(TierFactory make_tiers) {
  return {
      .name = "tiered",
      .summary = "compacting that also spills cold bound blocks to the host, compressed memory or a file",
      .options = {{.name = "tiers",
                   .help = "as in pinned@8GiB+lz4+file: pinned, lz4, zstd, file or a backend, each with an "
                           "optional limit (default: pinned for a device, and file for the host)"},
                  {.name = "dir", .help = "the folder for the spill file (default: TMPDIR, or /var/tmp)"},
                  {.name = "wait_ms",
                   .type = OptionType::count,
                   .default_value = "10000",
                   .help = "how long a pin waits for other threads' pins to go, before it fails"}},
      .make = make_policy<TieredPolicy>,
      .moves_blocks = true,
      .trusted = true,
      .make_tiers = std::move(make_tiers)};
}

}  // namespace berth::detail
