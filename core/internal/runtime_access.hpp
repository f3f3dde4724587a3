#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include <berth/registry.hpp>

#include "core/internal/runtime_figures.hpp"

// What PyTorch and CuPy ask of an allocator beyond its public members. All of it is thread-safe.

namespace berth::detail {

// Both keep memory with the stream that it was allocated on.

/// Makes `allocate_for_runtime` work. Call it first, with the allocator's own policy.
void keep_memory_with_streams(const AllocatorInterface& allocator, const PolicyInfo& policy);
/// None if the stream is being captured into a graph.
[[nodiscard]] std::optional<ResolvedStream> resolve_unless_captured(const AllocatorInterface& allocator,
                                                                    Stream stream);
/// A raw block that no other stream gets after its free, short of a wait for the device. `stream` need not
/// outlast the call. Throws `OutOfMemory`.
[[nodiscard]] void* allocate_for_runtime(const AllocatorInterface& allocator, std::size_t bytes,
                                         const ResolvedStream& stream);
/// As `deallocate`, but it returns false unless a raw block starts there.
[[nodiscard]] bool free_for_runtime(const AllocatorInterface& allocator, void* pointer) noexcept;
/// As `record_stream`, for a stream of `owner`, which is another device's backend and outlasts the block.
void record_far_stream(const AllocatorInterface& allocator, const void* pointer, Backend& owner,
                       Stream stream);
/// Lowers the capacity, or with `unlimited` restores it. What is reserved already stays until it is needed.
void limit_capacity(const AllocatorInterface& allocator, std::size_t bytes) noexcept;

// Graphs.

[[nodiscard]] bool can_serve_graphs(const AllocatorInterface& allocator) noexcept;
/// Between its beginning and its end, the allocator makes no call that would spoil a capture. They nest.
void announce_capture(const AllocatorInterface& allocator, bool begins) noexcept;
/// As `allocate_for_runtime`, in a named pool, and with no question about the stream. With an `address`, it
/// throws unless the pool has those bytes free for that stream.
[[nodiscard]] void* allocate_for_graph(const AllocatorInterface& allocator, std::size_t bytes,
                                       std::string_view pool, Stream stream, void* address = nullptr);
/// As `trim`, for one named pool.
void trim_pool(const AllocatorInterface& allocator, std::string_view pool);

// Figures and layout. A pool's name lasts as long as the allocator.

/// A segment, or some pages of one.
struct RuntimeRun {
  void* address = nullptr;
  std::size_t size = 0;
  Stream stream{};
  const char* pool = "";
  bool is_small = false;  ///< As the request was that the segment was taken for.
  bool is_paged = false;
};

struct RunChange {
  RuntimeRun run;
  bool is_taken = false;  ///< Or else given back.
};

struct RuntimeBlock {
  void* address = nullptr;
  std::size_t size = 0;
  std::size_t placed_size = 0;
  Stream stream{};
  const char* pool = "";
  bool is_live = false;  ///< Or else freed, and waiting for a stream or a capture.
};

/// Both are in the order of their addresses. A sleeping block is in no run.
struct RuntimeLayout {
  std::vector<RuntimeRun> runs;
  std::vector<RuntimeBlock> blocks;
};

/// Makes the rest of these work. Call it before the first block, on an asynchronous backend.
void count_for_runtime(const AllocatorInterface& allocator);
[[nodiscard]] RuntimeFigures runtime_figures(const AllocatorInterface& allocator);
/// The same in nanoseconds, with the figures that take a look at every block as they were last read.
[[nodiscard]] RuntimeFigures counted_runtime_figures(const AllocatorInterface& allocator) noexcept;
[[nodiscard]] SizeClasses reserved_in_pool(const AllocatorInterface& allocator, std::string_view pool);
/// If the pool holds nothing, it counts as new from here on.
void forget_figures_of_pool(const AllocatorInterface& allocator, std::string_view pool);
/// As `reset_peaks`, for all that is added up.
void restart_runtime_sums(const AllocatorInterface& allocator) noexcept;
[[nodiscard]] RuntimeLayout runtime_layout(const AllocatorInterface& allocator);
/// None unless a live block starts there.
[[nodiscard]] std::optional<RuntimeBlock> find_runtime_block(const AllocatorInterface& allocator,
                                                             const void* pointer) noexcept;
/// The changes since the last call, if that asked to have them logged.
[[nodiscard]] std::vector<RunChange> take_run_changes(const AllocatorInterface& allocator,
                                                      bool logs) noexcept;

// Sharing between processes.

struct SharedPlace {
  Location start;
  std::size_t size = 0;
  PagedRange* range = nullptr;  ///< Null unless the segment is paged.
};

/// Calls `visit` while nothing maps or unmaps. The raw block's pool cannot sleep while the result lives,
/// which must end before the allocator.
std::shared_ptr<void> share_block(const AllocatorInterface& allocator, const void* pointer,
                                  const std::function<void(const SharedPlace&)>& visit);

}  // namespace berth::detail
