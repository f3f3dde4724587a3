#pragma once

#include <functional>
#include <memory>

#include "core/src/in_place/in_place.hpp"
#include "core/src/moving/brief_holds.hpp"
#include "core/src/moving/rebalancer.hpp"
#include "core/src/tiering/spiller.hpp"

namespace berth::detail {

/// All that is tried before a request fails, cheapest first, and each step only as far as it is needed.
///
/// `try_each_step` has the steps in their order, and is where a new one goes. If none works, `ask_for_relief`
/// calls the pressure callback, and all begins again. docs/library.md lists them for users. The caller owns
/// the lock, which moving and the callback drop.
class OomRecovery {
 public:
  OomRecovery(AllocatorLock& lock, Device& device, SegmentTable& segments, const BlockTable& blocks,
              Pools& pools, StreamOrder& order, StreamPools& stream_pools, Reclaimer& reclaimer,
              Recorder& recorder, FairLock& turn, BriefHolds& brief_holds) noexcept
      : lock_(lock),
        device_(device),
        segments_(segments),
        blocks_(blocks),
        pools_(pools),
        order_(order),
        stream_pools_(stream_pools),
        reclaimer_(reclaimer),
        recorder_(recorder),
        turn_(turn),
        brief_holds_(brief_holds) {}

  void allow_moving(Rebalancer& rebalancer) noexcept { rebalancer_ = &rebalancer; }
  void allow_spilling(Spiller& spiller) noexcept { spiller_ = &spiller; }
  void allow_spilling(InPlace& in_place) noexcept { in_place_ = &in_place; }
  /// See `bind_for_runtime`. Only the first call counts.
  void set_binder(std::function<void()> bind_more) noexcept {
    if (!bind_more_) bind_more_ = std::move(bind_more);
  }

  /// A block from the pool that places for `named`, or null if nothing helped. Throws the misuse if that pool
  /// is asleep, or falls asleep meanwhile.
  [[nodiscard]] Block* find_block(NamedPool& named, Pressure pressure, const Request& request,
                                  const KnownStream& stream);
  /// The same for a runtime's stream, whose pool borrows from the main one by `find_block`, once its own
  /// policy can do no more.
  [[nodiscard]] Block* find_block_for_runtime(NamedPool& named, const Pressure& pressure,
                                              const Request& request, const KnownStream& stream);
  /// The same for a graph's, which never borrows: its blocks must stay among pages that are kept.
  [[nodiscard]] Block* find_block_for_graph(NamedPool& named, const Pressure& pressure,
                                            const Request& request, const ResolvedStream& stream);
  /// For a block that is to come back from a tier. The caller has the `Mover`'s turn, and asks for relief.
  [[nodiscard]] bool place_again(Block& block, const KnownStream& stream, bool is_a_prefetch);
  /// For pages that no policy places. Calls `attempt` until it gets them, and releases idle memory or
  /// spills tensors in between. About `bytes` are needed.
  [[nodiscard]] bool try_for_pages(bool has_turn, std::size_t bytes, const std::function<bool()>& attempt);
  /// The same, and then it asks for relief as `find_block` does.
  [[nodiscard]] bool find_pages(const NamedPool& named, Pressure pressure,
                                const std::function<bool()>& attempt);
  /// Returns whether to try again.
  [[nodiscard]] bool ask_for_relief(const Pressure& pressure);

  /// A callback may help by unpinning, which shows nowhere, but one that always says yes must not hang us.
  static constexpr int most_calls_that_free_nothing = 64;

  /// Call it unlocked.
  void set_pressure_callback(std::shared_ptr<PressureCallback> callback) noexcept {
    const Lock lock = lock_or_visit(lock_);
    callback_.swap(callback);
  }

 private:
  struct Need {
    Pool& pool;
    Request request;
    KnownStream stream;
    Block* returning = nullptr;  ///< Set if the place is for a spilled block.
    bool is_a_prefetch = false;
  };

  // Each returns the block, or null.
  [[nodiscard]] Block* try_each_step(const Need& need);
  [[nodiscard]] Block* without_moving(const Need& need);
  [[nodiscard]] Block* from_free_space(const Need& need);
  [[nodiscard]] Block* from_new_memory(const Need& need);
  [[nodiscard]] Block* from_own_pool(StreamPool& own, std::size_t bytes, const Request& request);
  [[nodiscard]] Block* by_spilling_with_no_wait(const Need& need);
  [[nodiscard]] Block* by_moving_in_turn(const Need& need);
  [[nodiscard]] Block* by_moving(const Need& need);
  /// One round of that, which returns whether it has done anything. The first is for a policy that spills,
  /// and spills more rather than move much.
  [[nodiscard]] bool by_thrift(const Need& need, int round);
  [[nodiscard]] bool by_any_means(const Need& need);
  /// Releases idle memory and calls `grow`, in turns, for as long as that gains anything.
  template <class Grow>
  [[nodiscard]] Block* by_releasing(const Request& request, Pool& own, StreamPool* asking, Grow grow);
  /// The same with the idle memory of the other pools, as far as `bytes` need it.
  [[nodiscard]] bool with_others_memory(std::size_t bytes, const Pool* own,
                                        const std::function<bool()>& attempt);
  [[nodiscard]] bool with_idle_memory(std::size_t bytes, const std::function<bool()>& attempt);
  /// Sends tensors' pages away and calls `attempt`, in turns.
  [[nodiscard]] bool with_pages_away(std::size_t bytes, bool has_turn, const std::function<bool()>& attempt);
  void drop_spare_pages() noexcept {
    if (in_place_ != nullptr) in_place_->drop_spares();
  }
  [[nodiscard]] std::unique_lock<FairLock> take_turn_unless(bool has_it) {
    return has_it ? std::unique_lock<FairLock>() : take_turn(turn_, lock_);
  }
  /// Lets the runtime bind what could spill, if room is short. That drops the lock, so it returns whether a
  /// block has been freed meanwhile.
  bool ask_for_handles(const Need& need);
  /// Calls `attempt`, and asks for relief, in turns.
  template <class Attempt>
  [[nodiscard]] auto with_relief(const NamedPool& named, Pressure pressure, Attempt attempt);

  [[nodiscard]] static Block* place(const Need& need) {
    return need.pool.place(need.request, need.returning);
  }
  [[nodiscard]] bool avoids_waits(const Need& need) const;
  [[nodiscard]] bool is_hopeless(const Request& request) const noexcept {
    return request.size > blocks_.available();
  }

  AllocatorLock& lock_;
  Device& device_;
  SegmentTable& segments_;
  const BlockTable& blocks_;
  Pools& pools_;
  StreamOrder& order_;
  StreamPools& stream_pools_;
  Reclaimer& reclaimer_;
  Recorder& recorder_;
  FairLock& turn_;
  BriefHolds& brief_holds_;
  Rebalancer* rebalancer_ = nullptr;
  Spiller* spiller_ = nullptr;
  InPlace* in_place_ = nullptr;
  std::function<void()> bind_more_;
  std::shared_ptr<PressureCallback> callback_;
};

}  // namespace berth::detail
