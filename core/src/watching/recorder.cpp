#include "core/src/watching/recorder.hpp"

#include <boost/algorithm/string/replace.hpp>

#include <algorithm>
#include <array>
#include <charconv>
#include <locale>

#include "core/internal/text.hpp"

namespace berth::detail {
namespace {

constexpr std::size_t most_waiting_bytes = 4_KiB;

/// Unless it is a plain word it is quoted, behind the apostrophe that tells a spreadsheet it is text.
std::string field_for(std::string_view name) {
  const auto is_plain = [](char letter) {
    return std::isalnum(letter, std::locale::classic()) || letter == '_';
  };
  if (std::ranges::all_of(name, is_plain)) return std::string(name);
  return "\"'" + boost::replace_all_copy(std::string(name), "\"", "\"\"") + '"';
}

}  // namespace

const StackFrame*& stack_of_this_thread() noexcept {
  static constinit thread_local const StackFrame* stack = nullptr;
  return stack;
}

void Recorder::start(const std::string& pattern, const Origin& origin) {
  heading_ = "# berth-recording 1\n# backend " + printable(origin.backend.kind) + "\n# alignment " +
             std::to_string(origin.backend.alignment) + "\n# policy " + printable(origin.policy) + "\n";
  if (origin.capacity != unlimited) heading_ += "# capacity " + std::to_string(origin.capacity) + "\n";
  if (!origin.warning.empty()) heading_ += "# warning " + printable(origin.warning) + "\n";
  heading_ +=
      std::string("# moves ") + (origin.moves_blocks ? "on" : "off") + "\nop,id,bytes,stream,alignment\n";
  {
    const SlowWork slow(lock_);
    file_.emplace(pattern).open();
  }
  is_started_ = true;
  begin(false);
  lock_.add_chore();
}

void Recorder::stop() noexcept {
  phase_ = Phase::off;
  write_rows();
  is_started_ = false;
  file_.reset();
  sources_ = {};
}

std::string Recorder::path() {
  add_change({});
  write_rows();
  return phase_ == Phase::on && file_ ? file_->path() : "";
}

void Recorder::write_rows() noexcept {
  if (rows_.empty() || !file_) return;
  rows_in_writing_.clear();
  rows_in_writing_.swap(rows_);
  try {
    const SlowWork slow(lock_);
    assert(lock_.may_block());
    if (!file_->is_open()) file_->open();
    file_->append(rows_in_writing_);
  } catch (...) {
    give_up();  // A full disk is no reason to have no allocator.
  }
}

void Recorder::allocate(const Block& block, std::size_t bytes, StreamId stream) noexcept {
  if (phase_ != Phase::off) add_while_on(allocation_of(block, bytes, stream));
  if (phase_ != Phase::off) set_source(block, {stack_of_this_thread()});
}

void Recorder::set_category(const Block& block, Category category) noexcept {
  if (phase_ == Phase::off || category == category_of(block)) return;
  add_note({category_words.at(static_cast<std::size_t>(category)), block.id});
  try {
    sources_.resize(std::max<std::size_t>(sources_.size(), block.id + 1));
    sources_[block.id].category = category;
  } catch (...) {
    give_up();
  }
}

void Recorder::set_source(const Block& block, Source source) noexcept try {
  if (source.stack == nullptr && block.id >= sources_.size()) return;
  sources_.resize(std::max<std::size_t>(sources_.size(), block.id + 1));
  sources_[block.id] = source;
  append_source(block);
} catch (...) {
  give_up();
}

void Recorder::append_source(const Block& block) {
  const Source source = source_of(block);
  if (source.category != Category::other)
    append_line({category_words.at(static_cast<std::size_t>(source.category)), block.id});
  if (source.stack == nullptr) return;
  // A frame's number is above its caller's.
  has_frame_.resize(std::max<std::size_t>(has_frame_.size(), source.stack->number + 1));
  std::vector<const StackFrame*> new_frames;
  for (const StackFrame* frame = source.stack; frame != nullptr && !has_frame_[frame->number];
       frame = frame->caller)
    new_frames.push_back(frame);
  for (; !new_frames.empty(); new_frames.pop_back()) {
    const StackFrame& frame = *new_frames.back();
    has_frame_[frame.number] = true;
    append_line({.op = "frame",
                 .bytes = frame.number,
                 .stream = frame.caller != nullptr ? frame.caller->number : 0,
                 .name = frame.text});
  }
  append_line({"stack", block.id, source.stack->number});
}

Recorder::Row Recorder::allocation_of(const Block& block, std::size_t bytes, StreamId stream) const noexcept {
  return {"alloc",
          block.id,
          bytes,
          stream,
          block.alignment(),
          {},
          &pools_.named_of(block),
          pools_.reserve_of(block)};
}

void Recorder::pin(const Block& block, StreamId stream) noexcept {
  add_change({"pin", block.id, unlimited, stream});
}

void Recorder::shortage(const NamedPool& pool, std::size_t bytes, const Request& request) noexcept {
  add({"oom", {}, bytes, request.stream, request.alignment, {}, &pool});
}

void Recorder::after_fork_in_child() noexcept {
  if (phase_ != Phase::off) phase_ = Phase::new_child;
  rows_.clear();
  if (file_) file_->close();
}

void Recorder::add_while_on(const Row& row, bool is_urgent) noexcept {
  try {
    if (phase_ == Phase::new_child) begin(true);
    if (!row.op.empty()) append(row);
    if (is_urgent || rows_.size() > most_waiting_bytes) lock_.add_chore();
  } catch (...) {
    give_up();
  }
}

void Recorder::give_up() noexcept {
  phase_ = Phase::off;
  rows_.clear();
  reporter_.defer_current_exception();
}

void Recorder::append(const Row& row) {
  if (row.pool != nullptr && row.pool->name != latest_pool_) {
    latest_pool_ = row.pool->name;
    append_line({.op = "pool", .name = latest_pool_});
  }
  if (row.reserve != 0) append_line({.op = "grows_to", .bytes = row.reserve});
  append_line(row);
}

void Recorder::append_line(const Row& row) {
  constexpr std::size_t most_digits = 20;
  std::array<char, 128> text{};
  char* end = text.data() + row.op.copy(text.data(), row.op.size());
  const auto add_field = [&](bool is_set, std::uint64_t value) {
    *end++ = ',';
    if (is_set) end = std::to_chars(end, end + most_digits, value).ptr;
  };
  add_field(row.id.has_value(), row.id.value_or(0));
  if (!row.name.empty()) {
    rows_.append(text.data(), std::exchange(end, text.data()));
    rows_ += field_for(row.name);
  }
  add_field(row.bytes != unlimited, row.bytes);
  add_field(true, row.stream);
  add_field(row.alignment > blocks_.default_alignment(), row.alignment);
  *end++ = '\n';
  rows_.append(text.data(), end);
}

void Recorder::begin(bool with_pins) {
  phase_ = Phase::on;
  rows_ = heading_;
  latest_pool_ = {};
  has_frame_.clear();
  if (binds_for_runtime_) append({"runtime_binds"});
  const auto append_blocks = [&](auto is_wanted) {
    blocks_.for_each([&](const Block& block) {
      if (!block.is_live() || !is_wanted(pools_.named_of(block))) return;
      append(allocation_of(block, block.size, 0));
      append_source(block);
      if (!block.is_bound()) return;
      append({"bind", block.id});
      for (std::size_t pins = with_pins ? block.pins() : 0; pins != 0; --pins) append({"pin", block.id});
    });
  };
  // Each sleeping pool goes first and alone, since they may never have fitted together.
  for (const std::unique_ptr<NamedPool>& pool : pools_.named()) {
    if (pool->keeps_pages) append({.op = "keep_pages", .name = pool->name});
    if (!pool->is_asleep) continue;
    append_blocks([&](const NamedPool& own) { return &own == pool.get(); });
    append({.op = "sleep", .name = pool->name});
  }
  append_blocks([](const NamedPool& own) { return !own.is_asleep; });
}

}  // namespace berth::detail
