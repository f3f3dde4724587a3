#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <regex>
#include <set>
#include <sstream>

#include "tests/support/helpers.hpp"

namespace berth::testing {
namespace {

std::string text_of(const std::filesystem::path& file) {
  std::ifstream input(file);
  return {std::istreambuf_iterator<char>(input), {}};
}

std::vector<std::filesystem::path> manual_pages() {
  const std::filesystem::path root = BERTH_SOURCE_DIR;
  std::vector<std::filesystem::path> pages{root / "README.md", root / "CONTRIBUTING.md"};
  for (const std::filesystem::path& page : std::filesystem::directory_iterator(root / "docs")) {
    if (page.extension() == ".md") pages.push_back(page);
  }
  return pages;
}

/// The names by which a link reaches the page's headings, as GitHub makes them.
std::set<std::string> anchors_of(const std::filesystem::path& page) {
  std::set<std::string> anchors;
  std::ifstream input(page);
  for (std::string line; std::getline(input, line);) {
    if (!line.starts_with('#')) continue;
    std::string anchor;
    for (const char letter : line.substr(line.find(' ') + 1)) {
      const auto byte = static_cast<unsigned char>(letter);
      if (letter == ' ' || letter == '-') anchor += '-';
      if (std::isalnum(byte) != 0 || letter == '_') anchor += static_cast<char>(std::tolower(byte));
    }
    anchors.insert(anchor);
  }
  return anchors;
}

/// A command of Berth's that a page shows, and the part of its output that the page shows after it.
struct Transcript {
  std::string arguments;
  std::string output;
};

/// Each is a block of `sh` that begins with the command, and then a block of `text`.
std::vector<Transcript> transcripts_in(const std::string& page) {
  const std::regex form("```sh\n(?:berth|tools/run) (.*)\n[^`]*```\n\n```text\n([^`]*)```");
  std::vector<Transcript> transcripts;
  for (std::sregex_iterator match(page.begin(), page.end(), form), end; match != end; ++match)
    transcripts.push_back({match->str(1), match->str(2)});
  return transcripts;
}

/// Throws unless the built command succeeds.
std::string output_of_berth(const std::string& arguments) {
  const std::string command = "cd '" BERTH_SOURCE_DIR "' && '" BERTH_BINARY_DIR "/berth' " + arguments;
  std::FILE* const pipe = popen(command.c_str(), "r");
  if (pipe == nullptr) throw std::runtime_error("cannot start: " + command);
  std::string output;
  for (int letter = 0; (letter = std::fgetc(pipe)) != EOF;) output += static_cast<char>(letter);
  if (pclose(pipe) != 0) throw std::runtime_error("this failed: " + command);
  return output;
}

/// Without the times, which differ from run to run, and the spacing, which follows from them.
std::vector<std::string> comparable_lines(const std::string& output) {
  const std::string untimed = std::regex_replace(output, std::regex("[0-9,.]+ ns"), "ns");
  std::istringstream text(std::regex_replace(untimed, std::regex(" +"), " "));
  std::vector<std::string> lines;
  for (std::string line; std::getline(text, line);) {
    if (!line.empty()) lines.push_back(line);
  }
  return lines;
}

TEST(Docs, TheCommandPrintsWhatThePagesShow) {
#ifndef NDEBUG
  GTEST_SKIP() << "these replays are too slow in a build that is not optimised";
#endif
  std::set<std::string> checked;
  for (const std::filesystem::path& page : manual_pages()) {
    for (const Transcript& shown : transcripts_in(text_of(page))) {
      checked.insert(page.filename());
      const std::vector<std::string> printed = comparable_lines(output_of_berth(shown.arguments));
      for (const std::string& line : comparable_lines(shown.output))
        EXPECT_THAT(printed, ::testing::Contains(line)) << page << ": berth " << shown.arguments;
    }
  }
  EXPECT_THAT(checked, ::testing::IsSupersetOf({"README.md", "less-memory.md"}));
}

TEST(Docs, TheReadmesTableOfFiguresRepeatsThePerformancePage) {
  const std::filesystem::path root = BERTH_SOURCE_DIR;
  const std::string performance =
      std::regex_replace(text_of(root / "docs/performance.md"), std::regex("[*]"), "");
  const std::string readme = text_of(root / "README.md");
  const std::regex figures("([|] [0-9.]+ )+[|]");
  std::size_t rows = 0;
  for (std::sregex_iterator row(readme.begin(), readme.end(), figures), end; row != end; ++row, ++rows)
    EXPECT_NE(performance.find(row->str()), std::string::npos) << row->str();
  EXPECT_GT(rows, 0U);
}

TEST(Docs, TheReadmeLinksToEveryPage) {
  const std::filesystem::path root = BERTH_SOURCE_DIR;
  const std::string readme = text_of(root / "README.md");
  for (const std::filesystem::path& page : manual_pages()) {
    if (page.filename() == "README.md") continue;
    EXPECT_NE(readme.find("(" + page.lexically_relative(root).string() + ")"), std::string::npos) << page;
  }
}

TEST(Docs, TheCookbookListsEveryExample) {
  const std::filesystem::path root = BERTH_SOURCE_DIR;
  const std::string cookbook = text_of(root / "docs/cookbook.md");
  std::size_t examples = 0;
  for (const std::filesystem::path& file : std::filesystem::recursive_directory_iterator(root / "examples")) {
    if (file.extension() != ".cpp" && file.extension() != ".c" && file.extension() != ".py") continue;
    ++examples;
    EXPECT_NE(cookbook.find("(../" + file.lexically_relative(root).string() + ")"), std::string::npos)
        << file;
  }
  EXPECT_GT(examples, 0U);
}

TEST(Docs, EveryGuaranteeNamesATestThatExists) {
  const std::filesystem::path root = BERTH_SOURCE_DIR;
  std::string sources;
  for (const char* folder : {"api/check", "tests"}) {
    for (const std::filesystem::path& file : std::filesystem::recursive_directory_iterator(root / folder)) {
      if (file.extension() == ".cpp") sources += text_of(file);
    }
  }
  std::ifstream page(root / "docs/guarantees.md");
  std::size_t names = 0;
  for (std::string row; std::getline(page, row);) {
    if (!row.ends_with("` |")) continue;
    std::istringstream cell(row.substr(row.rfind("| `")));
    for (std::string name; std::getline(std::getline(cell, name, '`'), name, '`'); ++names) {
      const std::size_t dot = name.find('.');
      const std::string definition =
          dot == std::string::npos ? "BERTH_RULE(" + name + ")" : "(" + name.replace(dot, 1, ", ") + ")";
      EXPECT_NE(sources.find(definition), std::string::npos) << definition;
    }
  }
  EXPECT_GT(names, 0U);
}

TEST(Docs, EveryLinkLeadsToAFileAndItsHeading) {
  // A lambda's parameters follow a bracket too, but have a space or are empty.
  const std::regex link(R"(\]\((?=[^)])([\w./-]*)(?:#([\w-]+))?\))");
  std::size_t headings = 0;
  for (const std::filesystem::path& page : manual_pages()) {
    const std::string text = text_of(page);
    for (std::sregex_iterator match(text.begin(), text.end(), link), end; match != end; ++match) {
      const std::filesystem::path file = match->length(1) == 0 ? page : page.parent_path() / match->str(1);
      EXPECT_TRUE(std::filesystem::exists(file)) << page << " links to " << file;
      if (match->length(2) == 0) continue;
      ++headings;
      EXPECT_TRUE(anchors_of(file).contains(match->str(2))) << page << " links to " << match->str();
    }
  }
  EXPECT_GT(headings, 0U);
}

}  // namespace
}  // namespace berth::testing
