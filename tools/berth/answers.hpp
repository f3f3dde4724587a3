#pragma once

#include <functional>
#include <string>
#include <vector>

#include "bench/trace/output_file.hpp"
#include "tools/berth/commands.hpp"
#include "tools/berth/table.hpp"
#include "tools/explain/diagnosis.hpp"
#include "tools/explain/json.hpp"

namespace berth::cli {

/// Takes a command through the traces that it was given, and gathers its answers for programs.
class Answers {
 public:
  /// Throws `TraceError` for a folder that has no files.
  explicit Answers(const Context& context);

  [[nodiscard]] std::size_t files() const noexcept { return files_.size(); }
  /// A folder counts as many, so that the shape of the output does not hang on what is in it.
  [[nodiscard]] bool are_many() const noexcept { return files_.size() > 1 || files_.front().is_from_folder; }
  [[nodiscard]] bool are_for_people() const noexcept {
    return !context_.arguments.json && !context_.arguments.csv;
  }

  /// Returns the worst status. Among many files, one that cannot be read is reported and passed over.
  ExitStatus for_each(
      const std::function<ExitStatus(const std::string& path, const bench::Trace& trace)>& answer);
  void add(bench::Json answer) { answers_.push_back(std::move(answer)); }

  /// For programs, the lone answer or else `print_all`. For people with many, whose `key` is the largest.
  void print(const char* key, const char* label);
  /// For programs, these keys and then the answers.
  void print_all(bench::Json keys);

 private:
  struct File {
    std::string path;
    bool is_from_folder;
  };

  const Context& context_;
  std::vector<File> files_;
  bench::Json::Array answers_;
  bench::Json::Array unreadable_;
};

class StreamOutput final : public bench::Output {
 public:
  explicit StreamOutput(std::ostream& out) noexcept : out_(out) {}
  void write(std::string_view bytes) override { out_ << bytes; }

 private:
  std::ostream& out_;
};

using bench::require_other_file;

/// The rows that most commands begin with.
[[nodiscard]] Table start_table(const std::string& path, const bench::Trace& trace);
void add_size(Table& table, const std::string& label, std::size_t bytes, const bench::Trace& trace);
void print_finding(std::ostream& out, const bench::Finding& finding);
/// With many traces, each begins with its name.
void print_findings(std::ostream& out, const std::string& path, bool is_one_of_many,
                    const bench::Findings& findings);
void print_diagnosis(std::ostream& out, const bench::Diagnosis& diagnosis);

}  // namespace berth::cli
