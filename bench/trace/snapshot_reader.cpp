#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include <berth/size.hpp>

#include "bench/trace/address_events.hpp"
#include "bench/trace/call_site.hpp"
#include "bench/trace/csv_ops.hpp"
#include "bench/trace/pickle.hpp"
#include "bench/trace/readers.hpp"
#include "bench/trace/snapshot_keys.hpp"
#include "core/internal/text.hpp"

namespace berth::bench {
namespace {

using Value = Pickle::Value;

constexpr const char* how_to_record =
    "Call torch.cuda.memory._record_memory_history() before the work, and "
    "torch.cuda.memory._dump_snapshot(FILE) after it";

constexpr std::size_t most_devices_named = 64;
constexpr std::size_t longest_warning = 500;
constexpr std::size_t most_kept_warnings = 10;

struct Allocation {
  std::size_t bytes;
  std::uint64_t stream;
  SiteId site;
};

/// A snapshot lists the events since recording began, and the state at the *end*. Most recordings begin in
/// the middle of a run, so the state at the start is worked out backwards.
class SnapshotReader {
 public:
  explicit SnapshotReader(const Pickle& pickle) noexcept : pickle_(pickle) {}

  Trace read(std::optional<std::size_t> wanted_device) && {
    choose_device(wanted_device);
    for_each_event([this](Value event, std::string_view action) { survey(event, action); });
    read_final_state();
    add_first_segments();
    for (const auto& [address, block] : live_at_start_)
      builder_.allocate(address, block.bytes, block.stream, 0,
                        block.site != 0 ? block.site : builder_.site(earlier_site));
    for_each_event([this](Value event, std::string_view action) { replay(event, action); });
    warn();
    if (!wanted_device) warn_of_other_devices();

    Trace trace = std::move(builder_).finish("PyTorch snapshot");
    trace.device = device_;
    return trace;
  }

 private:
  /// How much of what the run held can be worked out.
  enum class Holdings { unknown, total, segments };

  [[nodiscard]] Value field(Value dict, std::string_view key) const {
    return pickle_.find(dict, key).value_or(Value{});
  }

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

  void choose_device(std::optional<std::size_t> wanted) {
    const Value root = pickle_.root();
    if (root.kind == Value::Kind::sequence) {
      throw TraceError(
          std::string("it is a bare list, as from torch.cuda.memory_snapshot(), with no events. ") +
          how_to_record);
    }
    if (!pickle_.find(root, "segments") && !pickle_.find(root, "device_traces")) {
      throw NotATrace("it is a pickle, but not a PyTorch memory snapshot: it has no 'device_traces'");
    }
    const std::span<const Value> devices = pickle_.items(field(root, "device_traces"));
    std::vector<std::string> with_events;
    std::pair<std::ptrdiff_t, std::size_t> most{0, 0};
    for (std::size_t device = 0; device < devices.size(); ++device) {
      const std::span<const Value> events = pickle_.items(devices[device]);
      if (!events.empty() && with_events.size() < most_devices_named)
        with_events.push_back(std::to_string(device));
      const auto is_allocation = [&](Value event) { return pickle_.text(field(event, "action")) == "alloc"; };
      const std::pair activity(std::count_if(events.begin(), events.end(), is_allocation), events.size());
      if (activity <= most) continue;
      most = activity;
      device_ = device;
    }
    if (with_events.empty())
      throw TraceError(std::string("the snapshot has no recorded events. ") + how_to_record);
    device_ = wanted.value_or(device_);
    if (device_ < devices.size()) events_ = pickle_.items(devices[device_]);
    if (events_.empty()) {
      throw TraceError("device " + (device_ == cpu_device ? "cpu" : std::to_string(device_)) +
                       " has no events; these have: " + detail::join(with_events));
    }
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

  /// Of an event or a block. Many share one list of frames.
  [[nodiscard]] SiteId site_of(Value holder) {
    const Value frames = field(holder, "frames");
    if (frames.kind != Value::Kind::sequence) return 0;
    const auto [entry, is_new] = sites_.try_emplace(frames.payload);
    if (!is_new) return entry->second;
    std::vector<Frame> stack;
    for (const Value frame : pickle_.items(frames)) {
      const Value line = field(frame, "line");
      stack.push_back({pickle_.text(field(frame, "filename")),
                       line.kind == Value::Kind::integer ? line.payload : 0,
                       pickle_.text(field(frame, "name"))});
    }
    return entry->second = builder_.site(site_name(stack));
  }

  [[nodiscard]] SegmentChange segment_change(Value event, const SegmentWord& word) const {
    return {integer(event, "addr"), integer(event, "size"), integer(event, "stream", 0), word.is_taken,
            word.is_pages};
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
      least_reserved_change_ = std::min(least_reserved_change_, reserved_change_);
    }
  }

  void read_final_state() {
    const std::span<const Value> segments = pickle_.items(field(pickle_.root(), "segments"));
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
    segments_.apply({next_address, std::min(bytes, unlimited - next_address), stream, true,
                     field(segment, "is_expandable").payload != 0});
    for (const Value block : pickle_.items(field(segment, "blocks"))) {
      const std::uint64_t address = integer(block, "address", next_address);
      const std::uint64_t size = integer(block, "size");
      next_address = address + size;
      if (!pickle_.text(field(block, "state")).starts_with("active")) continue;
      if (const auto mentioned = is_live_.find(address); mentioned == is_live_.end()) {
        live_at_start_.emplace(address,
                               Allocation{integer(block, "requested_size", size), stream, site_of(block)});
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
  }

  void replay_block(Value event, bool is_allocation) {
    const std::uint64_t address = integer(event, "addr");
    const bool is_live = builder_.live_size(address).has_value();
    if (is_live == is_allocation) ++contradictions_;
    if (is_live) builder_.free(address);
    if (is_allocation)
      builder_.allocate(address, integer(event, "size"), integer(event, "stream", 0), 0, site_of(event));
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

  void warn_of_other_devices() {
    const std::span<const Value> devices = pickle_.items(field(pickle_.root(), "device_traces"));
    const auto is_failure = [&](Value event) { return pickle_.text(field(event, "action")) == "oom"; };
    for (std::size_t device = 0; device < std::min(devices.size(), most_devices_named); ++device) {
      const std::span<const Value> events = pickle_.items(devices[device]);
      if (device == device_ || std::none_of(events.begin(), events.end(), is_failure)) continue;
      builder_.warn(std::string(failure_warning) + "on device " + std::to_string(device) +
                    ", which is not the one shown; add --device " + std::to_string(device));
    }
  }

  void warn() {
    const std::span<const Value> earlier = pickle_.items(field(pickle_.root(), warnings_key));
    for (const Value kept : earlier.first(std::min(earlier.size(), most_kept_warnings)))
      builder_.warn(detail::printable(pickle_.text(kept).substr(0, longest_warning)));
    // What is still marked live was left so by the events, and is not in the final state.
    const auto unaccounted = std::ranges::count_if(is_live_, [](const auto& entry) { return entry.second; });
    if (const std::size_t count = contradictions_ + static_cast<std::size_t>(unaccounted); count != 0) {
      builder_.warn("events are missing, as in a trimmed trace: " + std::to_string(count) +
                    " blocks do not agree with the other events or the final state. Only what was "
                    "recorded is replayed; for exact figures, use the file as _dump_snapshot wrote it");
    }
    if (!has_allocations_) {
      builder_.warn("no allocation was recorded, so this is only the blocks that were live, not a run. " +
                    std::string(how_to_record) + ", with room in max_entries");
    }
  }

  const Pickle& pickle_;
  std::size_t device_ = 0;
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
  std::unordered_map<std::uint64_t, SiteId> sites_;  ///< By list of frames.
  bool has_allocations_ = false;
  TraceBuilder builder_;
};

}  // namespace

Trace read_snapshot(InputFile& input, std::optional<std::size_t> device) {
  const Pickle pickle = Pickle::read(input);
  return SnapshotReader(pickle).read(device);
}

}  // namespace berth::bench
