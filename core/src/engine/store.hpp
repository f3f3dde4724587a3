#pragma once

#include <memory>
#include <utility>

#include "core/internal/spin_lock.hpp"
#include "core/src/blocks/heap.hpp"
#include "core/src/blocks/ledger.hpp"
#include "core/src/engine/running_copies.hpp"
#include "core/src/moving/transits.hpp"
#include "core/src/segments/device.hpp"
#include "core/src/segments/segment_table.hpp"
#include "core/src/streams/stream_order.hpp"
#include "core/src/streams/stream_pools.hpp"
#include "core/src/support/reporter.hpp"
#include "core/src/tiering/residences.hpp"
#include "core/src/watching/checker.hpp"
#include "core/src/watching/observers.hpp"
#include "core/src/watching/recorder.hpp"

namespace berth::detail {

/// The state that the parts of one allocator share, and the lock that guards it.
struct Store {  // NOLINT(clang-analyzer-optin.performance.Padding): the lock is padded on purpose.
  Store(std::shared_ptr<Backend> backend, std::size_t capacity)
      : device(std::move(backend), [this] { supervise_all_pins(); }),
        segments(device, capacity),
        heap(device.traits(), segments),
        order(device.traits().asynchronous ? std::make_unique<StreamOrder>(device, segments, heap)
                                           : nullptr) {}

  /// Looks a caller's stream up. It may call the backend, and needs no lock. Throws if the device is
  /// unusable.
  [[nodiscard]] KnownStream resolve(Stream stream) const {
    device.require_usable();
    if (order != nullptr) return order->resolve(stream);
    return {stream, reinterpret_cast<std::uintptr_t>(stream.native())};
  }

  /// Makes every later pin ask the allocator, and so learn that the device is lost. It needs no lock.
  void supervise_all_pins() const noexcept {
    heap.records()->for_each([](Block& block) { block.state.fetch_or(Binding::supervised); });
  }

  /// Sends a freed block on its way back to the policy.
  void dispose(Block& block) {
    if (block.has(Binding::tracked)) [[unlikely]] {
      residences->forget(block);
      if (!block.is_placed()) return heap.drop(block);
    }
    if (device.is_plain() && !block.is_in_stream_pool()) [[likely]] {
      heap.give_back(block);
    } else if (device.is_usable()) {
      // A runtime's program may still be reading the block on any stream, and it may be poisoned or released
      // here.
      std::optional<SegmentTable::InOrderOf> any_stream;
      if (stream_pools != nullptr) any_stream.emplace(segments, whole_device());
      if (checker != nullptr) checker->retire(block);
      if (block.is_in_stream_pool()) return stream_pools->retire(block);
      order != nullptr ? order->retire(block) : heap.give_back(block);
    } else {
      heap.drop(block);
    }
  }

  /// Whether any stream has a pool beside the heap.
  [[nodiscard]] bool has_stream_pools() const noexcept {
    return stream_pools != nullptr && stream_pools->has_any();
  }

  template <class Visitor>
  void for_each_policy(Visitor visit) const {
    visit(heap.policy());
    if (stream_pools != nullptr) stream_pools->for_each_policy(visit);
  }

  /// Has the policies of all streams but one release their idle memory, until no more than `keep_bytes` is
  /// reserved. `asking` is that one's pool, or null for the heap. Returns whether they had any.
  bool trim_other_streams(std::size_t keep_bytes, const StreamPools::Pool* asking) {
    if (stream_pools == nullptr) return false;
    const std::size_t before = segments.reserved_bytes();
    const SegmentTable::InOrderOf any_stream(segments, whole_device());
    stream_pools->trim_all_but(asking, keep_bytes);
    if (asking != nullptr) trim_heap(keep_bytes);
    return segments.reserved_bytes() < before;
  }

  void trim_heap(std::size_t keep_bytes) {
    if (segments.reserved_bytes() > keep_bytes) gather_free_space();
    if (segments.reserved_bytes() > keep_bytes) heap.policy().trim(segments.reserved_bytes() - keep_bytes);
  }

  /// Call it whenever one of the three that watch has come or gone.
  void update_watch() noexcept {
    is_watched = checker != nullptr || recorder != nullptr || !observers.is_empty();
    device.set_watched(is_watched);
  }

  /// Gives the policy every block that has been freed, so that it sees all the free space.
  void gather_free_space() {
    heap.flush_cache();
    if (order != nullptr) order->take_all();
  }

  /// Orders the free space after the copies on `stream`, which touch ranges that are about to be part of it.
  void order_free_space(const KnownStream& stream) noexcept {
    if (order == nullptr || !device.is_usable()) return;
    try {
      order->add_to_free_space(stream);
    } catch (...) {
      device.mark_lost();
    }
  }

  /// Throws if a stream cannot take work just now, as when it is being captured. Call it before any claim.
  void require_open(const KnownStream& stream) {
    if (order != nullptr && !stream.is_foreign())
      device.call([&](Backend& backend) { return backend.resolve(stream.stream); });
  }

  /// The most that live blocks can take in all, or `unlimited`.
  [[nodiscard]] std::size_t limit() const noexcept {
    const std::size_t total = device.traits().total_bytes;
    return std::min(segments.capacity(),
                    total == unlimited ? total : total - segments.scratch().segment.size);
  }

  /// What a block of `bytes` asks of the policy. A capacity that is no multiple of the alignment can be had
  /// whole.
  [[nodiscard]] std::size_t rounded(std::size_t bytes) const noexcept {
    const std::size_t guard_bytes = checker != nullptr ? checker->guard_bytes() : 0;
    const std::size_t size = align_up(bytes + guard_bytes, heap.default_alignment());
    return bytes <= limit() ? std::min(size, limit()) : size;
  }

  [[nodiscard]] std::size_t available() const noexcept {
    return limit() == unlimited ? unlimited : limit() - std::min(limit(), ledger.placed_bytes);
  }

  /// Alone in its cache line: waiters poll it, and must not take the holder's data away.
  alignas(64) mutable SpinLock lock;
  alignas(64) Ledger ledger;
  std::atomic<std::uint64_t> bindings{0};  ///< How many there have been. It is written under the lock.
  bool is_watched = false;
  Device device;
  SegmentTable segments;
  Heap heap;
  std::unique_ptr<StreamOrder> order;         ///< Null for a synchronous backend.
  std::unique_ptr<StreamPools> stream_pools;  ///< Null unless a runtime's rule for streams holds.
  std::unique_ptr<Residences> residences;     ///< Null unless the policy spills.
  RunningCopies running_copies;
  Transits transits;
  Turnstile rebalancing;  ///< Taken before the lock, never under it.
  Turnstile gathering;    ///< For `pin_all`. Taken before both.
  Reporter reporter{lock};
  std::unique_ptr<Checker> checker;  ///< Null unless asked for, as the next is.
  std::unique_ptr<Recorder> recorder;
  Observers observers{lock, ledger, segments, reporter};
};

}  // namespace berth::detail
