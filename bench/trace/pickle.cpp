#include "bench/trace/pickle.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/internal/text.hpp"

namespace berth::bench {
namespace {

using Value = Pickle::Value;
using Kind = Value::Kind;

// clang-format off
/// Named as in Python's `pickletools`.
enum class Opcode : std::uint8_t {
  mark = '(', stop = '.', pop = '0', pop_mark = '1', dup = '2', none = 'N',
  binint = 'J', binint1 = 'K', binint2 = 'M', binfloat = 'G',
  binstring = 'T', short_binstring = 'U', binunicode = 'X', binbytes = 'B', short_binbytes = 'C',
  empty_list = ']', list = 'l', append = 'a', appends = 'e', empty_tuple = ')', tuple = 't',
  empty_dict = '}', dict = 'd', setitem = 's', setitems = 'u',
  binget = 'h', long_binget = 'j', binput = 'q', long_binput = 'r',
  proto = 0x80, tuple1 = 0x85, tuple2 = 0x86, tuple3 = 0x87, newtrue = 0x88, newfalse = 0x89,
  long1 = 0x8a, long4 = 0x8b, short_binunicode = 0x8c, binunicode8 = 0x8d, binbytes8 = 0x8e,
  empty_set = 0x8f, additems = 0x90, frozenset = 0x91, memoize = 0x94, frame = 0x95, bytearray8 = 0x96,
};

constexpr std::array<std::pair<std::uint8_t, std::string_view>, 13> opcodes_that_run_code{{
    {'c', "GLOBAL"}, {0x93, "STACK_GLOBAL"}, {'R', "REDUCE"}, {'b', "BUILD"}, {'i', "INST"}, {'o', "OBJ"},
    {0x81, "NEWOBJ"}, {0x92, "NEWOBJ_EX"}, {'P', "PERSID"}, {'Q', "BINPERSID"},
    {0x82, "EXT1"}, {0x83, "EXT2"}, {0x84, "EXT4"}}};
// clang-format on

constexpr std::uint64_t newest_protocol = 5;
/// Reading a snapshot takes fewer than 10.
constexpr std::size_t most_looks_per_value = 200;

}  // namespace

/// The pickle stack machine.
class Unpickler {
 public:
  explicit Unpickler(InputFile& input) noexcept : input_(input) {}

  Pickle run() && {
    std::size_t offset = 0;
    try {
      for (;; offset = input_.offset()) {
        const auto opcode = static_cast<Opcode>(number(1));
        if (opcode == Opcode::stop) break;
        step(opcode);
      }
      pickle_.root_ = pop();
    } catch (const TraceError& error) {
      throw TraceError("offset " + std::to_string(offset) + ": " + error.what());
    }
    // Reading to the end is what checks a gzip file's checksum.
    while (!input_.take(InputFile::window).empty()) {
    }
    return std::move(pickle_);
  }

 private:
  void step(Opcode opcode) {
    // clang-format off
    switch (opcode) {
      case Opcode::proto: return check_protocol(number(1));
      case Opcode::frame: return skip(8);
      case Opcode::mark: return push_mark();
      case Opcode::pop: pop(); return;
      case Opcode::pop_mark: return stack_.resize(pop_mark());
      case Opcode::dup: return push(top());

      case Opcode::none: return push({});
      case Opcode::newtrue: return push({Kind::integer, 1});
      case Opcode::newfalse: return push({Kind::integer, 0});
      case Opcode::binint1: return push({Kind::integer, number(1)});
      case Opcode::binint2: return push({Kind::integer, number(2)});
      case Opcode::binint: return push_signed(4);
      case Opcode::long1: return push_signed(number(1));
      case Opcode::long4: return push_signed(number(4));
      case Opcode::binfloat: return push_other(8);
      case Opcode::short_binbytes: return push_other(number(1));
      case Opcode::binbytes: return push_other(number(4));
      case Opcode::binbytes8: case Opcode::bytearray8: return push_other(number(8));
      case Opcode::short_binstring: case Opcode::short_binunicode: return push_string(number(1));
      case Opcode::binstring: case Opcode::binunicode: return push_string(number(4));
      case Opcode::binunicode8: return push_string(number(8));

      case Opcode::empty_list: case Opcode::empty_tuple: case Opcode::empty_set: return gather(Kind::sequence, last(0));
      case Opcode::tuple1: return gather(Kind::sequence, last(1));
      case Opcode::tuple2: return gather(Kind::sequence, last(2));
      case Opcode::tuple3: return gather(Kind::sequence, last(3));
      case Opcode::list: case Opcode::tuple: case Opcode::frozenset: return gather(Kind::sequence, pop_mark());
      case Opcode::empty_dict: return gather(Kind::dict, last(0));
      case Opcode::dict: return gather(Kind::dict, pop_mark());
      case Opcode::append: return extend(Kind::sequence, last(1));
      case Opcode::appends: case Opcode::additems: return extend(Kind::sequence, pop_mark());
      case Opcode::setitem: return extend(Kind::dict, last(2));
      case Opcode::setitems: return extend(Kind::dict, pop_mark());

      case Opcode::memoize: return remember(memo_.size());
      case Opcode::binput: return remember(number(1));
      case Opcode::long_binput: return remember(number(4));
      case Opcode::binget: return recall(number(1));
      case Opcode::long_binget: return recall(number(4));
      default: refuse(static_cast<std::uint8_t>(opcode));
    }
    // clang-format on
  }

  [[noreturn]] static void refuse(std::uint8_t opcode) {
    for (const auto& [code, name] : opcodes_that_run_code) {
      if (code != opcode) continue;
      throw TraceError("the pickle has the opcode " + std::string(name) +
                       ", which would run code. A memory snapshot holds plain data only");
    }
    throw TraceError("the pickle is damaged: " + detail::quote(std::string(1, static_cast<char>(opcode))) +
                     " is not an opcode of protocols 2 to 5");
  }

  static void check_protocol(std::uint64_t protocol) {
    if (protocol > newest_protocol)
      throw TraceError("pickle protocol " + std::to_string(protocol) + " is not known");
  }

  std::string_view bytes(std::size_t count) {
    const std::string_view taken = input_.take(count);
    if (taken.size() != count) throw TraceError("the pickle is cut short");
    return taken;
  }

  /// A length may be a lie, so it is read in pieces and never allocated up front.
  template <class Sink>
  void read_pieces(std::uint64_t count, Sink sink) {
    while (count != 0) {
      const std::string_view piece = bytes(std::min<std::uint64_t>(count, InputFile::window));
      sink(piece);
      count -= piece.size();
    }
  }

  void skip(std::uint64_t count) {
    read_pieces(count, [](std::string_view) {});
  }

  /// Little-endian, of up to 8 bytes.
  std::uint64_t number(std::size_t width) {
    const std::string_view digits = bytes(width);
    std::uint64_t value = 0;
    for (auto digit = digits.rbegin(); digit != digits.rend(); ++digit)
      value = value << 8U | static_cast<std::uint8_t>(*digit);
    return value;
  }

  static void require_shallow(std::size_t depth) {
    if (depth > Pickle::most_depth)
      throw TraceError("the pickle nests deeper than the limit of " + std::to_string(Pickle::most_depth));
  }

  void push_mark() {
    require_shallow(marks_.size() + 1);
    marks_.push_back(stack_.size());
  }

  void push(Value value) {
    if (stack_.size() == Pickle::most_pending_values) {
      throw TraceError("the pickle has more than the limit of " +
                       std::to_string(Pickle::most_pending_values) + " values that are in no container yet");
    }
    stack_.push_back(value);
  }

  void push_other(std::uint64_t width) {
    skip(width);
    push({});
  }

  void push_signed(std::uint64_t width) {
    if (width > 9) return push_other(width);
    const std::uint64_t value = number(std::min<std::uint64_t>(width, 8));
    // From 2^63 on, a ninth byte of zero keeps the number positive.
    const bool fits = width == 9 ? number(1) == 0 : width == 0 || value >> (8 * width - 1) == 0;
    push(fits ? Value{Kind::integer, value} : Value{});
  }

  void push_string(std::uint64_t length) {
    std::string& text = pickle_.strings_.emplace_back();
    read_pieces(length, [&](std::string_view piece) { text += piece; });
    push({Kind::string, pickle_.strings_.size() - 1});
  }

  /// Where the last `count` values start.
  [[nodiscard]] std::size_t last(std::size_t count) const {
    const std::size_t floor = marks_.empty() ? 0 : marks_.back();
    if (stack_.size() - floor < count)
      throw TraceError("the pickle is damaged: it takes a value that is not there");
    return stack_.size() - count;
  }

  [[nodiscard]] Value top() const { return stack_[last(1)]; }

  Value pop() {
    const Value value = top();
    stack_.pop_back();
    return value;
  }

  std::size_t pop_mark() {
    if (marks_.empty()) throw TraceError("the pickle is damaged: it closes a group that it never opened");
    const std::size_t mark = marks_.back();
    marks_.pop_back();
    return mark;
  }

  void move_into(Value container, std::size_t first) {
    if (container.kind == Kind::dict && (stack_.size() - first) % 2 != 0) {
      throw TraceError("the pickle is damaged: a key has no value");
    }
    std::uint8_t& depth = depths_[container.payload];
    for (const Value value : std::span(stack_).subspan(first)) {
      if (value.kind < Kind::sequence || depths_[value.payload] < depth) continue;
      require_shallow(depths_[value.payload] + 1U);
      depth = static_cast<std::uint8_t>(depths_[value.payload] + 1);
    }
    pickle_.looks_left_ += most_looks_per_value * (stack_.size() - first);
    std::vector<Value>& contents = pickle_.containers_[container.payload];
    contents.insert(contents.end(), stack_.begin() + static_cast<std::ptrdiff_t>(first), stack_.end());
    stack_.resize(first);
  }

  void gather(Kind kind, std::size_t first) {
    const Value container{kind, pickle_.containers_.size()};
    pickle_.containers_.emplace_back();
    depths_.push_back(1);
    move_into(container, first);
    push(container);
  }

  void extend(Kind kind, std::size_t first) {
    if (first == 0 || stack_[first - 1].kind != kind)
      throw TraceError("the pickle is damaged: it adds to something that is no container");
    move_into(stack_[first - 1], first);
  }

  void remember(std::uint64_t index) {
    // Picklers count up from 0 or 1, so a far index would only make a small file take much memory.
    if (index > memo_.size() + 1) throw TraceError("the pickle is damaged: its memo has a gap");
    if (index >= memo_.size()) memo_.resize(index + 1);
    memo_[index] = top();
  }

  void recall(std::uint64_t index) {
    if (index >= memo_.size())
      throw TraceError("the pickle is damaged: it recalls a value that it never stored");
    push(memo_[index]);
  }

  InputFile& input_;
  Pickle pickle_;
  std::vector<Value> stack_;
  std::vector<std::size_t> marks_;
  std::deque<Value> memo_;
  std::vector<std::uint8_t> depths_;  ///< Of each container, as of its latest addition.
};

Pickle Pickle::read(InputFile& input) { return Unpickler(input).run(); }

std::string_view Pickle::text(Value value) const noexcept {
  return value.kind == Kind::string ? strings_[value.payload] : std::string_view();
}

void Pickle::count_looks(std::size_t values) const {
  if (values > looks_left_)
    throw TraceError("the pickle repeats the same data far more often than a snapshot does");
  looks_left_ -= values;
}

std::span<const Value> Pickle::items(Value value) const {
  if (value.kind != Kind::sequence) return {};
  count_looks(containers_[value.payload].size());
  return containers_[value.payload];
}

std::optional<Value> Pickle::find(Value value, std::string_view key) const {
  if (value.kind != Kind::dict) return std::nullopt;
  const std::vector<Value>& entries = containers_[value.payload];
  count_looks(entries.size() / 2);
  for (std::size_t end = entries.size(); end != 0; end -= 2) {
    if (text(entries[end - 2]) == key) return entries[end - 1];
  }
  return std::nullopt;
}

}  // namespace berth::bench
