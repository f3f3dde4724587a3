#include "tools/berth/answers.hpp"

#include <algorithm>
#include <filesystem>

#include "bench/trace/read_trace.hpp"
#include "core/internal/text.hpp"
#include "tools/explain/figures.hpp"

namespace berth::cli {

bench::Trace Context::load(const std::string& path) const {
  const std::string name = detail::printable(std::filesystem::path(path).filename().string());
  bench::Trace trace = bench::read_trace(path, {arguments.device, progress.task("reading " + name)});
  progress.clear();
  for (const std::string& warning : trace.warnings)
    progress.say("warning: " + detail::printable(path) + ": " + warning);
  return trace;
}

bench::Setup Context::set_up(const std::string& policy) const {
  return bench::Setup(registry, arguments.backend, policy).within(arguments.capacity);
}

Answers::Answers(const Context& context) : context_(context) {
  for (const std::string& path : context.arguments.traces) {
    std::error_code unknown;
    const bool is_folder = path != "-" && std::filesystem::is_directory(path, unknown);
    if (!is_folder) require_other_file(path, context.arguments.html);
    for (const std::string& file : is_folder ? bench::files_in(path) : std::vector{path})
      files_.push_back({file, is_folder});
  }
}

ExitStatus Answers::for_each(
    const std::function<ExitStatus(const std::string&, const bench::Trace&)>& answer) {
  ExitStatus status = ExitStatus::done;
  std::size_t answered = 0;
  for (const auto& [path, is_from_folder] : files_) {
    std::optional<bench::Trace> trace;
    try {
      trace = context_.load(path);
    } catch (const bench::TraceError& error) {
      if (!are_many()) throw;
      const bool is_bystander = is_from_folder && dynamic_cast<const bench::NotATrace*>(&error) != nullptr;
      context_.progress.say((is_bystander ? "passing over " : "") + std::string(error.what()));
      if (is_bystander) continue;
      unreadable_.push_back({{"trace", path}, {"error", error.what()}});
      status = ExitStatus::bad_input;
      continue;
    }
    require_other_file(path, context_.arguments.html);
    if (answered++ != 0 && are_for_people()) context_.out << '\n';
    status = std::max(status, answer(path, *trace));
  }
  if (answered == 0) throw bench::TraceError("none of the files is a trace that can be read");
  return status;
}

void Answers::print(const char* key, const char* label) {
  if (!are_many() && context_.arguments.json) {
    context_.out << bench::to_text(answers_.front());
    return;
  }
  // A figure that is null is a need that nothing meets.
  const auto figure = [&](bench::Json& answer) {
    const auto* const bytes = std::get_if<std::uint64_t>(&answer[key].value);
    return bytes != nullptr ? *bytes : unlimited;
  };
  bench::Json& largest = *std::ranges::max_element(answers_, {}, figure);
  if (are_many() && are_for_people()) {
    context_.out << "\nOf these " << answers_.size() << ", the largest " << label << " is that of "
                 << detail::printable(std::get<std::string>(largest["trace"].value)) << ": "
                 << (figure(largest) != unlimited ? format_size(figure(largest)) : "none will do") << ".\n";
  }
  print_all({{"largest_trace", largest["trace"]}, {key, largest[key]}});
}

void Answers::print_all(bench::Json keys) {
  if (context_.arguments.csv) context_.out << bench::to_csv(answers_);
  if (!context_.arguments.json) return;
  keys["traces"] = std::move(answers_);
  keys["unreadable"] = std::move(unreadable_);
  context_.out << bench::to_text(keys);
}

Table start_table(const std::string& path, const bench::Trace& trace) {
  Table table("ll");
  table.add({"trace", detail::printable(path)});
  table.add({"format", trace.format + (trace.device ? ", device " + std::to_string(*trace.device) : "")});
  table.add({"allocations", bench::format_count(trace.allocations) + " of " +
                                format_size(trace.allocated_bytes) + " in all"});
  table.add({"peak live", format_size(trace.peak_live_bytes)});
  for (const bench::OtherDevice& other : trace.other_devices)
    table.add({"on device " + std::to_string(other.device),
               format_size(other.needed_bytes) + ", which --device chooses"});
  return table;
}

void add_size(Table& table, const std::string& label, std::size_t bytes, const bench::Trace& trace) {
  const std::string ratio = bench::format_ratio(bytes, trace.peak_live_bytes);
  table.add({label, format_size(bytes) + (ratio.empty() ? "" : " (" + ratio + " peak live)")});
}

void print_finding(std::ostream& out, const bench::Finding& finding) {
  // A call site stays on one line, so that it can be searched for.
  out << finding.title << '\n';
  for (const std::string& line : finding.lines)
    line.ends_with('.') ? print_paragraph(out, line, 2) : void(out << "  " << line << '\n');
}

void print_findings(std::ostream& out, const std::string& path, bool is_one_of_many,
                    const bench::Findings& findings) {
  if (is_one_of_many) out << detail::printable(path) << ":\n";
  for (const bench::Finding& finding : findings.ranked)
    print_finding(out << (&finding != findings.ranked.data() ? "\n" : ""), finding);
}

void print_diagnosis(std::ostream& out, const bench::Diagnosis& diagnosis) {
  out << '\n' << diagnosis.title() << '\n';
  print_paragraph(out, diagnosis.shortfall.explanation(), 2);
  print_paragraph(out, diagnosis.remedy(), 2);
}

}  // namespace berth::cli
