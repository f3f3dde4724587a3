#pragma once

#include <cstddef>
#include <optional>

#include <berth/detail/hold.hpp>
#include <berth/detail/operand.hpp>

#include "core/internal/allocator_access.hpp"
#include "core/src/engine/engine.hpp"

namespace berth::detail {

/// Whether its memory is the host's own: reached by address, with no stream to wait for.
[[nodiscard]] bool is_ordinary_host(const Backend& backend) noexcept;

/// An operand, held still for work on one stream. When this ends, its allocator knows of that work.
class HeldOperand {
 public:
  /// With no stream it is held for its backend's default one, after all its uses.
  HeldOperand(const Operand& operand, std::optional<Stream> stream, Access access = Access::read_write);
  HeldOperand(const HeldOperand&) = delete;
  HeldOperand& operator=(const HeldOperand&) = delete;
  ~HeldOperand() = default;

  /// Null for ordinary host memory.
  [[nodiscard]] Backend* device() const noexcept { return device_; }
  [[nodiscard]] Location location() const noexcept { return location_; }
  [[nodiscard]] Stream stream() const noexcept { return stream_; }
  /// Whether it may be freed while work on `stream()` is still using it.
  [[nodiscard]] bool is_stream_ordered() const noexcept { return device_ != nullptr && engine_ != nullptr; }
  /// Null for memory that no allocator knows of.
  [[nodiscard]] Engine* engine() const noexcept { return engine_; }

  [[nodiscard]] bool is_host_accessible() const noexcept;
  /// Waits until the host may touch it, and returns its address. Null if it is not `is_host_accessible`.
  [[nodiscard]] std::byte* settle() const;
  /// Lets the hold on a bound block or on wrapped memory outlast this.
  [[nodiscard]] Hold take_hold() noexcept { return std::move(hold_); }
  /// Notes that a copy on some other backend's stream is using it until `end`.
  void lend_until(const std::shared_ptr<Fence>& end);

 private:
  void hold_block(const Operand& operand, bool after_all_uses, Access access);
  void hold_raw(const Operand& operand);
  void wait_for_running_copies();
  template <class Use>
  void with_running_copies(Use use);

  Backend* device_;
  Location location_;
  Stream stream_;
  Engine* engine_ = nullptr;
  Block* block_ = nullptr;
  OutsideMemory* wrapped_;
  std::optional<BriefHolds::Scope> brief_hold_;
  Hold hold_;
  std::shared_ptr<FencedUse> raw_use_;
};

}  // namespace berth::detail
