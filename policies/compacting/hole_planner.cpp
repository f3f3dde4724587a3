#include <algorithm>

#include "policies/compacting/gaps.hpp"
#include "policies/compacting/planners.hpp"

namespace berth::detail {
namespace {

/// A window's estimate assumes that every block which fits some hole can leave. These bound the work of
/// finding out which windows live up to it.
constexpr std::size_t most_windows_tried = 32;
constexpr int most_widenings = 4;
/// Where windows span much of a large heap, a few tries must do.
constexpr std::size_t most_passes_over_heap = 4;
constexpr std::size_t pieces_always_affordable = 20'000;
constexpr std::size_t first_sample = 256;
constexpr std::size_t requests_in_a_cheap_sample = 16;

struct Piece {
  enum class Kind : std::uint8_t { hole, movable, barrier };

  const Range* range;
  std::size_t size;
  Kind kind;
  std::uint32_t gap = 0;  ///< A hole's index among the gaps.

  [[nodiscard]] std::size_t cost() const noexcept { return kind == Kind::movable ? size : 0; }
  /// The room that it yields, if blocks of up to `evacuable` bytes can leave.
  [[nodiscard]] std::size_t gain(std::size_t evacuable) const noexcept {
    return kind == Kind::hole || size <= evacuable ? size : 0;
  }
};

/// The pieces [begin, end), of which none is a barrier.
struct Window {
  std::size_t cost;
  std::size_t begin;
  std::size_t end;

  friend auto operator<=>(const Window&, const Window&) = default;
};

class HolePlanner {
 public:
  HolePlanner(const Space& space, const Request& request, const BlockView& blocks, const Sample& sample)
      : space_(space), request_(request), blocks_(blocks), is_whole_(sample.is_whole) {
    for (const RangeRun& stretch : sample.stretches) survey(stretch);
    pieces_.push_back({nullptr, 0, Piece::Kind::barrier});
    for (const Range* const hole : sample.holes) add_gap(*hole);
  }

  MovePlan plan() && {
    // Sliding alone is sure to work, so its best window is the one to beat.
    for (const Window& window : cheapest_windows(0, 1)) try_window(window);
    for (const Window& window : cheapest_windows(outside_.largest(), most_windows_tried)) {
      if (pieces_packed_ >
          (is_whole_ ? pieces_always_affordable : 0) + most_passes_over_heap * pieces_.size())
        break;
      try_window(window);
    }
    const bool has_long_span = best_cost_ == unlimited && is_whole_ && try_whole_spans();
    // A span that is long enough may be cleared once the holes outside it have been joined.
    if (has_long_span && best_cost_ == unlimited) return plan_packing(space_, blocks_);
    return {std::move(best_), {}};
  }

 private:
  void add_gap(const Range& hole) {
    outside_.add({space_.segment(hole.segment), hole.offset, hole.end(), &hole.before()});
  }

  void survey(const RangeRun& stretch) {
    pieces_.push_back({nullptr, 0, Piece::Kind::barrier});
    for (const Range* range = stretch.first; range != &stretch.last->after(); range = &range->after()) {
      Piece::Kind kind = Piece::Kind::hole;
      const auto gap = static_cast<std::uint32_t>(outside_.count());
      if (range->kind == Range::Kind::hole) {
        add_gap(*range);
      } else {
        kind =
            blocks_.mobility(range->block) == Mobility::movable ? Piece::Kind::movable : Piece::Kind::barrier;
      }
      pieces_.push_back({range, range->size, kind, gap});
    }
  }

  /// Of the shortest windows that yield enough room, the `count` with the fewest live bytes.
  [[nodiscard]] std::vector<Window> cheapest_windows(std::size_t evacuable, std::size_t count) const {
    std::vector<Window> windows;
    Window window{0, 0, 0};
    std::size_t gain = 0;
    for (const Piece& piece : pieces_) {
      ++window.end;
      if (piece.kind == Piece::Kind::barrier) {
        window = {0, window.end, window.end};
        gain = 0;
        continue;
      }
      gain += piece.gain(evacuable);
      window.cost += piece.cost();
      if (gain < request_.size) continue;
      for (; gain - pieces_[window.begin].gain(evacuable) >= request_.size; ++window.begin) {
        gain -= pieces_[window.begin].gain(evacuable);
        window.cost -= pieces_[window.begin].cost();
      }
      if (windows.empty() || windows.back().begin != window.begin) windows.push_back(window);
    }
    const auto last = windows.begin() + static_cast<std::ptrdiff_t>(std::min(count, windows.size()));
    std::partial_sort(windows.begin(), last, windows.end());
    windows.erase(last, windows.end());
    return windows;
  }

  void try_window(Window window) {
    for (int widenings = 0; widenings <= most_widenings && window.cost < best_cost_; ++widenings) {
      // The holes at its edges belong to it, at no cost.
      if (pieces_[window.begin - 1].kind == Piece::Kind::hole) --window.begin;
      if (pieces_[window.end].kind == Piece::Kind::hole) ++window.end;
      const std::size_t missing = pack(window);
      if (missing == 0 || !widen(window, missing)) return;
    }
  }

  /// Padding for alignment can defeat every short window, so this tries all that lies between two barriers.
  /// Returns whether any such span is as long as the request.
  bool try_whole_spans() {
    bool has_long_span = false;
    Window span{0, 0, 0};
    for (const Piece& piece : pieces_) {
      if (piece.kind == Piece::Kind::barrier) {
        if (span.begin != span.end && extent(span).fits(request_.size, request_.alignment)) {
          has_long_span = true;
          try_window(span);
        }
        span = {0, span.end + 1, span.end};
      }
      span.cost += piece.cost();
      ++span.end;
    }
    return has_long_span;
  }

  /// Extends a window by pieces that promise `missing` more bytes, towards whichever side is cheaper.
  [[nodiscard]] bool widen(Window& window, std::size_t missing) const {
    const auto towards = [&](bool up) {
      Window wider = window;
      for (std::size_t gain = 0; gain < missing;) {
        const Piece& piece = pieces_[up ? wider.end++ : --wider.begin];
        if (piece.kind == Piece::Kind::barrier) return Window{unlimited, 0, 0};
        gain += piece.gain(outside_.largest());
        wider.cost += piece.cost();
      }
      return wider;
    };
    window = std::min(towards(true), towards(false));
    return window.cost != unlimited;
  }

  [[nodiscard]] Gap extent(const Window& window) const {
    const Range& first = *pieces_[window.begin].range;
    return {space_.segment(first.segment), first.offset, pieces_[window.end - 1].range->end(),
            &first.before()};
  }

  /// Works out a window's moves, and keeps them if they are the best so far. Returns the bytes by which the
  /// hole would be too small.
  [[nodiscard]] std::size_t pack(const Window& window) {
    pieces_packed_ += window.end - window.begin;
    Gap room = extent(window);
    std::vector<Move> moves;
    for (const Range* block : evacuate(window, moves)) {
      const Move move = room.push(*block, blocks_.alignment(block->block));
      if (move.to.offset != block->offset) moves.push_back(move);
    }
    const std::size_t needed_end = room.segment.aligned(room.begin, request_.alignment) + request_.size;
    if (needed_end > room.end) return needed_end - room.end;

    std::size_t cost = 0;
    for (const Move& move : moves) cost += move.from.size;
    if (cost < best_cost_) {
      best_cost_ = cost;
      best_ = std::move(moves);
    }
    return 0;
  }

  /// Sends a window's blocks to holes outside it, largest first. Returns those that stay, in address order.
  [[nodiscard]] std::vector<const Range*> evacuate(const Window& window, std::vector<Move>& moves) {
    std::vector<const Range*> blocks;
    for (std::size_t i = window.begin; i < window.end; ++i) {
      pieces_[i].kind == Piece::Kind::hole ? outside_.close(pieces_[i].gap)
                                           : blocks.push_back(pieces_[i].range);
    }
    std::sort(blocks.begin(), blocks.end(), [](const Range* one, const Range* other) {
      return std::pair(other->size, one->offset) < std::pair(one->size, other->offset);
    });
    std::vector<const Range*> staying;
    for (const Range* block : blocks) {
      const std::optional<Move> move = outside_.fill(*block, blocks_.alignment(block->block));
      move ? moves.push_back(*move) : staying.push_back(block);
    }
    outside_.roll_back();
    std::ranges::sort(staying, {}, &Range::offset);
    return staying;
  }

  const Space& space_;
  const Request& request_;
  const BlockView& blocks_;
  bool is_whole_;
  std::vector<Piece> pieces_;  ///< The ranges of each stretch in address order, between barriers.
  Gaps outside_;
  std::vector<Move> best_;
  std::size_t best_cost_ = unlimited;
  std::size_t pieces_packed_ = 0;
};

}  // namespace

MovePlan plan_hole(const Space& space, const Request& request, const BlockView& blocks, Sampler& sampler,
                   Effort effort) {
  const std::size_t all = space.range_count();
  for (std::size_t ranges = first_sample; all > most_ranges_surveyed && ranges < all / 2; ranges *= 2) {
    MovePlan plan =
        HolePlanner(space, request, blocks, sampler.take(space, blocks, request.size, ranges)).plan();
    const bool has_seen_enough =
        effort == Effort::cheap &&
        ranges * (space.total_bytes() / all) / requests_in_a_cheap_sample > request.size;
    if (!plan.moves.empty() || has_seen_enough) return plan;
  }
  return HolePlanner(space, request, blocks, whole_of(space)).plan();
}

}  // namespace berth::detail
