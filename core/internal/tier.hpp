#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <berth/backend.hpp>
#include <berth/error.hpp>
#include <berth/snapshot.hpp>

#include "core/internal/page_keeper.hpp"

namespace berth::detail {

/// A block's bytes on the device, and the stream in whose order they are to be read or written.
struct DeviceBytes {
  Backend& device;
  Location start;
  std::size_t size;
  Stream stream;
};

/// A block's bytes in a tier. It may be dropped at any time but during its `load`, and ends before its tier.
class TierCopy {
 public:
  TierCopy() = default;
  TierCopy(const TierCopy&) = delete;
  TierCopy& operator=(const TierCopy&) = delete;
  virtual ~TierCopy() = default;

  /// Throws `Error` with `file_failure` if they are damaged.
  virtual void load(const DeviceBytes& to) = 0;
  /// Whether `load` takes no time on the host.
  [[nodiscard]] virtual bool loads_at_once() const noexcept { return false; }
  /// Whether several threads may load such copies to this device at once.
  [[nodiscard]] virtual bool loads_side_by_side(const Backend& /*device*/) const noexcept { return false; }
};

/// A place for spilled blocks. Unless it says otherwise, one thread at a time stores, loads or trims, while
/// others may drop copies.
class Tier {
 public:
  Tier(std::string name, std::size_t limit) noexcept : name_(std::move(name)), limit_(limit) {}
  Tier(const Tier&) = delete;
  Tier& operator=(const Tier&) = delete;
  virtual ~Tier() = default;

  /// It may return with the copy only enqueued. Throws `OutOfMemory`, with the cause, if it has no room.
  [[nodiscard]] virtual std::unique_ptr<TierCopy> store(const DeviceBytes& from) = 0;
  /// Whether `store` takes no time on the host.
  [[nodiscard]] virtual bool stores_at_once() const noexcept { return false; }
  /// Whether several threads may store from this device at once.
  [[nodiscard]] virtual bool stores_side_by_side(const Backend& /*device*/) const noexcept { return false; }
  /// For spilling in place. The keeper ends before the tier. Throws `Error` with `unsupported`, and the
  /// cause.
  [[nodiscard]] virtual std::unique_ptr<PageKeeper> make_page_keeper(Backend& /*device*/) {
    throw Error(ErrorCode::unsupported, "the first tier is not 'file'");
  }
  /// Gives back the memory that holds nothing.
  virtual void trim() {}
  /// No other member runs from the one to the other, and no copy is dropped.
  virtual void before_fork() noexcept {}
  virtual void after_fork(bool /*is_child*/) noexcept {}

  [[nodiscard]] const std::string& name() const noexcept { return name_; }
  [[nodiscard]] std::size_t limit() const noexcept { return limit_; }
  [[nodiscard]] TierSnapshot describe() const { return {name_, limit_, held_, peak_}; }
  void reset_peak() noexcept { peak_ = held_.load(); }

 protected:
  [[nodiscard]] std::size_t room() const noexcept { return limit_ - held_; }
  void add_held(std::size_t bytes) noexcept { peak_ = std::max<std::size_t>(peak_, held_ += bytes); }
  void remove_held(std::size_t bytes) noexcept { held_ -= bytes; }

 private:
  std::string name_;
  std::size_t limit_;
  std::atomic<std::size_t> held_{0};
  std::atomic<std::size_t> peak_{0};
};

/// Null if none has room, and `causes` then says why.
[[nodiscard]] inline std::unique_ptr<TierCopy> store_in_first_with_room(
    const std::vector<std::shared_ptr<Tier>>& tiers, const DeviceBytes& bytes, std::string& causes) {
  for (const std::shared_ptr<Tier>& tier : tiers) {
    try {
      return tier->store(bytes);
    } catch (const OutOfMemory& refusal) {
      causes.append(causes.empty() ? "" : "; ").append(refusal.what());
    }
  }
  return nullptr;
}

}  // namespace berth::detail
