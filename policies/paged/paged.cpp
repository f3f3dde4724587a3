#include "policies/paged/paged.hpp"

#include <array>
#include <bit>
#include <set>
#include <tuple>

#include "core/internal/at_exit.hpp"
#include "core/internal/paged_placer.hpp"
#include "policies/paged/page_supply.hpp"
#include "policies/support/invariant.hpp"
#include "policies/support/space_tenant.hpp"

namespace berth::detail {
namespace {

constexpr std::size_t usual_page = 2_MiB;
/// The first range of addresses for large blocks and for small ones, in pages. At a power of two, its
/// hole would change its class of size whenever the first block came or went.
constexpr std::array<std::size_t, 2> first_range_pages{32768 + 1000, 2048 + 60};
constexpr std::size_t small_blocks_per_page = 16;
/// PyTorch's own border. Where idle pages stay put, the same border gives the same holes, and so its peak.
constexpr std::size_t small_blocks_per_costly_page = 2;
/// Memory is short once no more than this share of it is left.
constexpr std::size_t last_share = 20;
/// It is no longer short once this share of what the policy can have has come since.
constexpr std::size_t regained_share = 4;
constexpr std::size_t most_misses_kept = 65536;
/// Blocks that go to both ends of a hole leave twice the pages partly used.
constexpr Space::End packing = Space::End::low;

std::size_t page_for(const Options& options, const SegmentSource& source) {
  const std::size_t least = std::max(source.least_page(), source.alignment());
  std::size_t page = std::max(usual_page, least);
  if (options.has("page")) {
    page = options.size("page");
    if (!std::has_single_bit(page) || page < least || page > 1_GiB) {
      throw Error(ErrorCode::invalid_spec,
                  "option 'page' of 'paged': on this backend it must be a power of two from " +
                      format_size(least) + " to 1 GiB");
    }
  } else if (source.capacity() < 2 * page) {
    page = std::max(least, std::bit_floor(source.capacity() / 16));
  }
  if (source.capacity() < page) {
    throw OutOfMemory("out of memory: a capacity of " + format_size(source.capacity()) +
                          " is less than one page of " + format_size(page),
                      {page});
  }
  return page;
}

class PagedPolicy final : public PagedPlacer, public Lessor {
 public:
  PagedPolicy(const Options& options, SegmentSource& source)
      : source_(source),
        page_(page_for(options, source)),
        spaces_{Space(source.alignment(), unlimited), Space(source.alignment(), unlimited)},
        supply_(source, spaces_, page_),
        uses_pieces_(supply_.has_costly_pages() && !options.has("page")),
        largest_small_(page_ / (uses_pieces_ ? small_blocks_per_costly_page : small_blocks_per_page)) {}

  [[nodiscard]] PolicyTraits traits() const override { return {.cache_up_to = unlimited}; }

  std::optional<Placement> place(const Request& request) override {
    // Branches and not a choice of pointer, on which every later load would wait.
    return kind_of(request) == 0 ? place_in(spaces_[0], request) : place_in(spaces_[1], request);
  }

  void release(const Placement& placement) override {
    Range& block = Range::of(placement);
    spaces_[1].has_segment(placement.segment) ? spaces_[1].release(block) : spaces_[0].release(block);
  }

  std::optional<Placement> grow(const Request& request) override {
    if (is_short_) supply_.release_idle_pieces();
    const Space::Spot spot = find_or_extend(request);
    const std::size_t likely_room = supply_.likely_room();
    const std::size_t reach = supply_.mapped_bytes() + likely_room;
    // Other streams or programs have made way.
    if (reach - reach / regained_share > reach_when_short_) is_short_ = false;
    if (!is_short_) reach_when_short_ = reach;
    const std::size_t missing =
        spot.hole != nullptr ? supply_.missing(spot.hole->segment, spot.offset, request.size) : unlimited;
    if (missing > likely_room) {
      supply_.release_idle_pieces();
      return grow_without_room(spot, request);
    }
    const std::size_t left = likely_room - missing;
    is_short_ = is_short_ || (may_be_short() && left < (source_.reserved_bytes() + likely_room) / last_share);
    return take_and_back(spot, request, way_for(spot, request), likely_room);
  }

  void trim(std::size_t bytes) override {
    misses_.clear();
    if (bytes >= source_.reserved_bytes()) is_short_ = false;
    supply_.release_idle(bytes);
  }

  std::optional<Placement> resize(const Placement& placement, std::size_t size) override {
    Space& space = space_of(placement.segment);
    Range& block = Range::of(placement);
    if (size <= block.size) return space.resize(block, size);
    if (!space.resize(block, size)) return std::nullopt;
    // The second resize has its record from the first, and so cannot fail.
    AtExit undo([&] { static_cast<void>(space.resize(block, placement.size)); });
    const Way way = supply_.has_costly_pages() ? Way::new_first : Way::idle_first;
    if (!supply_.back(block, way, supply_.room())) return std::nullopt;
    undo.cancel();
    return block.placement();
  }

  [[nodiscard]] std::optional<std::size_t> largest_free(const BlockView& blocks) const override {
    return supply_.largest_free(blocks);
  }

  void verify(std::span<const Placement> held) const override {
    Space::verify_each(spaces_, held);
    for (const Placement& block : held)
      require_invariant(supply_.backs(block.segment, block.offset, block.size),
                        "a block's page is not mapped");
  }

  std::optional<Placement> place_at(const Request& request, SegmentId segment, std::size_t offset) override {
    Space& space = space_of(segment);
    const auto covers = [&](const Range& hole) {
      return hole.segment == segment && hole.offset <= offset && offset + request.size <= hole.end();
    };
    Range* const hole =
        space.find<packing>(request).hole != nullptr ? space.holes().find(request.size, covers) : nullptr;
    if (hole == nullptr || !supply_.backs(segment, offset, request.size)) return std::nullopt;
    return space.take({hole, offset}, request).placement();
  }

  std::optional<Placement> place_without_memory(const Request& request) override {
    Space& space = spaces_[kind_of(request)];
    if (space.find<packing>(request).hole == nullptr && !extend_for(request)) return std::nullopt;
    return space.take(space.find<packing>(request), request).placement();
  }

  bool back(const Pages& pages) override {
    if (supply_.backs(pages.segment, pages.offset, pages.size)) return true;
    Range range;
    range.segment = pages.segment;
    range.offset = pages.offset;
    range.size = pages.size;
    return supply_.back(range, Way::idle_first, supply_.room());
  }

  [[nodiscard]] std::size_t idle_bytes() override { return supply_.idle_bytes(unlimited); }
  [[nodiscard]] std::size_t page() const noexcept override { return page_; }
  [[nodiscard]] std::size_t largest_small() const noexcept override { return largest_small_; }
  void forget(const Pages& pages) noexcept override { supply_.forget(pages); }
  void release_idle(std::size_t bytes) override { supply_.release_idle(bytes); }
  void keep_pages(bool keeps) noexcept override {
    supply_.keep_idle_pages(keeps);
    is_short_ = is_short_ && may_be_short();
  }

  [[nodiscard]] Tenant& add_tenant() override { return tenants_.add(spaces_[0]); }
  [[nodiscard]] std::size_t least_lease() const noexcept override { return 2 * largest_small_; }

 private:
  using Way = PageSupply::Way;

  [[nodiscard]] bool may_be_short() const noexcept { return uses_pieces_ && !supply_.keeps_idle_pages(); }

  /// Small blocks are kept apart, so that one which lives long does not hold a page between large ones.
  [[nodiscard]] std::size_t kind_of(const Request& request) const noexcept {
    return request.size <= largest_small_ ? 1 : 0;
  }
  [[nodiscard]] Space& space_of(SegmentId segment) noexcept {
    return spaces_[spaces_[1].has_segment(segment) ? 1 : 0];
  }

  [[nodiscard, gnu::always_inline]] std::optional<Placement> place_in(Space& space, const Request& request) {
    const Space::Spot spot = space.find<packing>(request);
    if (spot.hole == nullptr || !supply_.backs(spot.hole->segment, spot.offset, request.size))
      return std::nullopt;
    if (is_short_ && supply_.would_use_idle_piece(spot, request.size)) [[unlikely]] {
      return std::nullopt;
    }
    return space.take(spot, request).placement();
  }

  /// The best fit, in new addresses if need be.
  [[nodiscard]] Space::Spot find_or_extend(const Request& request) {
    Space& own = spaces_[kind_of(request)];
    const Space::Spot spot = own.find<packing>(request);
    // A block shares a page with a neighbour at each end at most.
    if (spot.hole != nullptr || request.size > supply_.room() + supply_.idle_bytes(request.size) + 2 * page_)
      return spot;
    return extend_for(request) ? own.find<packing>(request) : spot;
  }

  [[nodiscard]] bool extend_for(const Request& request) {
    Space& own = spaces_[kind_of(request)];
    const std::size_t least = request.size + (request.alignment > page_ ? request.alignment : 0);
    return supply_.extend(own, least,
                          std::max(own.total_bytes(), first_range_pages[kind_of(request)] * page_));
  }

  /// For a request whose best fit, if it has one, lacks more pages than can be had new.
  [[nodiscard]] std::optional<Placement> grow_without_room(const Space::Spot& best, const Request& request) {
    const std::size_t likely_room = supply_.likely_room();
    const std::size_t idle = supply_.idle_bytes(request.size + 2 * page_);  // No place costs more.
    const std::size_t cost = best.hole != nullptr ? supply_.cost_of(best, request.size) : unlimited;
    const Space::Spot spot = cost <= likely_room + idle ? best : find_within(likely_room + idle, request);
    if (spot.hole != nullptr) {
      is_short_ = may_be_short();
      return take_and_back(spot, request, way_for(spot, request), likely_room);
    }
    // The backend's own estimate may be wrong, so it has the last word.
    if (best.hole == nullptr ||
        supply_.missing(best.hole->segment, best.offset, request.size) > supply_.room())
      return std::nullopt;
    return take_and_back(best, request, Way::new_at_once, likely_room);
  }

  [[nodiscard]] Way way_for(const Space::Spot& spot, const Request& request) {
    if (!supply_.has_costly_pages()) return note_miss(spot, request) ? Way::new_first : Way::idle_first;
    return uses_pieces_ && !is_short_ && kind_of(request) == 0 ? Way::new_in_pieces : Way::new_first;
  }

  [[nodiscard]] std::optional<Placement> take_and_back(const Space::Spot& spot, const Request& request,
                                                       Way way, std::size_t likely_room) {
    Space& space = space_of(spot.hole->segment);
    Range& block = space.take(spot, request);
    AtExit give_back([&] { space.release(block); });
    if (!supply_.back(block, way, likely_room)) return std::nullopt;
    give_back.cancel();
    return block.placement();
  }

  /// The last resort: any end of any hole, of either kind, that needs few enough pages of its own. O(holes).
  [[nodiscard]] Space::Spot find_within(std::size_t budget, const Request& request) {
    Space::Spot spot;
    for (const std::size_t kind : {kind_of(request), 1 - kind_of(request)}) {
      Space& space = spaces_[kind];
      if (space.find<packing>(request).hole == nullptr) continue;
      const auto suits = [&](Range& hole) {
        const auto ends = space.ends_for(hole, request);
        if (!ends) return false;
        spot = {&hole, ends->first};
        if (supply_.cost_of(spot, request.size) > budget) spot.offset = ends->second;
        return supply_.cost_of(spot, request.size) <= budget;
      };
      if (space.holes().find(request.size, suits) != nullptr) return spot;
    }
    return {};
  }

  /// Whether this very block has lacked pages before. Then the program is repeating a step, and to remap
  /// would only take pages back and forth for ever.
  [[nodiscard]] bool note_miss(const Space::Spot& spot, const Request& request) {
    const auto [miss, is_new] = misses_.emplace(spot.hole->segment, spot.offset, request.size);
    if (misses_.size() > most_misses_kept)
      misses_.erase(std::next(miss) != misses_.end() ? std::next(miss) : misses_.begin());
    return !is_new;
  }

  SegmentSource& source_;
  std::size_t page_;
  std::array<Space, 2> spaces_;
  SpaceTenants tenants_;
  PageSupply supply_;
  bool uses_pieces_;
  /// While memory is short, an idle piece is never used again: a block that left a hole
  /// in it would keep that hole from being given back. Single pages take its place.
  bool is_short_ = false;
  std::size_t reach_when_short_ = 0;  ///< What it had mapped and could still map.
  std::size_t largest_small_;
  std::set<std::tuple<SegmentId, std::size_t, std::size_t>> misses_;
};

}  // namespace

PolicyInfo paged_policy() {
  return {.name = "paged",
          .summary = "fixed addresses; wholly free pages are remapped to where they are needed",
          .options = {{.name = "page",
                       .type = OptionType::size,
                       .help = "the unit of remapping (unset: 2 MiB, or less in a capacity under 4 MiB; on "
                               "CUDA, more while there is room)"},
                      Lessor::thread_heaps_option(),
                      Lessor::peak_slack_option()},
          .make = make_policy<PagedPolicy>,
          .needs = {Feature::remap},
          .trusted = true};
}

}  // namespace berth::detail
