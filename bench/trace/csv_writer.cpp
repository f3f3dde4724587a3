#include <algorithm>
#include <utility>

#include <berth/size.hpp>

#include "api/csv/fields.hpp"
#include "bench/trace/csv_ops.hpp"
#include "bench/trace/recording_heading.hpp"
#include "bench/trace/writers.hpp"

namespace berth::bench {
namespace {

class CsvWriter {
 public:
  CsvWriter(const Trace& trace, Output& output) : trace_(trace), output_(output), ids_(trace.slots) {
    has_column_[alignment] =
        std::ranges::any_of(trace.events, [](const Event& one) { return one.alignment() != 0; });
    has_column_[site] = trace.sites.size() > 1;
    has_column_[capacity] = !trace.failures.empty();
  }

  void write() {
    if (trace_.recording) output_.write(heading_of(*trace_.recording));
    output_.write(kept_facts_of(trace_));
    write_row({"op", "id", "bytes", "stream", "alignment", "site", "capacity"});
    write_frames();
    for (std::size_t index = 0; index < trace_.events.size(); ++index) {
      write_holdings(index);
      write_notes(index);
      write_event(trace_.events[index]);
    }
    write_holdings(trace_.events.size());
    write_notes(trace_.events.size());
  }

 private:
  enum Column : std::size_t { op, id, bytes, stream, alignment, site, capacity, columns };
  using Row = std::array<std::string, columns>;

  void write_row(const Row& row) {
    std::string line;
    for (std::size_t column = 0; column < columns; ++column) {
      if (has_column_[column]) line.append(row[column]).push_back(',');
    }
    line.back() = '\n';
    output_.write(line);
  }

  /// A stack of one line and its operator is all in the column `site`.
  void write_frames() {
    const CallStacks& stacks = trace_.stacks;
    for (StackId stack = 1; stack < stacks.size() && !writes_stacks_; ++stack) {
      const StackId caller = stacks.caller_of(stack);
      writes_stacks_ = caller != 0 && !stacks.frame_of(stack).is_operator();
    }
    for (StackId stack = 1; stack < stacks.size() && writes_stacks_; ++stack) {
      write_row({std::string(frame_word), detail::text_field(stacks.frame_of(stack).text()),
                 std::to_string(stack), std::to_string(stacks.caller_of(stack))});
    }
  }

  void write_origin(const Event& event, std::size_t block) {
    const std::string name = detail::name_field(ids_[event.slot]);
    if (const StackId stack = trace_.block_stacks[block]; writes_stacks_ && stack != 0)
      write_row({std::string(stack_word), name, std::to_string(stack), "0"});
    if (trace_.block_categories.empty() || trace_.block_categories[block] == Category::other) return;
    const auto category = static_cast<std::size_t>(trace_.block_categories[block]);
    write_row({std::string(detail::category_words.at(category)), name, "", "0"});
  }

  void write_holdings(std::size_t event) {
    const Layout& run = trace_.recorded;
    for (; segment_ < run.segments.size() && run.segments[segment_].event == event; ++segment_) {
      const SegmentChange& change = run.segments[segment_];
      write_row({std::string(word_for(change)), detail::name_field(change.address),
                 std::to_string(change.bytes), detail::name_field(change.stream)});
    }
    for (; run.segments.empty() && level_ < run.reserved.size() && run.reserved[level_].event == event;
         ++level_)
      write_row({std::string(reserved_word), "0", std::to_string(run.reserved[level_].bytes), "0"});
  }

  void write_notes(std::size_t event) {
    for (; step_ < trace_.optimizer_steps.size() && trace_.optimizer_steps[step_] == event; ++step_)
      write_row({std::string(step_word), "0", "", "0"});
    for (; note_ < trace_.notes.size() && trace_.notes[note_].event == event; ++note_) {
      const TensorNote& note = trace_.notes[note_];
      if (note.is_for_a_handle() && !std::exchange(runtime_binds_, true))
        write_row({std::string(runtime_binds_word), "0", "", "0"});
      if (note.offset != 0) write_row({std::string(offset_word), "0", std::to_string(note.offset), "0"});
      write_row({std::string(note_words.at(static_cast<std::size_t>(note.kind))),
                 note.has_block() ? detail::name_field(ids_[note.slot]) : "0", std::to_string(note.bytes),
                 "0"});
    }
  }

  void write_event(const Event& event) {
    Row row{std::string(event_words[static_cast<std::size_t>(event.op)]), "0",
            event.bytes != unlimited ? std::to_string(event.bytes) : "",
            event.op <= Event::Op::rebalance ? detail::name_field(trace_.streams[event.stream]) : "0"};
    if (event.op == Event::Op::allocate) {
      ids_[event.slot] = trace_.recorded.addresses.empty() ? block_ : trace_.recorded.addresses[block_];
      row[site] = detail::text_field(trace_.sites[trace_.block_sites[block_]]);
    }
    block_ += event.begins_block() ? 1U : 0U;
    if (event.has_block()) row[id] = detail::name_field(ids_[event.slot]);
    if (event.has_pool()) {
      row[id] = detail::text_field(trace_.pools[event.slot]);
      row[bytes].clear();
    }
    if (event.alignment() != 0 && event.op != Event::Op::free)
      row[alignment] = std::to_string(event.alignment());
    if (event.op == Event::Op::shortage) {
      if (const std::optional<std::size_t> limit = trace_.failures[failure_++].capacity)
        row[capacity] = std::to_string(*limit);
    }
    write_row(row);
    if (event.begins_block()) write_origin(event, block_ - 1);
  }

  const Trace& trace_;
  Output& output_;
  std::array<bool, columns> has_column_{true, true, true, true};
  std::vector<std::uint64_t> ids_;  ///< By slot.
  // The next of each.
  std::size_t block_ = 0;
  std::size_t segment_ = 0;
  std::size_t level_ = 0;
  std::size_t failure_ = 0;
  std::size_t note_ = 0;
  std::size_t step_ = 0;
  bool runtime_binds_ = false;
  bool writes_stacks_ = false;
};

}  // namespace

void write_csv(const Trace& trace, Output& output) { CsvWriter(trace, output).write(); }

}  // namespace berth::bench
