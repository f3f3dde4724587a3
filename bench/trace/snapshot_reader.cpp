#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include <berth/size.hpp>

#include "bench/trace/csv_ops.hpp"
#include "bench/trace/pickle.hpp"
#include "bench/trace/private_pools.hpp"
#include "bench/trace/readers.hpp"
#include "bench/trace/snapshot_devices.hpp"
#include "bench/trace/snapshot_keys.hpp"
#include "bench/trace/snapshot_stacks.hpp"
#include "bench/trace/trace_builder.hpp"
#include "core/internal/text.hpp"

namespace berth::bench {
namespace {

using Value = Pickle::Value;

constexpr std::size_t longest_warning = 500;
constexpr std::size_t most_kept_warnings = 10;

struct Allocation {
  std::size_t bytes;
  std::uint64_t stream;
  StackId stack;
};

/// A snapshot lists the events since recording began, and the state at the *end*. Most recordings begin in
/// the middle of a run, so the state at the start is worked out backwards.
class SnapshotReader {
 public:
  SnapshotReader(const Pickle& pickle, std::size_t device) : pickle_(pickle), device_(device) {
    const std::span<const Value> devices = pickle.items(field(pickle.root(), "device_traces"));
    if (device < devices.size()) events_ = pickle.items(devices[device]);
  }

  Trace read() && {
    for_each_event([this](Value event, std::string_view action) { survey(event, action); });
    read_final_state();
    private_pools_.find_beginnings(segment_changes_);
    add_first_segments();
    for (const auto& [address, block] : live_at_start_) {
      builder_.allocate(address, block.bytes, block.stream, 0,
                        block.stack != 0 ? block.stack : builder_.site(earlier_site));
      private_pools_.count_block(0, address, block.bytes, true);
    }
    private_pools_.end_event(0, builder_.live_bytes());
    for_each_event([this](Value event, std::string_view action) {
      replay(event, action);
      private_pools_.end_event(index_ + 1, builder_.live_bytes());
    });
    builder_.set_aside(integer(pickle_.root(), set_aside_key, private_pools_.added_bytes()));
    warn();

    Trace trace = std::move(builder_).finish("PyTorch snapshot");
    trace.device = device_;
    trace.earlier_blocks = integer(pickle_.root(), earlier_blocks_key, live_at_start_.size());
    const std::optional<Value> kind = pickle_.find(pickle_.root(), device_kind_key);
    trace.device_kind =
        kind ? detail::printable(pickle_.text(*kind).substr(0, longest_warning)) : stacks_.device_kind();
    return trace;
  }

 private:
  /// How much of what the run held can be worked out.
  enum class Holdings { unknown, total, segments };

  [[nodiscard]] Value field(Value dict, std::string_view key) const { return pickle_.field(dict, key); }

  [[nodiscard]] std::uint64_t integer(Value dict, std::string_view key,
                                      std::optional<std::uint64_t> fallback = {}) const {
    const std::optional<Value> value = pickle_.find(dict, key);
    if (value && value->kind == Value::Kind::integer) return value->payload;
    if (!value && fallback) return *fallback;
    throw TraceError(detail::quote(key) + (value ? " is not a whole number from 0 to 2^64" : " is missing"));
  }

  /// Adds or subtracts a segment's size. The bound keeps every sum far from overflow.
  static void add_reserved(std::int64_t& total, std::uint64_t bytes, bool subtract = false) {
    constexpr std::int64_t bound = std::int64_t{1} << 56U;
    const auto change = static_cast<std::int64_t>(std::min<std::uint64_t>(bytes, 2 * bound + 1));
    total += subtract ? -change : change;
    if (std::abs(total) > bound)
      throw TraceError("a segment of " + std::to_string(bytes) + " bytes is too large");
  }

  template <class Visitor>
  void for_each_event(Visitor visit) {
    for (index_ = 0; index_ < events_.size(); ++index_) {
      try {
        const std::string_view action = pickle_.text(field(events_[index_], "action"));
        if (action.empty()) throw TraceError("'action' is missing");
        visit(events_[index_], action);
      } catch (const TraceError& error) {
        throw TraceError("device_traces[" + std::to_string(device_) + "][" + std::to_string(index_) +
                         "]: " + error.what());
      }
    }
  }

  [[nodiscard]] SegmentChange segment_change(Value event, const SegmentWord& word) const {
    return {integer(event, "addr"), integer(event, "size"), integer(event, "stream", 0),
            word.is_taken,          word.is_pages,          index_ + 1};
  }

  void survey(Value event, std::string_view action) {
    if (action == "alloc") {
      is_live_[integer(event, "addr")] = true;
      has_allocations_ = true;
    } else if (action == "free_completed") {
      const auto [entry, is_first_mention] = is_live_.insert_or_assign(integer(event, "addr"), false);
      // This event's frames may be those of the free.
      if (is_first_mention)
        live_at_start_.emplace(entry->first,
                               Allocation{integer(event, "size"), integer(event, "stream", 0), 0});
    } else if (const SegmentWord* const word = find_segment_word(action)) {
      add_reserved(reserved_change_, segment_changes_.emplace_back(segment_change(event, *word)).bytes,
                   !word->is_taken);
      // Only such an event may have passed through the device's own package.
      if (!word->is_taken) static_cast<void>(stacks_.of(event));
      least_reserved_change_ = std::min(least_reserved_change_, reserved_change_);
    }
  }

  void read_final_state() {
    const std::span<const Value> segments = segments_in(pickle_);
    for (std::size_t index = 0; index < segments.size(); ++index) {
      try {
        if (integer(segments[index], "device", device_) == device_) read_segment(segments[index]);
      } catch (const TraceError& error) {
        throw TraceError("segments[" + std::to_string(index) + "]: " + error.what());
      }
    }
  }

  void read_segment(Value segment) {
    const std::size_t bytes = integer(segment, "total_size");
    add_reserved(final_reserved_, bytes);
    const std::uint64_t stream = integer(segment, "stream", 0);
    // Older versions give a block no address, but blocks tile their segment.
    std::uint64_t next_address = integer(segment, "address");
    const SegmentChange whole{next_address, std::min(bytes, unlimited - next_address), stream, true,
                              field(segment, "is_expandable").payload != 0};
    segments_.apply(whole);
    if (std::ranges::any_of(pickle_.items(field(segment, "segment_pool_id")),
                            [](Value part) { return part.payload != 0; }))
      private_pools_.add(whole);
    for (const Value block : pickle_.items(field(segment, "blocks"))) {
      const std::uint64_t address = integer(block, "address", next_address);
      const std::uint64_t size = integer(block, "size");
      next_address = address + size;
      if (!pickle_.text(field(block, "state")).starts_with("active")) continue;
      if (const auto mentioned = is_live_.find(address); mentioned == is_live_.end()) {
        const std::span<const Value> history = pickle_.items(field(block, "history"));
        const std::size_t asked = history.empty() ? size : integer(history.front(), "real_size", size);
        live_at_start_.emplace(
            address, Allocation{integer(block, "requested_size", asked), stream, stacks_.of(block)});
      } else if (!std::exchange(mentioned->second, false)) {
        ++contradictions_;
      }
    }
  }

  /// Undoes the segment events, from the last to the first.
  void add_first_segments() {
    const std::int64_t reserved = final_reserved_ - reserved_change_;
    // Berth's own snapshots of a replay have segments that no real run held.
    if (reserved + least_reserved_change_ < 0 || pickle_.find(pickle_.root(), simulated_key)) return;
    for (auto change = segment_changes_.rbegin(); change != segment_changes_.rend(); ++change) {
      change->is_taken = !change->is_taken;
      change->bytes = std::min(change->bytes, unlimited - change->address);
      segments_.apply(*change);
    }
    const std::vector<SegmentChange> first = segments_.segments();
    std::size_t held = 0;
    for (const SegmentChange& segment : first) held += segment.bytes;
    holdings_ = std::cmp_equal(held, reserved) ? Holdings::segments : Holdings::total;
    if (holdings_ == Holdings::total) return builder_.set_reserved(static_cast<std::size_t>(reserved));
    for (const SegmentChange& segment : first) builder_.change_segment(segment);
  }

  void replay(Value event, std::string_view action) {
    if (action == "alloc" || action == "free_completed") return replay_block(event, action == "alloc");
    if (action == "free_requested") return replay_free_request(integer(event, "addr"));
    if (action == "oom") return replay_failure(event);
    if (const SegmentWord* const word = find_segment_word(action))
      return replay_segment(segment_change(event, *word));
    if (pickle_.find(event, reserved_key)) builder_.set_reserved(integer(event, reserved_key));
    if (pickle_.find(event, mark_key)) builder_.add_call(Event::Op::mark);
    if (pickle_.find(event, step_key)) builder_.add_optimizer_step();
  }

  void replay_block(Value event, bool is_allocation) {
    const std::uint64_t address = integer(event, "addr");
    const std::optional<std::size_t> live_size = builder_.live_size(address);
    if (live_size.has_value() == is_allocation) ++contradictions_;
    if (live_size) {
      builder_.free(address);
      private_pools_.count_block(index_ + 1, address, *live_size, false);
    }
    if (!is_allocation) return;
    const std::size_t bytes = integer(event, "size");
    builder_.allocate(address, bytes, integer(event, "stream", 0), 0, stacks_.of(event));
    private_pools_.count_block(index_ + 1, address, bytes, true);
  }

  /// A free that completes at once is one event.
  void replay_free_request(std::uint64_t address) {
    const Value next = index_ + 1 < events_.size() ? events_[index_ + 1] : Value{};
    const bool completes =
        pickle_.text(field(next, "action")) == "free_completed" && field(next, "addr").payload == address;
    if (!completes && builder_.live_size(address)) builder_.add_block_event(Event::Op::defer, address);
  }

  void replay_failure(Value event) {
    std::optional<std::size_t> capacity;
    if (holdings_ != Holdings::unknown && pickle_.find(event, "device_free"))
      capacity = builder_.reserved() + std::min<std::size_t>(integer(event, "device_free"), unlimited / 2);
    if (pickle_.find(event, capacity_key)) capacity = integer(event, capacity_key);
    builder_.add_failure(integer(event, "size", 0), integer(event, "stream", 0), 0, capacity);
  }

  void replay_segment(const SegmentChange& change) {
    if (holdings_ == Holdings::segments) builder_.change_segment(change);
    if (holdings_ == Holdings::total)
      builder_.set_reserved(change.is_taken ? builder_.reserved() + change.bytes
                                            : builder_.reserved() - change.bytes);
  }

  void warn() {
    const std::span<const Value> earlier = pickle_.items(field(pickle_.root(), warnings_key));
    for (const Value kept : earlier.first(std::min(earlier.size(), most_kept_warnings)))
      builder_.warn(detail::printable(pickle_.text(kept).substr(0, longest_warning)));
    // What is still marked live was left so by the events, and is not in the final state.
    const auto unaccounted = std::ranges::count_if(is_live_, [](const auto& entry) { return entry.second; });
    if (const std::size_t count = contradictions_ + static_cast<std::size_t>(unaccounted); count != 0) {
      builder_.warn_of_gap(
          "events are missing, as in a trimmed trace: " + std::to_string(count) +
          " blocks do not agree with the other events or the final state. Only what was "
          "recorded is replayed; for exact figures, use the file as _dump_snapshot wrote it");
    }
    if (!has_allocations_) {
      builder_.warn_of_gap(
          "no allocation was recorded, so this is only the blocks that were live, not a run. " +
          std::string(how_to_record) + ", with room in max_entries");
    }
    if (const std::size_t bytes = private_pools_.added_bytes(); bytes != 0) {
      builder_.warn("private pools, as of CUDA graphs, hold " + format_size(bytes) +
                    " above the live peak, which nothing else can use. Each replay sets that aside");
    }
  }

  const Pickle& pickle_;
  std::size_t device_;
  std::span<const Value> events_;
  std::size_t index_ = 0;                            ///< Of the event in hand.
  std::unordered_map<std::uint64_t, bool> is_live_;  ///< After the last event, for each address mentioned.
  std::map<std::uint64_t, Allocation> live_at_start_;
  std::int64_t reserved_change_ = 0;
  std::int64_t least_reserved_change_ = 0;
  std::int64_t final_reserved_ = 0;
  std::size_t contradictions_ = 0;
  std::vector<SegmentChange> segment_changes_;
  SegmentMap segments_;
  Holdings holdings_ = Holdings::unknown;
  PrivatePools private_pools_;
  bool has_allocations_ = false;
  TraceBuilder builder_;
  SnapshotStacks stacks_{pickle_, builder_.stacks()};
};

}  // namespace

Trace read_snapshot(InputFile& input, std::optional<std::size_t> device) {
  const Pickle pickle = Pickle::read(input);
  const std::map<std::size_t, DeviceActivity> devices = devices_in(pickle);
  if (device) require_device(*device, devices);
  const auto busiest = std::ranges::max_element(devices, {}, [](const auto& one) { return one.second; });
  const std::size_t chosen = device.value_or(busiest->first);
  Trace trace = SnapshotReader(pickle, chosen).read();
  for (const auto& [number, activity] : devices) {
    if (number == chosen) continue;
    const Trace other = SnapshotReader(pickle, number).read();
    if (other.needed_bytes != 0) trace.other_devices.push_back({number, other.needed_bytes});
    if (device || other.failures.empty()) continue;
    trace.warnings.push_back(std::string(failure_warning) + "on device " + std::to_string(number) +
                             ", which is not the one shown; add --device " + std::to_string(number));
  }
  return trace;
}

}  // namespace berth::bench
