#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tests/cuda/stand_in/failure.hpp"

// An interpreter for as much of PTX as Berth's kernels use, so that it is their own text that is tested.

namespace berth::stand_in {

struct PtxType {
  char family = 'b';  ///< 'b', 'u', 's' or 'f'.
  unsigned bits = 64;
};

struct Instruction {
  enum class Op : std::uint8_t {
    load_parameter,
    load,
    store,
    move,
    convert,
    add,
    subtract,
    multiply,
    multiply_add,
    shift_right,
    least,
    most,
    is_equal,
    is_unequal,
    is_less,
    is_at_most,
    is_at_least,
    is_nan,
    select,
    branch,
    stop,
  };

  Op op = Op::stop;
  PtxType type;        ///< Of the result.
  PtxType source;      ///< Of the operands.
  unsigned width = 1;  ///< How many values a load or a store has.
  /// Places in `PtxKernel::values`, in the order written. For an access, the address comes first.
  std::array<std::uint16_t, 4> operands{};
  std::uint16_t guard = 0;
  std::uint64_t offset = 0;  ///< Of an address; for a branch, the instruction to go to.
};

struct PtxKernel {
  /// The first places in `values`.
  enum Special : std::uint16_t { always, thread, threads, block, blocks, special_count };

  struct Parameter {
    std::size_t offset;
    std::size_t bytes;
  };

  std::string name;
  std::vector<Parameter> parameters;
  std::vector<std::uint64_t> values;  ///< Registers and constants.
  std::vector<Instruction> code;
};

/// Fails with `invalid_ptx` for anything that it does not know.
[[nodiscard]] PtxKernel parse_ptx(std::string_view text);

/// A stretch of memory that a kernel may touch.
struct Window {
  Address address = 0;
  std::span<std::byte> bytes;
};

/// Runs the threads one by one, the last block first. `window_at` fails for a bad address.
void run_ptx(const PtxKernel& kernel, unsigned blocks, unsigned threads,
             std::span<const std::byte> parameters, const std::function<Window(Address)>& window_at);

}  // namespace berth::stand_in
