#pragma once

#include <cstddef>
#include <optional>

#include <berth/policy.hpp>

#include "core/src/segments/segment_table.hpp"

namespace berth::detail {

/// Gives each block a range of addresses of its own, so that it can grow where it stands. Memory is under the
/// block's size alone, and goes back with the block.
///
/// It is a policy so that frees, streams and sleep treat these blocks as any others. But it places none
/// through `place` or `grow`, since a `Request` has no reserve.
class OwnRanges final : public Policy {
 public:
  struct Shape {
    std::size_t size = 0;  ///< With its rounding.
    std::size_t most = 0;
    bool is_reserve = true;  ///< Whether the user has asked for `most`, which is then an exact limit.
    std::size_t alignment = 0;
    std::size_t page = 0;
    std::size_t lead = 0;  ///< How far into its first page the block begins.
  };

  OwnRanges(SegmentTable& segments, SegmentOwner* owner, std::size_t page) noexcept
      : segments_(segments), owner_(owner), usual_page_(page) {}

  [[nodiscard]] PolicyTraits traits() const override { return {.allows_reuse = false}; }
  [[nodiscard]] std::optional<Placement> place(const Request& /*request*/) override { return std::nullopt; }
  void release(const Placement& placement) override { segments_.release(placement.segment); }
  [[nodiscard]] std::optional<std::size_t> largest_free(const BlockView& /*blocks*/) const override {
    return 0;
  }

  /// The user's, or 0 for a block that `reallocate` has brought here.
  [[nodiscard]] static std::size_t reserve_of(const Placement& placement) noexcept {
    return placement.cookie;
  }
  /// The largest size that the block can have.
  [[nodiscard]] std::size_t most_of(const Placement& placement) const noexcept;
  [[nodiscard]] std::size_t page_for(std::size_t reserve) const noexcept;

  /// A place with no memory yet, or none if there are no addresses to be had.
  [[nodiscard]] std::optional<Placement> open(const Shape& shape);
  /// Maps the pages that are missing under a part of a place, and returns whether it could.
  [[nodiscard]] bool back(const Pages& part);
  /// The pages and pieces that lie wholly after a place, and are still mapped. It may be empty.
  [[nodiscard]] Pages surplus_of(const Placement& placement) const noexcept;

 private:
  SegmentTable& segments_;
  SegmentOwner* owner_;
  std::size_t usual_page_;
};

}  // namespace berth::detail
