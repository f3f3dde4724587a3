#include <algorithm>

#include <berth/size.hpp>

#include "bench/trace/csv_ops.hpp"
#include "bench/trace/lifetimes.hpp"
#include "bench/trace/pickle_writer.hpp"
#include "bench/trace/snapshot_keys.hpp"
#include "bench/trace/writers.hpp"

namespace berth::bench {
namespace {

class SnapshotWriter {
 public:
  SnapshotWriter(const Trace& trace, const Layout& layout, std::string_view simulated_policy, Output& output)
      : trace_(trace),
        layout_(layout),
        simulated_policy_(simulated_policy),
        blocks_(lifetimes_of(trace)),
        addresses_(layout.addresses),
        block_in_(trace.slots),
        lists_of_frames_(trace.stacks.size()),
        out_(output) {}

  void write() {
    out_.begin_dict();
    if (!simulated_policy_.empty()) out_.entry(simulated_key, simulated_policy_);
    out_.entry(device_kind_key, trace_.device_kind);
    if (trace_.set_aside_bytes != 0) out_.entry(set_aside_key, trace_.set_aside_bytes);
    out_.entry(earlier_blocks_key, trace_.earlier_blocks);
    out_.text(warnings_key);
    out_.begin_list();
    for (const std::string& warning : trace_.warnings) {
      if (!warning.starts_with(failure_warning)) out_.text(warning);
    }
    out_.end();
    out_.text("device_traces");
    out_.begin_list();
    out_.begin_list();
    for (index_ = 0; index_ < trace_.events.size(); ++index_) {
      write_layout_changes();
      write_event(trace_.events[index_]);
    }
    write_layout_changes();
    out_.end();
    out_.end();
    write_final_state();
    out_.end();
    out_.finish();
  }

 private:
  void write_frames(StackId stack) {
    out_.text("frames");
    std::optional<std::size_t>& list = lists_of_frames_[stack];
    if (list) return out_.recall(*list);
    out_.begin_list();
    for (const Frame* const frame : trace_.stacks.frames_of(stack)) {
      out_.begin_dict();
      out_.entry("filename", frame->file);
      out_.entry("line", frame->line);
      out_.entry("name", frame->function);
      out_.end();
    }
    out_.end();
    list = out_.remember();
  }

  /// The caller may add entries, and ends the dict.
  void begin_event(std::string_view action, std::uint64_t address, std::size_t bytes, std::uint64_t stream,
                   StackId stack = 0) {
    out_.begin_dict();
    out_.entry("action", action);
    out_.entry("addr", address);
    out_.entry("size", bytes);
    out_.entry("stream", stream);
    write_frames(stack);
  }

  /// As an event that the viewer lists and does nothing with.
  void write_note(std::string_view key, std::uint64_t value) {
    begin_event("snapshot", 0, 0, 0);
    out_.entry(key, value);
    out_.end();
  }

  void write_block_event(std::string_view action, std::size_t number) {
    if (addresses_[number] == Layout::nowhere) return;
    const Lifetime& block = blocks_[number];
    begin_event(action, addresses_[number], block.bytes, trace_.streams[block.stream], block.stack);
    out_.end();
  }

  void write_free(std::size_t number) {
    if (blocks_[number].deferred >= index_) write_block_event("free_requested", number);
    write_block_event("free_completed", number);
  }

  void write_layout_changes() {
    for (; segment_ < layout_.segments.size() && layout_.segments[segment_].event == index_; ++segment_) {
      const SegmentChange& change = layout_.segments[segment_];
      begin_event(word_for(change), change.address, change.bytes, change.stream);
      out_.end();
    }
    for (; move_ < layout_.moves.size() && layout_.moves[move_].event == index_; ++move_) {
      const Layout::Move& move = layout_.moves[move_];
      write_free(move.block);
      addresses_[move.block] = move.address;
      write_block_event("alloc", move.block);
    }
    for (; step_ < trace_.optimizer_steps.size() && trace_.optimizer_steps[step_] == index_; ++step_)
      write_note(step_key, 1);
    const std::vector<Layout::Level>& recorded = trace_.recorded.reserved;
    for (; !simulated_policy_.empty() && level_ < recorded.size() && recorded[level_].event == index_;
         ++level_)
      write_note(reserved_key, recorded[level_].bytes);
  }

  void write_event(const Event& event) {
    if (event.op == Event::Op::free || event.op == Event::Op::resize) write_free(block_in_[event.slot]);
    if (event.begins_block()) write_block_event("alloc", block_in_[event.slot] = block_++);
    if (event.op == Event::Op::defer) write_block_event("free_requested", block_in_[event.slot]);
    if (event.op == Event::Op::mark) write_note(mark_key, 1);
    if (event.op == Event::Op::shortage) write_failure(event, trace_.failures[failure_++].capacity);
  }

  void write_failure(const Event& event, std::optional<std::size_t> capacity) {
    begin_event("oom", 0, event.bytes, trace_.streams[event.stream]);
    if (capacity) {
      out_.entry("device_free", *capacity - std::min(*capacity, layout_.reserved_at(index_)));
      out_.entry(capacity_key, *capacity);
    }
    out_.end();
  }

  void write_final_state() {
    std::vector<std::size_t> live;
    for (std::size_t number = 0; number < blocks_.size(); ++number) {
      if (blocks_[number].died == trace_.events.size() && addresses_[number] != Layout::nowhere)
        live.push_back(number);
    }
    const auto address_of = [&](std::size_t number) { return addresses_[number]; };
    std::ranges::sort(live, {}, address_of);
    const auto first_from = [&](std::uint64_t at) {
      return std::ranges::lower_bound(live, at, {}, address_of);
    };
    out_.text("segments");
    out_.begin_list();
    for (const SegmentChange& segment : layout_.segments_at(trace_.events.size()))
      write_segment(segment, {first_from(segment.address), first_from(segment.address + segment.bytes)});
    out_.end();
  }

  /// Blocks tile their segment, so each hole is written as an inactive one.
  void write_segment(const SegmentChange& segment, std::span<const std::size_t> live) {
    out_.begin_dict();
    out_.entry("device", 0);
    out_.entry("address", segment.address);
    out_.entry("total_size", segment.bytes);
    out_.entry("stream", segment.stream);
    out_.entry("segment_type", segment.bytes <= 2_MiB ? "small" : "large");
    out_.text("is_expandable");
    out_.boolean(segment.is_pages);
    out_.text("blocks");
    out_.begin_list();
    std::uint64_t end = segment.address;
    std::size_t active = 0;
    std::size_t pending = 0;
    for (const std::size_t number : live) {
      const Lifetime& block = blocks_[number];
      const bool is_pending = block.deferred != block.died;
      if (addresses_[number] > end) write_tile(end, addresses_[number] - end, "inactive", 0);
      write_tile(addresses_[number], block.bytes, is_pending ? "active_pending_free" : "active_allocated",
                 block.stack);
      end = addresses_[number] + block.bytes;
      active += block.bytes;
      pending += is_pending ? block.bytes : 0;
    }
    if (end < segment.address + segment.bytes)
      write_tile(end, segment.address + segment.bytes - end, "inactive", 0);
    out_.end();
    out_.entry("allocated_size", active - pending);
    out_.entry("active_size", active);
    out_.entry("requested_size", active);
    out_.end();
  }

  void write_tile(std::uint64_t address, std::size_t bytes, std::string_view state, StackId stack) {
    out_.begin_dict();
    out_.entry("address", address);
    out_.entry("size", bytes);
    out_.entry("requested_size", bytes);
    out_.entry("state", state);
    write_frames(stack);
    out_.end();
  }

  const Trace& trace_;
  const Layout& layout_;
  std::string_view simulated_policy_;
  std::vector<Lifetime> blocks_;
  std::vector<std::uint64_t> addresses_;                     ///< By block, as of the event in hand.
  std::vector<std::size_t> block_in_;                        ///< By slot.
  std::vector<std::optional<std::size_t>> lists_of_frames_;  ///< By stack, once they are written.
  PickleWriter out_;
  // The next of each.
  std::size_t index_ = 0;
  std::size_t block_ = 0;
  std::size_t segment_ = 0;
  std::size_t move_ = 0;
  std::size_t level_ = 0;
  std::size_t failure_ = 0;
  std::size_t step_ = 0;
};

}  // namespace

void write_snapshot(const Trace& trace, const Layout& layout, std::string_view simulated_policy,
                    Output& output) {
  SnapshotWriter(trace, layout, simulated_policy, output).write();
}

}  // namespace berth::bench
