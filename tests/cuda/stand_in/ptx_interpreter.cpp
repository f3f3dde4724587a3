#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "tests/cuda/stand_in/ptx_kernel.hpp"

namespace berth::stand_in {
namespace {

using Op = Instruction::Op;

/// The low bits of a register, widened as the type says.
std::uint64_t as(PtxType type, std::uint64_t value) {
  const unsigned unused = 64 - type.bits;
  if (type.family != 's') return value << unused >> unused;
  return static_cast<std::uint64_t>(static_cast<std::int64_t>(value << unused) >> unused);
}

bool is_less(PtxType type, std::uint64_t one, std::uint64_t other) {
  return type.family == 's' ? static_cast<std::int64_t>(one) < static_cast<std::int64_t>(other) : one < other;
}

/// A long double holds every value of every type.
long double number(PtxType type, std::uint64_t value) {
  if (type.family == 'u') return static_cast<long double>(value);
  if (type.family == 's') return static_cast<long double>(static_cast<std::int64_t>(value));
  return type.bits == 32 ? std::bit_cast<float>(static_cast<std::uint32_t>(value))
                         : std::bit_cast<double>(value);
}

std::uint64_t convert(PtxType to, PtxType from, std::uint64_t value) {
  if (to.family != 'f' && from.family != 'f') return value;
  const long double exact = number(from, value);
  if (to.family == 'f') {
    return to.bits == 32 ? std::bit_cast<std::uint32_t>(static_cast<float>(exact))
                         : std::bit_cast<std::uint64_t>(static_cast<double>(exact));
  }
  if (std::isnan(exact)) return from.bits == 64 || to.bits == 64 ? 1ULL << (to.bits - 1) : 0;
  const long double values = std::ldexp(1.0L, static_cast<int>(to.bits));
  const long double least = to.family == 's' ? -values / 2 : 0;
  const long double clamped = std::clamp(std::trunc(exact), least, least + values - 1);
  return clamped < 0 ? static_cast<std::uint64_t>(static_cast<std::int64_t>(clamped))
                     : static_cast<std::uint64_t>(clamped);
}

class Interpreter {
 public:
  Interpreter(const PtxKernel& kernel, std::span<const std::byte> parameters,
              const std::function<Window(Address)>& window_at)
      : kernel_(kernel), parameters_(parameters), window_at_(window_at), values_(kernel.values) {}

  void run(unsigned blocks, unsigned threads) {
    values_[PtxKernel::blocks] = blocks;
    values_[PtxKernel::threads] = threads;
    for (values_[PtxKernel::block] = blocks; values_[PtxKernel::block]-- != 0;) {
      for (values_[PtxKernel::thread] = 0; values_[PtxKernel::thread] < threads; ++values_[PtxKernel::thread])
        run_thread();
    }
  }

 private:
  void run_thread() {
    for (std::size_t next = 0;;) {
      const Instruction& instruction = kernel_.code[next++];
      if (values_[instruction.guard] == 0) continue;
      // clang-format off
      switch (instruction.op) {
        case Op::stop: return;
        case Op::branch: next = instruction.offset; break;
        case Op::load_parameter: load(instruction, parameter(instruction)); break;
        case Op::load: load(instruction, memory(instruction, read_window_)); break;
        case Op::store: store(instruction, memory(instruction, write_window_)); break;
        default: values_[instruction.operands[0]] = compute(instruction);
      }
      // clang-format on
    }
  }

  [[nodiscard]] std::uint64_t compute(const Instruction& instruction) const {
    const PtxType type = instruction.source;
    const std::uint64_t a = as(type, values_[instruction.operands[1]]);
    const std::uint64_t b = as(type, values_[instruction.operands[2]]);
    const std::uint64_t c = values_[instruction.operands[3]];
    const auto truth = [](bool holds) { return static_cast<std::uint64_t>(holds); };
    // clang-format off
    switch (instruction.op) {
      case Op::convert: return as(instruction.type, convert(instruction.type, type, a));
      case Op::add: return as(type, a + b);
      case Op::subtract: return as(type, a - b);
      case Op::multiply: return as(instruction.type, a * b);
      case Op::multiply_add: return as(instruction.type, a * b + c);
      case Op::shift_right: return a >> b;
      case Op::least: return is_less(type, a, b) ? a : b;
      case Op::most: return is_less(type, a, b) ? b : a;
      case Op::is_equal: return truth(a == b);
      case Op::is_unequal: return truth(type.family == 'f' ? number(type, a) != number(type, b) : a != b);
      case Op::is_less: return truth(is_less(type, a, b));
      case Op::is_at_most: return truth(!is_less(type, b, a));
      case Op::is_at_least: return truth(!is_less(type, a, b));
      case Op::is_nan: return truth(std::isunordered(number(type, a), number(type, b)));
      case Op::select: return c != 0 ? a : b;
      default: return a;
    }
    // clang-format on
  }

  /// A load or a store of a size that the compiler knows is many times faster.
  static void copy_value(void* to, const void* from, std::size_t bytes) {
    // clang-format off
    switch (bytes) {
      case 8: std::memcpy(to, from, 8); break;
      case 4: std::memcpy(to, from, 4); break;
      default: std::memcpy(to, from, bytes);
    }
    // clang-format on
  }

  void load(const Instruction& instruction, const std::byte* from) {
    const std::size_t bytes = instruction.type.bits / 8;
    for (unsigned i = 0; i < instruction.width; ++i) {
      std::uint64_t value = 0;
      copy_value(&value, from + i * bytes, bytes);
      values_[instruction.operands[1 + i]] = as(instruction.type, value);
    }
  }

  void store(const Instruction& instruction, std::byte* to) const {
    const std::size_t bytes = instruction.type.bits / 8;
    for (unsigned i = 0; i < instruction.width; ++i)
      copy_value(to + i * bytes, &values_[instruction.operands[1 + i]], bytes);
  }

  [[nodiscard]] const std::byte* parameter(const Instruction& instruction) const {
    const std::uint64_t offset = values_[instruction.operands[0]] + instruction.offset;
    require(offset < parameters_.size(), illegal_address, "a kernel read past its parameters");
    return &parameters_[offset];
  }

  [[nodiscard]] std::byte* memory(const Instruction& instruction, Window& window) const {
    const Address address = values_[instruction.operands[0]] + instruction.offset;
    const std::size_t bytes = instruction.width * instruction.type.bits / 8;
    require((address & (bytes - 1)) == 0, misaligned_address, "a kernel's access is misaligned");
    if (address - window.address >= window.bytes.size()) window = window_at_(address);
    require(address - window.address + bytes <= window.bytes.size(), illegal_address,
            "a kernel ran past an allocation");
    return &window.bytes[address - window.address];
  }

  const PtxKernel& kernel_;
  std::span<const std::byte> parameters_;
  const std::function<Window(Address)>& window_at_;
  std::vector<std::uint64_t> values_;
  Window read_window_;
  Window write_window_;
};

}  // namespace

void run_ptx(const PtxKernel& kernel, unsigned blocks, unsigned threads,
             std::span<const std::byte> parameters, const std::function<Window(Address)>& window_at) {
  Interpreter(kernel, parameters, window_at).run(blocks, threads);
}

}  // namespace berth::stand_in
