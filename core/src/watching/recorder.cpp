#include "core/src/watching/recorder.hpp"

#include <array>
#include <charconv>

#include "core/internal/text.hpp"

namespace berth::detail {

Recorder::Recorder(const std::string& pattern, const Origin& origin, const Heap& heap, Reporter& reporter)
    : file_(pattern), heap_(heap), reporter_(reporter) {
  heading_ = "# berth-recording 1\n# backend " + printable(origin.backend.kind) + "\n# alignment " +
             std::to_string(origin.backend.alignment) + "\n# policy " + printable(origin.policy) + "\n";
  if (origin.capacity != unlimited) heading_ += "# capacity " + std::to_string(origin.capacity) + "\n";
  heading_ +=
      std::string("# moves ") + (origin.moves_blocks ? "on" : "off") + "\nop,id,bytes,stream,alignment\n";
  file_.open();
  try {
    begin();
  } catch (...) {
    reporter_.defer_current_exception();  // A full disk is no reason to have no allocator.
  }
}

void Recorder::allocate(const Block& block, std::size_t bytes, StreamId stream) noexcept {
  add({"alloc", block.id, bytes, stream, block.alignment()});
}

void Recorder::pin(const Block& block, StreamId stream) noexcept {
  // A new child's first rows have this pin among those that it finds.
  add(is_new_child_ ? Row{} : Row{"pin", block.id, unlimited, stream});
}

void Recorder::shortage(std::size_t bytes, const Request& request) noexcept {
  add({"oom", {}, bytes, request.stream, request.alignment});
}

void Recorder::after_fork_in_child() noexcept {
  is_new_child_ = is_new_child_ || file_.is_open();
  file_.close();
}

void Recorder::add(const Row& row) noexcept {
  try {
    if (std::exchange(is_new_child_, false)) {
      file_.open();
      begin();
    }
    if (file_.is_open() && !row.op.empty()) write(row);
  } catch (...) {
    file_.close();
    reporter_.defer_current_exception();
  }
}

void Recorder::write(const Row& row) {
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
  add_field(row.alignment > heap_.default_alignment(), row.alignment);
  *end++ = '\n';
  file_.append({text.data(), end});
}

void Recorder::begin() {
  file_.append(heading_);
  heap_.records()->for_each([&](const Block& block) {
    if (!block.is_live()) return;
    write({"alloc", block.id, block.size, 0, block.alignment()});
    if (block.kind != Block::Kind::bound) return;
    write({"bind", block.id});
    for (std::size_t pins = block.pins(); pins != 0; --pins) write({"pin", block.id});
  });
}

}  // namespace berth::detail
