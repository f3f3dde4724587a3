#pragma once

#include <memory>
#include <string>
#include <vector>

#include <berth/registry.hpp>

#include "core/src/blocks/block_table.hpp"
#include "core/src/blocks/taken_map.hpp"

namespace berth::detail {

/// Stands on both sides of a policy that is not trusted, and checks all that it does against a map of its
/// own. A wrong answer, or an exception of the policy's, becomes an `Error` with `policy_failure` before
/// any live block is harmed.
class PlacementGuard final : public Policy, private CoreSource {
 public:
  PlacementGuard(const PolicyInfo& info, const Options& options, SegmentTable& segments, BlockTable& blocks);
  ~PlacementGuard() override;

  [[nodiscard]] PolicyTraits traits() const override;
  [[nodiscard]] std::optional<Placement> place(const Request& request) override;
  void release(const Placement& placement) override;
  [[nodiscard]] std::optional<Placement> grow(const Request& request) override;
  void trim(std::size_t bytes) override;
  [[nodiscard]] std::optional<Placement> resize(const Placement& placement, std::size_t size) override;
  [[nodiscard]] std::optional<std::size_t> largest_free(const BlockView& blocks) const override;
  void end_step() override;
  [[nodiscard]] PlanCounts plan_counts() const noexcept override { return policy_->plan_counts(); }
  void verify(std::span<const Placement> held) const override;
  [[nodiscard]] MovePlan plan_compaction(const BlockView& blocks) override;
  [[nodiscard]] MovePlan plan_hole(const Request& request, const BlockView& blocks) override;
  [[nodiscard]] std::optional<Placement> begin_move(const Move& move) override;
  void end_moves(std::span<const Move> moves, std::size_t copied) override;

 private:
  [[nodiscard]] std::optional<Segment> acquire(std::size_t bytes, std::size_t alignment) override {
    return note(segments_.acquire(bytes, alignment));
  }
  void release(SegmentId segment) override;
  [[nodiscard]] std::size_t capacity() const noexcept override { return segments_.capacity(); }
  [[nodiscard]] std::size_t reserved_bytes() const noexcept override { return segments_.reserved_bytes(); }
  [[nodiscard]] std::size_t room() const noexcept override { return segments_.room(); }
  [[nodiscard]] std::size_t alignment() const noexcept override { return segments_.alignment(); }
  [[nodiscard]] std::size_t segment_alignment() const noexcept override {
    return segments_.segment_alignment();
  }

  [[nodiscard]] std::size_t least_page() const noexcept override { return segments_.least_page(); }
  [[nodiscard]] std::optional<Segment> reserve(std::size_t bytes, std::size_t page) override {
    return note(segments_.reserve(bytes, page));
  }
  [[nodiscard]] bool map(const Pages& pages) override { return segments_.map(pages); }
  void unmap(const Pages& pages) override;
  void remap(const Pages& to, const Pages& from) override;
  [[nodiscard]] bool has_costly_pages() const noexcept override { return segments_.has_costly_pages(); }
  [[nodiscard]] std::size_t device_room() override { return segments_.device_room(); }
  [[nodiscard]] bool map_pieces(const Pages& pages, std::size_t piece) override {
    return segments_.map_pieces(pages, piece);
  }
  void run_slow_work(const std::function<void()>& work) override { segments_.run_slow_work(work); }
  [[nodiscard]] bool may_block() const noexcept override { return segments_.may_block(); }

  template <class Call>
  auto ask(Call call) const;
  [[noreturn]] void refuse(const std::string& fault) const;
  [[noreturn]] void refuse(const Placement& placement, const std::string& fault) const;

  [[nodiscard]] std::optional<Segment> note(const std::optional<Segment>& segment);
  template <class Call>
  [[nodiscard]] std::optional<Placement> accept(const Request& request, Call call);
  /// The place before a new one, with all checks made in full.
  [[nodiscard]] TakenMap::Place& check_new(const Placement& placement, const Request& request);
  [[nodiscard]] MovePlan accept(MovePlan plan, const BlockView& blocks) const;
  void check_bounds(const Placement& placement, std::size_t size, std::size_t alignment) const;
  /// `replaced` is the block's present place, and `is_move` lets it cover the sources of earlier moves.
  /// `page_call` names the call that would take these pages away. Returns the last place that begins
  /// below the end of `placement`.
  TakenMap::Place& check_free(const Placement& placement, const Placement* replaced, bool is_move,
                              const char* page_call = nullptr);

  std::string name_;
  SegmentTable& segments_;
  const BlockShard& blocks_;
  bool is_ending_ = false;
  TakenMap taken_;
  std::vector<Move> in_flight_;
  std::unique_ptr<Policy> policy_;
};

}  // namespace berth::detail
