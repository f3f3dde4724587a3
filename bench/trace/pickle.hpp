#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "bench/trace/input_file.hpp"

namespace berth::bench {

/// The plain data in a Python pickle of protocol 2 to 5.
///
/// Reading never imports or calls anything: the opcodes that would are refused by name. Values refer to
/// their contents by index, so neither deep nesting nor a cycle can overflow the stack.
class Pickle {
 public:
  struct Value {
    enum class Kind : std::uint8_t {
      other,    ///< None, a float, bytes, or an integer that is negative or beyond 64 bits.
      integer,  ///< Booleans too.
      string,
      sequence,  ///< A list, a tuple or a set.
      dict,
    };

    Kind kind = Kind::other;
    std::uint64_t payload = 0;  ///< The integer, or the index of the contents.
  };

  /// A snapshot nests about 7 deep, and a pickler piles up at most 2,000 values at each level.
  static constexpr std::size_t most_depth = 100;
  static constexpr std::size_t most_pending_values = 1'000'000;

  /// Throws `TraceError`, with the offset.
  [[nodiscard]] static Pickle read(InputFile& input);

  [[nodiscard]] Value root() const noexcept { return root_; }
  /// Empty if `value` is not a string.
  [[nodiscard]] std::string_view text(Value value) const noexcept;

  // A small file can name one large container over and over. So these throw `TraceError` once they have
  // looked at far more values than there are.

  /// Empty if `value` is not a sequence.
  [[nodiscard]] std::span<const Value> items(Value value) const;
  /// None if `value` is not a dict, or lacks the key. O(keys).
  [[nodiscard]] std::optional<Value> find(Value value, std::string_view key) const;
  /// The same, with a value of the kind `other` for none.
  [[nodiscard]] Value field(Value dict, std::string_view key) const {
    return find(dict, key).value_or(Value{});
  }

 private:
  friend class Unpickler;

  void count_looks(std::size_t values) const;

  Value root_;
  mutable std::size_t looks_left_ = 0;
  std::deque<std::string> strings_;
  std::deque<std::vector<Value>> containers_;  ///< A dict's keys and values take turns.
};

}  // namespace berth::bench
