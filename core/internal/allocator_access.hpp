#pragma once

#include <chrono>
#include <functional>

#include <berth/detail/operand.hpp>
#include <berth/registry.hpp>

#include "core/internal/segment_listener.hpp"

// What the rest of Berth may ask of an allocator beyond its public members. All of it is thread-safe.

namespace berth::detail {

[[nodiscard]] AllocatorInterface& allocator_of(const Pin& pin) noexcept;
[[nodiscard]] std::vector<std::shared_ptr<Observer>> observers_of(const AllocatorInterface& allocator);
/// Throws the misuse that `deallocate` would only report.
void require_raw_block(const AllocatorInterface& allocator, const void* pointer);
/// Whether it points into memory that the allocator holds now. That is never so where blocks are objects.
[[nodiscard]] bool is_in_a_segment(const AllocatorInterface& allocator, const void* pointer) noexcept;
/// For a failure that no caller can be told of, and that may have left wrong bytes. Call it while handling
/// the exception.
void give_up_on_device(const AllocatorInterface& allocator) noexcept;

// These are exported for `berth::check`, which is a library of its own.
BERTH_BEGIN_API
[[nodiscard]] bool has_usable_device(const AllocatorInterface& allocator) noexcept;
/// Whether its named pools, and blocks with a reserve, get pages of their own.
[[nodiscard]] bool pools_have_pages(const AllocatorInterface& allocator) noexcept;
/// Throws if the core's bookkeeping or the policy's contradicts itself. No other call may be running.
void verify_bookkeeping(const AllocatorInterface& allocator);
BERTH_END_API

/// For tests: gives each thread a heap of its own, as a crowded lock would. Returns whether it could.
bool divide_among_threads(const AllocatorInterface& allocator) noexcept;
[[nodiscard]] bool is_divided(const AllocatorInterface& allocator) noexcept;

/// The operand's backend, or null if it is ordinary host memory.
[[nodiscard]] Backend* device_of(const Operand& operand) noexcept;
/// Holds the operand still while `enqueue` gives `stream` work on it.
void with_held_operand(const Operand& operand, Stream stream, const std::function<void(Location)>& enqueue);

// For replays.

/// Gives the cached blocks back to the policy, as a replay must where a recorded run did.
void flush_cache(const AllocatorInterface& allocator);
[[nodiscard]] Placement placement_of(const AllocatorInterface& allocator, BlockId block);
/// The listener first hears of the segments that are held already. Null removes it.
void listen_to_segments(const AllocatorInterface& allocator, SegmentListener* listener) noexcept;

// For the runtimes under Python.

/// As the option `idle_ms` of `host`, unless the user has given that. Throws `std::bad_alloc`.
void return_idle_pages(const AllocatorInterface& allocator, std::chrono::milliseconds period);
/// As `stats`, without the figures that a policy must be asked for. It takes nanoseconds.
[[nodiscard]] Stats counted_stats(const AllocatorInterface& allocator) noexcept;
/// The part of the reserved bytes that is in memory, or 0 unless they are pageable. It asks the system.
[[nodiscard]] std::size_t resident_bytes(const AllocatorInterface& allocator) noexcept;

// For streams.

[[nodiscard]] ResolvedStream resolve_stream(const AllocatorInterface& allocator, Stream stream);
[[nodiscard]] bool is_unattached(const AllocatorInterface& allocator, Stream stream);
/// Waits for the device, before a pin ends that was used on a stream which may be gone.
void end_unfenced_use(const Pin& pin) noexcept;

}  // namespace berth::detail
