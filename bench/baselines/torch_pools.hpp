#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include <berth/placement.hpp>

namespace berth::bench {

/// The free blocks of PyTorch's CUDA allocator, for the models of it.
class TorchPools {
 public:
  static constexpr std::size_t size_step = 512;
  static constexpr std::size_t largest_small_request = 1_MiB;

  /// Each stream has a pool for small blocks and one for large.
  struct Pool {
    StreamId stream;
    std::size_t largest_request;

    [[nodiscard]] bool is_small() const noexcept { return largest_request != unlimited; }
    friend auto operator<=>(const Pool&, const Pool&) = default;
  };

  struct Owner {
    Segment segment;  ///< Of size 0 if the id is not in use.
    Pool pool;
    std::uint64_t serial;                      ///< Stands for the segment's address: later ones are higher.
    std::map<std::size_t, std::size_t> holes;  ///< Sizes, by offset.
  };

  /// Ordered for best fit, lowest address first.
  struct Hole {
    Pool pool;
    std::size_t size;
    std::uint64_t serial;
    std::size_t offset;
    SegmentId segment;

    friend auto operator<=>(const Hole&, const Hole&) = default;
  };

  explicit TorchPools(std::size_t alignment) noexcept : step_(std::max(size_step, alignment)) {}

  [[nodiscard]] std::size_t rounded(const Request& request) const noexcept {
    return align_up(request.size, step_);
  }
  [[nodiscard]] Pool pool_for(const Request& request) const noexcept {
    return {request.stream, rounded(request) <= largest_small_request ? largest_small_request : unlimited};
  }

  /// Gets the heap for a placement and for every block's release, so that none fails halfway.
  void stock();

  /// Or it gives the segment back, and throws `std::bad_alloc`.
  void add_segment(const Segment& segment, Pool pool, SegmentSource& source);
  /// It must have no holes left.
  void remove_segment(SegmentId segment) noexcept { owners_[segment].segment = {}; }
  [[nodiscard]] const std::vector<Owner>& owners() const noexcept { return owners_; }

  /// The smallest hole that suits a request, or the next after `previous`.
  [[nodiscard]] const Hole* next_fit(const Request& request, const Hole* previous = nullptr) const noexcept;
  /// Frees a range, and merges it with its neighbours.
  void add_free(SegmentId segment, std::size_t offset, std::size_t size) noexcept;
  /// Takes a range out of the hole that it is in.
  void remove_free(SegmentId segment, std::size_t offset, std::size_t size) noexcept;

  Placement take(SegmentId segment, std::size_t offset, std::size_t size) noexcept;
  void release(const Placement& block) noexcept;

  /// Throws unless the blocks and the holes add up to `bytes`.
  void verify(std::span<const Placement> held, std::size_t bytes) const;

 private:
  using Sizes = decltype(Owner::holes);

  void insert(SegmentId segment, std::size_t offset, std::size_t size) noexcept;
  /// Returns the hole's size.
  std::size_t erase(SegmentId segment, std::size_t offset) noexcept;

  std::size_t step_;
  std::vector<Owner> owners_;  ///< By segment id.
  std::set<Hole> free_;
  std::vector<std::pair<Sizes::node_type, std::set<Hole>::node_type>> spare_nodes_;
  std::size_t blocks_ = 0;
  std::uint64_t segments_made_ = 0;
};

}  // namespace berth::bench
