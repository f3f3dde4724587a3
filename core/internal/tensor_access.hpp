#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include <berth/allocator_interface.hpp>
#include <berth/spec.hpp>

// What PyTorch asks of an allocator so that its tensors can spill. All of it is thread-safe.

namespace berth::detail {

/// Smaller tensors never spill, and a recording leaves their uses out.
inline constexpr std::size_t least_spillable_bytes = 32_KiB + 1;

/// For a policy that spills. Tensors keep raw pointers, which would split the room that spilling makes.
inline void use_pages_by_default(Spec& policy) {
  if (policy.find("pages") == nullptr) policy.set("pages", "on");
}

struct SpillFigures {
  std::chrono::nanoseconds waited{};  ///< By callers, for spills and for fetches.
  std::uint64_t missed_uses = 0;      ///< How often a part of a tensor was found touched while it was away.
};

[[nodiscard]] SpillFigures spill_figures(const AllocatorInterface& allocator) noexcept;

// Spilling in place, on the host. These calls also work where that is off, and then only feed the recording.

/// One argument of an operator.
struct TensorUse {
  const void* block = nullptr;
  const void* start = nullptr;
  std::size_t bytes = 0;
  bool writes = false;
  bool is_exposed = false;  ///< Code that passes the operators by may be writing it, such as NumPy's.
};

/// One running operator, whose tensors stay in memory. It belongs to one thread.
struct Operation {
  std::string_view name;
  bool leaves_a_core_free = false;

  // The rest is the allocator's.
  std::uint64_t id = 0;        ///< 0 until it holds a tensor.
  std::uint64_t first_id = 0;  ///< That of its arguments, once it is too large.
  bool writes = false;
  bool is_recorded = false;
  /// Its tensors do not fit. It runs on with its arguments in the file, to learn how much it needs.
  bool is_too_large = false;
  std::size_t bytes = 0;
  std::size_t peak_bytes = 0;
  std::size_t tensors = 0;
  std::size_t peak_tensors = 0;
};

/// What only the runtime knows of its threads.
struct RuntimeThreads {
  /// Whether the calling thread is the only one that can reach a tensor.
  bool (*is_alone)() = [] { return true; };
  /// Has each of the calling thread's helpers, and itself, call `task(context)`; or returns false. They spin
  /// between operators, and would keep any other thread from their cores.
  bool (*team)(void (*task)(void* context), void* context) = nullptr;
};

/// Turns it on, or returns why it cannot.
[[nodiscard]] std::string start_spilling_in_place(const AllocatorInterface& allocator,
                                                  const RuntimeThreads& threads);

// `running` may be null.

/// A raw block that may spill. Throws `OutOfMemory`.
[[nodiscard]] void* allocate_tensor(AllocatorInterface& allocator, std::size_t bytes, Operation* running);
/// The same with the start of a file as its contents, which take no memory until they are used. It is
/// null unless such a tensor spills in place. Throws `Error` with `file_failure` too.
[[nodiscard]] void* map_tensor_file(AllocatorInterface& allocator, const std::string& path,
                                    std::size_t bytes);
/// For any raw block. Returns its size.
std::size_t free_tensor(AllocatorInterface& allocator, void* block, Operation* running) noexcept;

/// Brings the tensors back, and keeps them until the operation ends. Memory that is not the allocator's is
/// passed over. Throws `OutOfMemory`, or `Error` with `file_failure`.
void use_tensors(const AllocatorInterface& allocator, Operation& operation, std::span<const TensorUse> uses);
/// Call it for each operation, however it ends. Throws `OutOfMemory` if it was too large.
void end_operation(const AllocatorInterface& allocator, const Operation& operation);

// Spilling as Handles, on any device.

/// `bind_more` is called unlocked when room is short, to bind what has become free to spill. From here on a
/// recording says that its Handles are the runtime's, and the advice on a shortage begins with `remark`.
void bind_for_runtime(const AllocatorInterface& allocator, std::function<void()> bind_more,
                      std::string remark);
/// Binds a raw block of the default pool and the default stream, or returns an empty Handle.
[[nodiscard]] Handle try_bind_tensor(AllocatorInterface& allocator, void* block);
[[nodiscard]] bool is_capturing(const AllocatorInterface& allocator) noexcept;
/// Begins to copy a block to its tier beside the caller's work, so that it can leave at once when it must.
void write_ahead(const Handle& handle);

}  // namespace berth::detail
