#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "api/csv/input.hpp"
#include "bench/trace/call_stacks.hpp"
#include "bench/trace/layout.hpp"
#include "bench/trace/tensor_notes.hpp"
#include "core/internal/recording_access.hpp"

namespace berth::bench {

using TraceError = detail::InputError;
using NotATrace = detail::UnknownFormat;
using detail::Category;

inline constexpr std::string_view known_formats =
    "Berth reads PyTorch's memory snapshots and Chrome traces, RMM's logs, and CSV of its own";
inline constexpr std::string_view rmm_format = "RMM log";
inline constexpr std::string_view static_format = "static instance";

/// In place of a device's number, for the files that record the CPU beside the accelerators.
inline constexpr std::size_t cpu_device = ~std::size_t{0};

/// Hears how far some long work has come, from 0 to 1. It may be empty.
using ProgressCallback = std::function<void(double fraction)>;

struct Event {
  enum class Op : std::uint8_t {
    allocate,
    free,
    resize,
    bind,
    unbind,
    pin,
    unpin,
    use,       ///< The block is also used on this stream.
    defer,     ///< The program has freed it, but another stream holds it until its `free`.
    shortage,  ///< A request that failed. It has no block, nor have those below.
    rebalance,
    trim,
    flush,
    mark,      ///< The end of a step.
    grows_to,  ///< The next block that is allocated or resized gets this reserve.
    // For these, `slot` indexes `Trace::pools`.
    pool,  ///< The requests from here on go to it.
    keep_pages,
    share_pages,
    sleep,    ///< For these three, `bytes` are the pool's live ones.
    discard,  ///< A sleep that saves nothing.
    wake,
  };

  std::size_t bytes = 0;
  std::uint32_t slot = 0;    ///< Names the block while it lives. Slots are reused, so a replay needs few.
  std::uint16_t stream = 0;  ///< Streams are numbered in order of appearance.
  Op op = Op::allocate;
  std::uint8_t alignment_log2 = 0;

  [[nodiscard]] bool has_block() const noexcept { return op < Op::shortage; }
  [[nodiscard]] bool has_pool() const noexcept { return op >= Op::pool; }
  /// A block that is resized counts as a new one wherever blocks are numbered.
  [[nodiscard]] bool begins_block() const noexcept { return op == Op::allocate || op == Op::resize; }
  /// 0 for the backend's own.
  [[nodiscard]] std::size_t alignment() const noexcept {
    return alignment_log2 == 0 ? 0 : std::size_t{1} << alignment_log2;
  }
};

/// The event that a note for a Handle stands for.
[[nodiscard]] constexpr Event::Op binding_op_of(const TensorNote& note) noexcept {
  const int past_bind = static_cast<int>(note.kind) - static_cast<int>(TensorNote::Kind::bind);
  return static_cast<Event::Op>(static_cast<int>(Event::Op::bind) + past_bind);
}

/// The allocator that wrote a trace with its `record` option. Control characters in its text are escaped.
struct Recording {
  std::string backend;
  std::size_t alignment = 0;
  std::string policy;
  std::optional<std::size_t> capacity;
  bool moves_blocks = false;
};

/// A request that failed in the recorded run.
struct RecordedFailure {
  std::size_t event = 0;
  std::optional<std::size_t> capacity;  ///< What the allocator could have held, if the file says.
};

/// How the warning about them begins. It follows from the events, so a writer need not keep it.
inline constexpr std::string_view failure_warning = "the recorded run was out of memory ";

/// How a warning begins if the run may have needed more than its file shows.
inline constexpr std::string_view gap_warning = "the file does not show the whole run: ";

/// One of a file's accelerators that was not read.
struct OtherDevice {
  std::size_t device = 0;
  std::size_t needed_bytes = 0;
};

/// The call site of the blocks that were live before a file's first event.
inline constexpr std::string_view earlier_site = "(live before the recording began)";

/// Indexes `Trace::sites`. 0 is for a block whose call site is not known.
using SiteId = std::uint32_t;

/// A workload, whatever file it came from. Every free has its allocation.
struct Trace {
  std::string format;
  std::vector<Event> events;
  std::vector<TensorNote> notes;  ///< In order.
  std::size_t slots = 0;          ///< The most blocks that are live at once.
  std::size_t allocations = 0;
  std::size_t allocated_bytes = 0;
  std::size_t peak_live_bytes = 0;  ///< A sleeping pool's do not count, here or in any level of live bytes.
  std::vector<std::uint64_t> streams;  ///< What the file calls each.
  std::vector<std::string> pools{""};  ///< The first is the default one.
  std::size_t steps = 0;
  /// The event that follows each. Unlike marks, no policy saw them.
  std::vector<std::size_t> optimizer_steps;
  std::optional<std::size_t> device;
  /// Berth's backend for the run's memory, or PyTorch's name for a device that has none. Empty if not known.
  std::string device_kind;
  std::vector<OtherDevice> other_devices;
  /// What the idle parts of private pools, as of CUDA graphs, add to the peak. Replays set it aside.
  std::size_t set_aside_bytes = 0;
  /// That were live before the file's first event. They come in no true order.
  std::size_t earlier_blocks = 0;
  bool begins_with_lump = false;  ///< The first block stands for all that the file has no events of.
  std::optional<std::size_t> recorded_peak_reserved_bytes;  ///< What the recorded run really held.
  Layout recorded;
  std::vector<RecordedFailure> failures;
  std::optional<std::size_t> fatal_event;  ///< The failed request that the recorded run ended with.
  std::size_t needed_bytes = 0;            ///< The peak, with that request and what is set aside.
  std::vector<std::string> sites{""};      ///< Control characters in them are escaped.
  std::vector<SiteId> block_sites;         ///< For each event that begins a block.
  CallStacks stacks;
  std::vector<StackId> block_stacks;       ///< The same.
  std::vector<Category> block_categories;  ///< The same, or empty if the file gives none.
  std::optional<Recording> recording;
  /// The trace says which blocks have Handles. Otherwise a replay may give one to each.
  bool tells_bindings = false;
  std::vector<std::string> warnings;

  [[nodiscard]] std::string name_of_site(std::size_t site) const {
    return site == 0 ? "(no call site)" : sites[site];
  }
  /// Why the run may have needed more than this shows, or nothing.
  [[nodiscard]] std::string gap() const {
    for (const std::string& warning : warnings) {
      if (warning.starts_with(gap_warning)) return warning.substr(gap_warning.size());
    }
    return "";
  }
};

}  // namespace berth::bench
