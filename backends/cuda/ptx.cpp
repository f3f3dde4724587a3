#include "backends/cuda/ptx.hpp"

#include <boost/algorithm/string/replace.hpp>

#include <cstddef>
#include <initializer_list>
#include <utility>

namespace berth::detail::cu {
namespace {

/// The oldest card that CUDA 12 drives. A driver compiles it for any later one.
constexpr const char* header = ".version 6.0\n.target sm_50\n.address_size 64\n";

constexpr const char* convert_text = R"(
.visible .entry <name>(.param .u64 to_address, .param .u64 from_address, .param .u64 element_count)
{
  .reg .pred %is;
  .reg .b32 %block, %blocks, %thread, %threads;
  .reg .b64 %to, %from, %count, %index, %step, %at, %integer;
  .reg .f32 %single;
  .reg .f64 %double;

  ld.param.u64 %to, [to_address];
  ld.param.u64 %from, [from_address];
  ld.param.u64 %count, [element_count];
  cvta.to.global.u64 %to, %to;
  cvta.to.global.u64 %from, %from;
  mov.u32 %block, %ctaid.x;
  mov.u32 %blocks, %nctaid.x;
  mov.u32 %thread, %tid.x;
  mov.u32 %threads, %ntid.x;
  cvt.u64.u32 %index, %thread;
  mad.wide.u32 %index, %block, %threads, %index;
  mul.wide.u32 %step, %blocks, %threads;
next:
  setp.ge.u64 %is, %index, %count;
  @%is ret;
  mad.lo.u64 %at, %index, <from_size>, %from;
  ld.global.<from_type> <from_register>, [%at];
  <conversion>
  mad.lo.u64 %at, %index, <to_size>, %to;
  st.global.<to_type> [%at], <to_register>;
  add.u64 %index, %index, %step;
  bra next;
}
)";

static_assert(sizeof(CopyBatch::Copy) == 24 && offsetof(CopyBatch::Copy, from) == 8 &&
              offsetof(CopyBatch::Copy, bytes) == 16 && offsetof(CopyBatch::Copy, first_tile) == 20 &&
              sizeof(CopyBatch) <= 4096 && CopyBatch::word_bytes == 16);

constexpr const char* copy_batch_text = R"(
.visible .entry <name>(.param .align 8 .b8 batch[<batch_size>])
{
  .reg .pred %is;
  .reg .b32 %tile, %low, %high, %middle, %first, %bytes, %offset, %end, %thread;
  .reg .b64 %copies, %copy, %to, %from, %wide, %word0, %word1;

  // Find the last copy whose first tile is not after this one.
  mov.u64 %copies, batch;
  mov.u32 %tile, %ctaid.x;
  mov.u32 %low, 0;
  ld.param.u32 %high, [batch+<count_offset>];
search:
  add.u32 %middle, %low, %high;
  shr.u32 %middle, %middle, 1;
  mad.wide.u32 %copy, %middle, 24, %copies;
  ld.param.u32 %first, [%copy+20];
  setp.eq.u32 %is, %middle, %low;
  @%is bra found;
  setp.le.u32 %is, %first, %tile;
  selp.u32 %low, %middle, %low, %is;
  selp.u32 %high, %high, %middle, %is;
  bra search;

found:
  ld.param.u64 %to, [%copy];
  ld.param.u64 %from, [%copy+8];
  ld.param.u32 %bytes, [%copy+16];
  cvta.to.global.u64 %to, %to;
  cvta.to.global.u64 %from, %from;
  sub.u32 %offset, %tile, %first;
  mul.lo.u32 %offset, %offset, <tile_bytes>;
  add.u32 %end, %offset, <tile_bytes>;
  min.u32 %end, %end, %bytes;
  mov.u32 %thread, %tid.x;
  mad.lo.u32 %offset, %thread, 16, %offset;
  setp.ge.u32 %is, %offset, %end;
  @%is ret;
  cvt.u64.u32 %wide, %offset;
  add.u64 %to, %to, %wide;
  add.u64 %from, %from, %wide;
next:
  ld.global.v2.u64 {%word0, %word1}, [%from];
  st.global.v2.u64 [%to], {%word0, %word1};
  add.u64 %to, %to, <stride>;
  add.u64 %from, %from, <stride>;
  add.u32 %offset, %offset, <stride>;
  setp.lt.u32 %is, %offset, %end;
  @%is bra next;
  ret;
}
)";

std::string fill_in(std::string text, std::initializer_list<std::pair<std::string, std::string>> blanks) {
  for (const auto& [name, value] : blanks) boost::replace_all(text, "<" + name + ">", value);
  return header + text;
}

std::string type_name(ScalarType type) {
  const char* const integer = is_signed_integer(type) ? "s" : "u";
  return (is_floating(type) ? "f" : integer) + std::to_string(8 * size_of(type));
}

/// Any integer is widened to 64 bits by its load, and cut down by its store.
std::string register_for(ScalarType type) {
  if (!is_floating(type)) return "%integer";
  return type == ScalarType::float32 ? "%single" : "%double";
}

std::string floating_to_integer(ScalarType to, ScalarType from) {
  const std::string value = register_for(from);
  const std::string wide = to == ScalarType::uint64 ? "u64" : "s64";
  // This saturates by itself, but what it makes of NaN depends on the types.
  std::string text = "cvt.rzi." + wide + "." + type_name(from) + " %integer, " + value + ";\n";
  text += "  setp.nan." + type_name(from) + " %is, " + value + ", " + value + ";\n";
  text += "  selp.u64 %integer, 0, %integer, %is;";
  if (size_of(to) == 8) return text;
  const std::int64_t values = std::int64_t{1} << (8 * size_of(to));
  const std::int64_t least = is_signed_integer(to) ? -values / 2 : 0;
  text += "\n  max.s64 %integer, %integer, " + std::to_string(least) + ";";
  return text + "\n  min.s64 %integer, %integer, " + std::to_string(least + values - 1) + ";";
}

std::string conversion(ScalarType to, ScalarType from) {
  const std::string operands = " " + register_for(to) + ", " + register_for(from) + ";";
  if (to == from) return "";
  if (to == ScalarType::boolean) {
    const std::string zero = from == ScalarType::float32 ? "0f00000000" : "0d0000000000000000";
    const std::string test = is_floating(from)
                                 ? "setp.neu." + type_name(from) + " %is, " + register_for(from) + ", " + zero
                                 : "setp.ne.u64 %is, %integer, 0";
    return test + ";\n  selp.u64 %integer, 1, 0, %is;";
  }
  if (!is_floating(to)) return is_floating(from) ? floating_to_integer(to, from) : "";
  if (!is_floating(from))
    return "cvt.rn." + type_name(to) + (is_signed_integer(from) ? ".s64" : ".u64") + operands;
  return (to == ScalarType::float32 ? "cvt.rn.f32.f64" : "cvt.f64.f32") + operands;
}

}  // namespace

std::string convert_kernel_name(ScalarType to, ScalarType from) {
  const auto name = [](ScalarType type) { return type == ScalarType::boolean ? "bool" : type_name(type); };
  return "berth_convert_" + name(from) + "_to_" + name(to);
}

std::string convert_ptx(ScalarType to, ScalarType from) {
  return fill_in(convert_text, {{"name", convert_kernel_name(to, from)},
                                {"to_type", type_name(to)},
                                {"to_size", std::to_string(size_of(to))},
                                {"to_register", register_for(to)},
                                {"from_type", type_name(from)},
                                {"from_size", std::to_string(size_of(from))},
                                {"from_register", register_for(from)},
                                {"conversion", conversion(to, from)}});
}

std::string copy_batch_ptx() {
  return fill_in(copy_batch_text, {{"name", copy_batch_kernel_name},
                                   {"batch_size", std::to_string(sizeof(CopyBatch))},
                                   {"count_offset", std::to_string(offsetof(CopyBatch, count))},
                                   {"tile_bytes", std::to_string(CopyBatch::tile_bytes)},
                                   {"stride", std::to_string(threads_per_block * CopyBatch::word_bytes)}});
}

}  // namespace berth::detail::cu
