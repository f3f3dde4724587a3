#include <algorithm>
#include <unordered_map>
#include <utility>

#include <berth/size.hpp>

#include "api/csv/fields.hpp"
#include "bench/trace/csv_ops.hpp"
#include "bench/trace/readers.hpp"
#include "bench/trace/recording_heading.hpp"
#include "bench/trace/trace_builder.hpp"
#include "core/internal/text.hpp"

namespace berth::bench {
namespace {

class BerthCsvReader {
 public:
  explicit BerthCsvReader(detail::CsvTable& table)
      : row_(table), recording_(read_recording_heading(table.title())) {}

  Trace read() && {
    KeptFacts kept = read_kept_facts(row_.title(), recording_.has_value());
    for (std::string& warning : kept.warnings) builder_.warn(std::move(warning));
    builder_.set_aside(kept.set_aside_bytes);
    row_.for_each_row([this] { read_row(); });
    Trace trace = std::move(builder_).finish(recording_ ? "Berth recording" : "Berth CSV");
    // Where blocks could have moved, even having no Handle is worth replaying as it was.
    trace.tells_bindings =
        trace.tells_bindings || (recording_ && recording_->moves_blocks && trace.notes.empty());
    trace.device_kind = recording_ && recording_->backend != "sim" ? recording_->backend : kept.device_kind;
    trace.earlier_blocks = kept.earlier_blocks;
    trace.recording = std::move(recording_);
    return trace;
  }

 private:
  using Op = Event::Op;
  enum Column : std::size_t { op, id, bytes, stream, alignment, site, capacity };

  void read_row() {
    const std::string word = detail::lower_case(row_[op]);
    if (word == "alloc" || word == "free") {
      offset_ = 0;
      return read_block_event(word == "free" ? Op::free : Op::allocate);
    }
    if (read_note(word) || read_origin(word)) return;
    if (const auto* const found = std::ranges::find(event_words, word); found != event_words.end())
      return read_event(static_cast<Op>(found - event_words.begin()));
    if (word == reserved_word) return builder_.set_reserved(row_.number(bytes));
    if (const SegmentWord* const change = find_segment_word(word)) {
      return builder_.change_segment({row_.number(id), row_.number(bytes), row_.number_or(stream, 0),
                                      change->is_taken, change->is_pages});
    }
    if (row_.says_total()) return;
    if (word == "op") throw TraceError("the header comes again; keep each trace in a file of its own");
    throw TraceError(
        "op is " + detail::quote(row_[op]) + "; it must be alloc, free, mark or one that Berth records." +
        detail::suggestion(word, std::vector<std::string>(event_words.begin(), event_words.end())));
  }

  /// Returns false if the row is none.
  [[nodiscard]] bool read_note(std::string_view word) {
    const std::size_t offset = std::exchange(offset_, word == offset_word ? row_.number(bytes) : 0);
    runtime_binds_ |= word == runtime_binds_word;
    const auto* const found = std::ranges::find(note_words, word);
    if (found == note_words.end()) return word == offset_word || word == runtime_binds_word;
    const TensorNote note{.kind = static_cast<TensorNote::Kind>(found - note_words.begin())};
    if (note.is_for_a_handle() && !runtime_binds_) return false;
    const std::uint64_t key = note.has_block() ? live_key() : 0;
    const bool has_bytes = note.has_block() && !note.is_for_a_handle();
    builder_.add_note(note.kind, key, offset, has_bytes ? row_.number(bytes) : 0);
    return true;
  }

  /// The same for the rows that say where blocks come from.
  [[nodiscard]] bool read_origin(std::string_view word) {
    const auto* const category = std::ranges::find(detail::category_words, word);
    if (word == stack_word) {
      builder_.set_stack(live_key(), stack_in(bytes));
    } else if (category != detail::category_words.end()) {
      builder_.set_category(live_key(), static_cast<Category>(category - detail::category_words.begin()));
    } else if (word == frame_word) {
      const std::uint64_t number = row_.number(bytes);
      if (number == 0) throw TraceError("frames are numbered from 1");
      const StackId stack =
          builder_.stacks().add(stack_in(stream), Frame::parse(detail::parse_text(row_[id])));
      stacks_[number] = stack;
    } else if (word == step_word) {
      builder_.add_optimizer_step();
    } else {
      return false;
    }
    return true;
  }

  [[nodiscard]] std::uint64_t live_key() const {
    const std::uint64_t key = row_.number(id);
    if (!builder_.live_size(key)) throw TraceError("block " + detail::printable(row_[id]) + " is not live");
    return key;
  }

  [[nodiscard]] StackId stack_in(Column column) const {
    const auto found = stacks_.find(row_.number_or(column, 0));
    if (found == stacks_.end())
      throw TraceError("no earlier row has the frame " + detail::printable(row_[column]));
    return found->second;
  }

  void read_event(Op kind) {
    if (kind < Op::shortage) return read_block_event(kind);
    if (kind == Op::mark) return builder_.add_call(kind);
    if (kind == Op::grows_to) return builder_.add_reserve(row_.number(bytes));
    if (kind >= Op::pool) return builder_.add_pool_event(kind, detail::parse_text(row_[id]));
    if (kind != Op::shortage)
      return builder_.add_call(kind, row_.number_or(bytes, unlimited), row_.number_or(stream, 0));
    std::optional<std::size_t> limit = recording_ ? recording_->capacity : std::nullopt;
    if (!row_[capacity].empty()) limit = row_.number(capacity);
    builder_.add_failure(row_.number(bytes), row_.number_or(stream, 0),
                         detail::checked_alignment(row_.number_or(alignment, 0)), limit);
  }

  void read_block_event(Op kind) {
    const std::uint64_t key = row_.number(id);
    const auto block = [&] { return "block " + detail::printable(row_[id]); };
    const std::optional<std::size_t> live_size = builder_.live_size(key);
    if (kind == Op::allocate) {
      if (live_size) throw TraceError(block() + " is allocated while it is still live");
      const std::size_t size = row_.number(bytes);
      return builder_.allocate(key, size, row_.number(stream),
                               detail::checked_alignment(row_.number_or(alignment, 0)),
                               builder_.site(detail::parse_text(row_[site])));
    }
    if (!live_size)
      throw TraceError(block() + (kind == Op::free ? " is freed, but is not live" : " is not live"));
    const std::uint64_t on_stream = row_.number_or(stream, 0);
    if (kind == Op::resize) return builder_.resize(key, row_.number(bytes));
    if (kind != Op::free) return builder_.add_block_event(kind, key, on_stream);
    if (const std::size_t size = row_.number_or(bytes, 0); size != 0 && size != *live_size) {
      throw TraceError(block() + " is freed with " + std::to_string(size) +
                       " bytes, but was allocated with " + std::to_string(*live_size));
    }
    builder_.free(key);
  }

  detail::CsvTable& row_;
  std::optional<Recording> recording_;
  TraceBuilder builder_;
  std::unordered_map<std::uint64_t, StackId> stacks_{{0, 0}};  ///< By the file's numbers.
  std::size_t offset_ = 0;
  bool runtime_binds_ = false;
};

}  // namespace

detail::CsvColumns berth_columns() {
  return {{"op", "id", "bytes", "stream"}, {"alignment", "site", "capacity"}};
}

Trace read_berth_csv(detail::CsvTable& table) { return BerthCsvReader(table).read(); }

}  // namespace berth::bench
