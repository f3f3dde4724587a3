#include "bench/trace/pickle_writer.hpp"

#include <bit>

namespace berth::bench {
namespace {

/// A reader piles a container's values up until they are closed off. It is even, to keep keys with values.
constexpr std::size_t values_per_batch = 1000;

}  // namespace

PickleWriter::PickleWriter(Output& output) : output_(output), pending_("\x80\x04") {}

void PickleWriter::begin(char opcode) {
  begin_value();
  pending_ += {opcode, '('};
  open_.push_back({opcode == '}' ? 'u' : 'e'});
}

void PickleWriter::end() {
  pending_ += open_.back().closer;
  open_.pop_back();
}

void PickleWriter::begin_value() {
  if (open_.empty() || ++open_.back().values <= values_per_batch) return;
  open_.back().values = 1;
  output_.write(pending_ += {open_.back().closer, '('});
  pending_.clear();
}

void PickleWriter::text(std::string_view value) {
  if (const auto known = texts_.find(value); known != texts_.end()) return recall(known->second);
  begin_value();
  pending_ += 'X';
  add_number(value.size(), 4);
  pending_ += value;
  texts_.emplace(value, remember());
}

std::size_t PickleWriter::remember() {
  pending_ += '\x94';
  return remembered_++;
}

void PickleWriter::recall(std::size_t number) {
  begin_value();
  pending_ += number < 256 ? 'h' : 'j';
  add_number(number, number < 256 ? 1 : 4);
}

void PickleWriter::integer(std::uint64_t value) {
  begin_value();
  if (value <= INT32_MAX) {
    pending_ += value < 256 ? 'K' : 'J';
    return add_number(value, value < 256 ? 1 : 4);
  }
  // With room for a sign bit of zero.
  const std::size_t width = static_cast<std::size_t>(std::bit_width(value)) / 8 + 1;
  pending_ += {'\x8a', static_cast<char>(width)};
  add_number(value, width);
}

void PickleWriter::boolean(bool value) {
  begin_value();
  pending_ += value ? '\x88' : '\x89';
}

void PickleWriter::entry(std::string_view key, std::uint64_t value) {
  text(key);
  integer(value);
}

void PickleWriter::entry(std::string_view key, std::string_view value) {
  text(key);
  text(value);
}

void PickleWriter::finish() { output_.write(pending_ + '.'); }

void PickleWriter::add_number(std::uint64_t value, std::size_t width) {
  for (; width != 0; --width, value >>= 8U) pending_ += static_cast<char>(value & 0xffU);
}

}  // namespace berth::bench
