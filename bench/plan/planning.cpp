#include "bench/plan/planning.hpp"

#include <algorithm>
#include <bit>
#include <cctype>
#include <filesystem>
#include <numeric>
#include <unordered_set>

#include "api/csv/fields.hpp"
#include "core/internal/text.hpp"
#include "policies/solver/check_plan.hpp"

namespace berth::bench {
namespace {

/// That of CUDA and `sim`, and a multiple of the host's.
constexpr std::size_t usual_alignment = 256;

/// As it was, unless a spreadsheet would run it.
std::string kept_field(const std::string& field) {
  const bool is_number = field.find_first_not_of("+-.0123456789 ") == std::string::npos &&
                         field.find_first_of("+-", 1) == std::string::npos;
  if (is_number) return field;
  if (!field.starts_with('\'')) return detail::text_field(field);
  std::string marked_already = detail::text_field(field);
  return marked_already.erase(marked_already.find('\''), 1);
}

std::string as_identifier(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char letter) { return letter > 0x7f || std::isalnum(letter) == 0; }, '_');
  return text;
}

std::string macro_prefix(const std::string& path) {
  std::string prefix = as_identifier(std::filesystem::path(path).stem().string());
  for (char& letter : prefix) letter = static_cast<char>(std::toupper(letter));
  return prefix.empty() || std::isalpha(prefix.front()) == 0 ? "PLAN_" + prefix : prefix;
}

/// Someone who counts `upper` as part of the lifetime would have such a buffer overwrite others.
std::vector<std::string> warnings_about(const StaticInstance& instance) {
  const auto is_never_live = [](const PlanBuffer& buffer) {
    return buffer.lower == buffer.upper && buffer.size != 0;
  };
  const auto first = std::find_if(instance.buffers.begin(), instance.buffers.end(), is_never_live);
  if (first == instance.buffers.end()) return {};
  const auto others = std::count_if(first + 1, instance.buffers.end(), is_never_live);
  return {
      "no room is kept for " +
      detail::quote(instance.ids[static_cast<std::size_t>(first - instance.buffers.begin())]) +
      (others != 0 ? " and " + std::to_string(others) + " more" : "") +
      ", where lower equals upper. A lifetime ends before upper; if yours include it, add 1 to every upper"};
}

/// The id of a buffer that cannot have the offset that it is given, if there is one.
std::optional<std::string> misplaced_in(const StaticInstance& instance) {
  std::vector<PlanBuffer> buffers = instance.buffers;
  std::vector<std::size_t> offsets;
  for (const std::optional<std::size_t>& offset : instance.fixed_offsets) {
    if (!offset) buffers[offsets.size()].size = 0;
    offsets.push_back(offset.value_or(0));
  }
  const std::optional<std::size_t> buffer = detail::check_plan(buffers, offsets).misplaced;
  return buffer ? std::optional(instance.ids[*buffer]) : std::nullopt;
}

/// If every buffer has an offset, the file is an earlier plan, which its edits may have outdated.
void settle_fixed_offsets(const std::string& path, StaticInstance& instance) {
  if (instance.fixed_offsets.empty()) return;
  const bool is_a_plan = std::ranges::count(instance.fixed_offsets, std::optional<std::size_t>()) == 0;
  const std::optional<std::string> id = misplaced_in(instance);
  if (!id) {
    if (is_a_plan)
      instance.warnings.emplace_back(
          "every buffer has an offset, and keeps it; empty that column to plan anew");
    return;
  }
  const std::string fault = "the offset of " + detail::quote(*id) +
                            " lacks its alignment, or overlaps that of a buffer which is live with it";
  if (!is_a_plan) throw TraceError(detail::printable(path) + ": " + fault + "; change it, or leave it empty");
  instance.warnings.push_back(fault + ", so all offsets are replaced");
  instance.fixed_offsets.clear();
}

}  // namespace

PlanInput read_plan_input(const std::string& path, const ReadOptions& options,
                          std::optional<std::size_t> alignment) {
  if (alignment && (!std::has_single_bit(*alignment) || *alignment > 1_GiB))
    throw Error(ErrorCode::bad_alignment,
                "alignment " + std::to_string(*alignment) + " is not a power of two up to 1 GiB");
  std::variant<Trace, StaticInstance> input = read_trace_or_instance(path, options);
  if (const Trace* const trace = std::get_if<Trace>(&input)) {
    const bool knows_own = trace->recording && trace->recording->alignment != 0;
    return {
        instance_of(*trace, alignment.value_or(knows_own ? trace->recording->alignment : usual_alignment)),
        trace->warnings};
  }
  auto& instance = std::get<StaticInstance>(input);
  for (PlanBuffer& buffer : instance.buffers) {
    const std::size_t factor = alignment.value_or(1) / std::gcd(alignment.value_or(1), buffer.alignment);
    buffer.alignment = buffer.alignment <= unlimited / factor ? buffer.alignment * factor : unlimited;
  }
  settle_fixed_offsets(path, instance);
  std::vector<std::string> warnings = warnings_about(instance);
  warnings.insert(warnings.end(), instance.warnings.begin(), instance.warnings.end());
  return {std::move(instance), std::move(warnings)};
}

void write_plan(const StaticInstance& instance, const Plan& plan, Output& output) {
  std::vector<std::size_t> columns;
  for (std::size_t column = 0; column < instance.header.size(); ++column) {
    if (detail::lower_case(detail::strip(instance.header[column])) != "offset") columns.push_back(column);
  }
  const auto write_row = [&](const std::vector<std::string>& fields, const std::string& offset) {
    std::string line;
    for (const std::size_t column : columns)
      line.append(kept_field(fields[column])).push_back(instance.separator);
    output.write(line + offset + '\n');
  };
  write_row(instance.header, "offset");
  for (std::size_t row = 0; row < instance.rows.size(); ++row)
    write_row(instance.rows[row], std::to_string(plan.offsets[row]));
}

void write_plan_header(const StaticInstance& instance, const Plan& plan, const std::string& path,
                       Output& output) {
  const std::string prefix = macro_prefix(path);
  const auto define = [&](const std::string& name, std::size_t value) {
    output.write("#define " + prefix + "_" + name + " " + std::to_string(value) + "u\n");
  };
  std::size_t alignment = 1;
  for (const PlanBuffer& buffer : instance.buffers)
    alignment = std::max(alignment, buffer.alignment & (~buffer.alignment + 1));
  output.write(
      "/* Written by berth plan. Each offset is in one arena, of this capacity and alignment. */\n#ifndef " +
      prefix + "_H\n#define " + prefix + "_H\n\n");
  define("CAPACITY", plan.capacity_bytes);
  define("ALIGNMENT", alignment);
  define("COUNT", plan.offsets.size());
  output.write("\n");
  // An id that is an identifier keeps its name, whatever other ids turn into.
  std::unordered_set<std::string> taken(instance.ids.begin(), instance.ids.end());
  for (std::size_t row = 0; row < plan.offsets.size(); ++row) {
    std::string name = as_identifier(instance.ids[row]);
    while (name != instance.ids[row] && !taken.insert(name).second) name += "_" + std::to_string(row);
    define("OFFSET_" + name, plan.offsets[row]);
  }
  output.write("\n/* In the order of the input, to initialise an array. */\n#define " + prefix +
               "_OFFSETS { \\\n");
  for (const std::size_t offset : plan.offsets) output.write("  " + std::to_string(offset) + "u, \\\n");
  output.write("}\n\n#endif\n");
}

}  // namespace berth::bench
