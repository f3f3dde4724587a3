#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "core/src/blocks/own_ranges.hpp"
#include "core/src/blocks/pool.hpp"
#include "core/src/blocks/runtime_ledger.hpp"

namespace berth::detail {

/// An allocator's pools, which share its capacity and its `BlockTable`, and the names that they go by. None
/// ends before the allocator. The caller owns the lock, but a guest may look a block's pool up.
class Pools {
 public:
  using MakePolicy = std::function<std::unique_ptr<Policy>()>;
  using Named = std::vector<std::unique_ptr<NamedPool>>;

  Pools(SegmentTable& segments, BlockTable& blocks, ErrorReporter& reporter) noexcept
      : main_(segments, blocks, main_pool, default_),
        segments_(segments),
        blocks_(blocks),
        reporter_(reporter) {
    default_.base = &main_;
  }

  /// Gives named pools a policy of their own. Without one they lodge in the main pool, for `reason`.
  void set_own_policy(MakePolicy make) noexcept { make_policy_ = std::move(make); }
  void set_lodging(const char* reason) noexcept { lodging_reason_ = reason; }
  [[nodiscard]] const MakePolicy& own_policy() const noexcept { return make_policy_; }
  /// Whether named pools, and blocks with a reserve, stand on pages of their own.
  [[nodiscard]] bool has_pages() const noexcept {
    return make_policy_ != nullptr && segments_.traits().has(Feature::remap);
  }
  [[nodiscard]] std::string why_no_pages() const;

  /// The one that serves a request unless another is named. Only its blocks move.
  [[nodiscard]] Pool& main() noexcept { return main_; }
  [[nodiscard]] const Pool& main() const noexcept { return main_; }
  [[nodiscard]] Pool& of(const Block& block) noexcept {
    return block.pool() == main_pool ? main_ : *others_[block.pool() - 1U];
  }
  [[nodiscard]] const Pool& of(const Block& block) const noexcept {
    return const_cast<Pools&>(*this).of(block);
  }
  [[nodiscard]] NamedPool& named_of(const Block& block) const noexcept { return of(block).named(); }
  /// The pool whose policy places the ordinary blocks of a name.
  [[nodiscard]] Pool& placer_for(const NamedPool& named) noexcept {
    return named.base->has_policy() ? *named.base : main_;
  }
  /// The pool whose policy has placed a block. It differs from `of` for one that lodges or is borrowed.
  [[nodiscard]] Pool& placer_of(const Block& block) noexcept {
    Pool& own = of(block);
    return own.has_policy() && !block.is_borrowed() ? own : placer_for(own.named());
  }
  [[nodiscard]] const Pool& placer_of(const Block& block) const noexcept {
    return const_cast<Pools&>(*this).placer_of(block);
  }
  [[nodiscard]] bool has_own_range(const Block& block) const noexcept {
    return &of(block) == named_of(block).ranges;
  }

  /// 0 unless the block was allocated with one.
  [[nodiscard]] std::size_t reserve_of(const Block& block) const noexcept {
    return has_own_range(block) ? OwnRanges::reserve_of(block.placement) : 0;
  }

  [[nodiscard]] NamedPool& unnamed() noexcept { return default_; }
  /// Oldest first, and without the default one.
  [[nodiscard]] const Named& named() const noexcept { return named_; }
  /// Finds a pool, or makes it. Throws the misuse for a name that none can have.
  [[nodiscard]] NamedPool& open(std::string_view name);
  /// Throws the misuse if there is no named pool of this name.
  [[nodiscard]] NamedPool& require(std::string_view name) const;
  /// Throws the misuse unless it `is_open`.
  void require_open(const NamedPool& named) const {
    if (!named.is_open()) throw_asleep(named);
  }
  void require_open(const Block& block) const { require_open(named_of(block)); }
  [[noreturn]] void throw_asleep(const NamedPool& named) const;
  /// Throws `Error` with `unsupported` if it has no pages to keep.
  void keep_pages(NamedPool& named, bool keeps);
  /// While this is set, no pool unmaps or remaps an idle page.
  void keep_all_pages(bool keeps) noexcept;

  /// Call it before the first block.
  void count_for_runtime();
  /// Null unless it does.
  [[nodiscard]] RuntimeLedger* runtime_ledger() const noexcept { return runtime_ledger_.get(); }
  /// For all figures but the `Ledger`'s.
  void count_in(const Block& block) noexcept {
    named_of(block).count_in(block);
    if (runtime_ledger_ != nullptr) runtime_ledger_->add(block.size);
  }
  void count_out(const Block& block) noexcept {
    named_of(block).count_out(block);
    if (runtime_ledger_ != nullptr) runtime_ledger_->remove(block.size);
  }

  /// A further pool under a name. It has no policy if `make` is empty.
  [[nodiscard]] Pool& add(NamedPool& named, const MakePolicy& make);
  /// The name's pool for blocks that have a range of their own. Only if it `has_pages`.
  [[nodiscard]] Pool& open_ranges(NamedPool& named);
  [[nodiscard]] static OwnRanges& ranges_of(const NamedPool& named) noexcept {
    return static_cast<OwnRanges&>(named.ranges->policy());
  }

  /// The next id.
  [[nodiscard]] std::size_t size() const noexcept { return others_.size() + 1; }
  /// Visits the pools that have a policy.
  template <class Visitor>
  void for_each(Visitor visit) {
    visit(main_);
    for (const std::unique_ptr<Pool>& pool : others_) {
      if (pool->has_policy()) visit(*pool);
    }
  }
  template <class Visitor>
  void for_each(Visitor visit) const {
    const_cast<Pools&>(*this).for_each([&](const Pool& pool) { visit(pool); });
  }
  /// The memory that no block uses, in the pools that keep their pages.
  [[nodiscard]] std::size_t kept_idle_bytes() const noexcept;
  void reset_peaks() noexcept;
  /// Destroys the policies. Blocks that are left can only be dropped.
  void stop() noexcept {
    for_each([](Pool& pool) { pool.stop(); });
  }

 private:
  [[nodiscard]] NamedPool* find(std::string_view name) const noexcept;
  void tell_whether_to_keep_pages(Pool& pool) const noexcept;

  Pool main_;
  NamedPool default_;
  SegmentTable& segments_;
  BlockTable& blocks_;
  ErrorReporter& reporter_;
  std::vector<std::unique_ptr<Pool>> others_;  ///< By id, from 1.
  Named named_;
  MakePolicy make_policy_;
  const char* lodging_reason_ = "";
  bool keeps_all_pages_ = false;
  std::unique_ptr<RuntimeLedger> runtime_ledger_;
};

/// Keeps a pool from falling asleep while a call works on its bytes with the lock dropped. The holder owns
/// the lock as it makes one.
class [[nodiscard]] PoolUse {
 public:
  /// Throws the misuse if the block's pool is not open.
  PoolUse(const Pools& pools, const Block& block) : named_(pools.named_of(block)) {
    pools.require_open(named_);
    if (!named_.is_default()) ++named_.uses;
  }
  PoolUse(const PoolUse&) = delete;
  PoolUse& operator=(const PoolUse&) = delete;
  /// It needs no lock.
  ~PoolUse() {
    if (!named_.is_default()) --named_.uses;
  }

 private:
  NamedPool& named_;
};

}  // namespace berth::detail
