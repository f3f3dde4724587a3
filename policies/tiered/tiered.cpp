#include "policies/tiered/tiered.hpp"

#include "core/internal/page_keeper.hpp"
#include "policies/compacting/compacting_policy.hpp"
#include "policies/paged/paged.hpp"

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

std::unique_ptr<Policy> make_tiered_policy(const Options& options, SegmentSource& source) {
  if (!options.flag("pages") || source.least_page() == 0) return std::make_unique<TieredPolicy>(source);
  const PolicyInfo paged = paged_policy();
  const std::size_t page =
      std::max({spill_page_for(source.capacity()), source.least_page(), source.alignment()});
  return paged.make(Options(Spec{paged.name, {{"page", std::to_string(page)}}}, paged.options), source);
}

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
                   .help = "how long a pin waits for other threads' pins to go, before it fails"},
                  {.name = "pages",
                   .type = OptionType::flag,
                   .default_value = "off",
                   .help = "where the backend can, place blocks as paged does (under PyTorch: on)"}},
      .make = make_tiered_policy,
      .moves_blocks = true,
      .trusted = true,
      .make_tiers = std::move(make_tiers)};
}

}  // namespace berth::detail
