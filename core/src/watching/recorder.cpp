#include "core/src/watching/recorder.hpp"

#include <array>
#include <charconv>

#include "core/internal/text.hpp"

namespace berth::detail {

void Recorder::start(const std::string& pattern, const Origin& origin) {
  heading_ = "# berth-recording 1\n# backend " + printable(origin.backend.kind) + "\n# alignment " +
             std::to_string(origin.backend.alignment) + "\n# policy " + printable(origin.policy) + "\n";
  if (origin.capacity != unlimited) heading_ += "# capacity " + std::to_string(origin.capacity) + "\n";
  heading_ +=
      std::string("# moves ") + (origin.moves_blocks ? "on" : "off") + "\nop,id,bytes,stream,alignment\n";
  assert(lock_.may_block());
  file_.emplace(pattern).open();
  begin();
  lock_.add_chore();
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
  add({"alloc", block.id, bytes, stream, block.alignment()});
}

void Recorder::pin(const Block& block, StreamId stream) noexcept {
  // A new child's first rows have this pin among those that it finds.
  add(phase_ == Phase::new_child ? Row{} : Row{"pin", block.id, unlimited, stream});
}

void Recorder::shortage(std::size_t bytes, const Request& request) noexcept {
  add({"oom", {}, bytes, request.stream, request.alignment});
}

void Recorder::after_fork_in_child() noexcept {
  if (phase_ != Phase::off) phase_ = Phase::new_child;
  rows_.clear();
  if (file_) file_->close();
}

void Recorder::add_while_on(const Row& row) noexcept {
  try {
    if (phase_ == Phase::new_child) begin();
    if (!row.op.empty()) append(row);
    lock_.add_chore();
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
  constexpr std::size_t most_digits = 20;
  std::array<char, 128> text{};
  char* end = text.data() + row.op.copy(text.data(), row.op.size());
  const auto add_field = [&](bool is_set, std::uint64_t value) {
    *end++ = ',';
    if (is_set) end = std::to_chars(end, end + most_digits, value).ptr;
  };
  add_field(row.id.has_value(), row.id.value_or(0));
  add_field(row.bytes != unlimited, row.bytes);
  add_field(true, row.stream);
  add_field(row.alignment > blocks_.default_alignment(), row.alignment);
  *end++ = '\n';
  rows_.append(text.data(), end);
}

void Recorder::begin() {
  phase_ = Phase::on;
  rows_ = heading_;
  blocks_.for_each([&](const Block& block) {
    if (!block.is_live()) return;
    append({"alloc", block.id, block.size, 0, block.alignment()});
    if (!block.is_bound()) return;
    append({"bind", block.id});
    for (std::size_t pins = block.pins(); pins != 0; --pins) append({"pin", block.id});
  });
}

}  // namespace berth::detail
