#pragma once

#include <functional>
#include <vector>

#include "core/src/engine/block_supply.hpp"
#include "core/src/tiering/tiering.hpp"

namespace berth::detail {

/// The slow side of pins: it waits for a claim to end, brings a spilled block back, orders the pin's stream,
/// and tells the recorder. Call its members unlocked.
class Pins {
 public:
  Pins(AllocatorLock& lock, Device& device, const Ledger& ledger, const Pools& pools, StreamOrder& order,
       Watchers& watchers, OomRecovery& recovery, BlockSupply& supply, BriefHolds& brief_holds,
       ErrorReporter& reporter) noexcept
      : lock_(lock),
        device_(device),
        ledger_(ledger),
        pools_(pools),
        order_(order),
        watchers_(watchers),
        recovery_(recovery),
        supply_(supply),
        brief_holds_(brief_holds),
        reporter_(reporter) {}

  void allow_spilling(Tiering& tiering) noexcept { tiering_ = &tiering; }
  [[nodiscard]] bool spills_blocks() const noexcept { return tiering_ != nullptr; }

  /// For a pin that is counted already. These return what `end_fenced_use` must be given, if anything.
  [[nodiscard]] FencedUse* finish_pin(Block& block, Stream stream, Access access);
  [[nodiscard]] FencedUse* finish_host_pin(Block& block, Access access);
  void end_fenced_use(Block& block, FencedUse& use) noexcept;
  /// Waits for the device, before a pin ends that was used on a stream which may be gone.
  void end_unfenced_use(Block& block) noexcept;

  /// It is asked again after each call of the pressure callback, which may have freed some of them.
  using BlockList = std::function<std::vector<Block*>()>;
  /// If it `spills_blocks`: makes them all resident at once, and returns a bare pin on each to keep it so.
  [[nodiscard]] std::vector<Pin> gather(const BlockList& list, Stream stream);
  void prefetch(Block& block);
  void write_ahead(Block& block);
  void hint(Block& block, Hint hint);

 private:
  void make_resident(Block& block, Stream stream, Access access);
  /// Returns what the pin must end with: `use`, or if that is null and there is a recording, a stand-in.
  [[nodiscard]] FencedUse* record_pin(const Block& block, StreamId stream, FencedUse* use);
  /// For work that can be neither fenced nor waited for. Call it while handling the exception.
  void pin_for_good(Block& block) noexcept;

  AllocatorLock& lock_;
  Device& device_;
  const Ledger& ledger_;
  const Pools& pools_;
  StreamOrder& order_;
  Watchers& watchers_;
  OomRecovery& recovery_;
  BlockSupply& supply_;
  BriefHolds& brief_holds_;
  ErrorReporter& reporter_;
  Tiering* tiering_ = nullptr;
  FencedUse recorded_use_;  ///< Makes the end of a pin come back here, to be recorded.
};

}  // namespace berth::detail
