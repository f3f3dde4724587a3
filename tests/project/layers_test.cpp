#include <filesystem>
#include <fstream>
#include <map>
#include <regex>

#include "tests/support/helpers.hpp"

namespace berth::testing {
namespace {

namespace fs = std::filesystem;

/// From the ground up. A folder may include only itself and those before it, so there can be no cycle.
constexpr std::array layers{"core/include",
                            "core/internal",
                            "core/src/support",
                            "core/src/config",
                            "core/src/segments",
                            "core/src/blocks",
                            "core/src/threads",
                            "core/src/streams",
                            "core/src/watching",
                            "core/src/freeing",
                            "core/src/moving",
                            "core/src/tiering",
                            "core/src/in_place",
                            "core/src/sleeping",
                            "core/src/engine",
                            "core/src/transfer",
                            "backends",
                            "policies",
                            "api/abi",
                            "api/csv",
                            "api/cpp",
                            "api/c",
                            "api/check",
                            "bench",
                            "tools/explain",
                            "tools/berth",
                            "tools/python",
                            "examples",
                            "tests"};

struct Include {
  std::string file;    ///< From the root, as the next is.
  std::string header;  ///< Or as it is written, for another project's.
  bool is_berths = false;
};

std::size_t layer_of(const std::string& path) {
  const auto holds = [&](const std::string& folder) { return path.starts_with(folder + "/"); };
  return static_cast<std::size_t>(std::find_if(layers.begin(), layers.end(), holds) - layers.begin());
}

Include resolve(const fs::path& file, const std::string& header) {
  const fs::path root = BERTH_SOURCE_DIR;
  const auto from_root = [&](const fs::path& path) {
    return path.lexically_normal().lexically_relative(root).string();
  };
  for (const fs::path& folder :
       {file.parent_path(), root, root / "core/include", root / "backends/include", root / "policies/include",
        root / "api/abi/include", root / "api/cpp/include", root / "api/c/include",
        root / "api/check/include"}) {
    if (fs::is_regular_file(folder / header)) return {from_root(file), from_root(folder / header), true};
  }
  return {from_root(file), header};
}

std::vector<Include> all_includes() {
  std::vector<Include> includes;
  for (const char* const top :
       {"core", "backends", "policies", "api", "bench", "tools", "examples", "tests"}) {
    for (const fs::path& file : fs::recursive_directory_iterator(fs::path(BERTH_SOURCE_DIR) / top)) {
      const std::string kind = file.extension();
      if (kind != ".cpp" && kind != ".hpp" && kind != ".h" && kind != ".c" && kind != ".cu") continue;
      std::ifstream input(file);
      for (std::string line; std::getline(input, line);) {
        if (line.starts_with("#include "))
          includes.push_back(resolve(file, line.substr(10, line.find_first_of("\">", 10) - 10)));
      }
    }
  }
  return includes;
}

TEST(Layers, EachFolderIncludesOnlyThoseBelowIt) {
  std::array<std::size_t, layers.size()> counts{};
  for (const auto& [file, header, is_berths] : all_includes()) {
    ASSERT_LT(layer_of(file), layers.size()) << file << " is in a folder that has no place in the order";
    if (!is_berths) continue;
    ++counts.at(layer_of(file));
    EXPECT_LE(layer_of(header), layer_of(file)) << file << " includes " << header;
    EXPECT_FALSE(file.starts_with("policies/") && header.starts_with("backends/"))
        << file << " includes " << header;
  }
  for (std::size_t layer = 0; layer < layers.size(); ++layer)
    EXPECT_GT(counts.at(layer), 0U) << layers.at(layer);
}

// The linker would take one's members for the other's, with no warning.
TEST(Layers, NoTwoHeadersOfTheLibraryDefineATypeOfOneName) {
  const std::regex opening(R"(namespace ([\w:]+) \{)");
  const std::regex definition(R"((?:class|struct|enum class) (?:\S+[\])] )?(\w+)( final)?( :.*)? \{)");
  std::map<std::string, fs::path> homes;
  for (const char* const top : {"core", "backends", "policies", "api"}) {
    for (const fs::path& file : fs::recursive_directory_iterator(fs::path(BERTH_SOURCE_DIR) / top)) {
      if (file.extension() != ".hpp") continue;
      std::ifstream input(file);
      std::string space;
      std::smatch found;
      for (std::string line; std::getline(input, line);) {
        if (!line.ends_with('{') || line.starts_with(' ')) continue;
        if (std::regex_match(line, found, opening)) space = found[1];
        if (!std::regex_match(line, found, definition)) continue;
        const auto [home, is_new] = homes.emplace(space + "::" + found[1].str(), file);
        EXPECT_TRUE(is_new || home->second == file)
            << home->first << " is in " << home->second << " and " << file;
      }
    }
  }
  EXPECT_TRUE(homes.contains("berth::detail::ThreadHeap"));
}

TEST(Layers, NothingOutsideTheCoreIncludesItsSources) {
  std::size_t from_inside = 0;
  for (const auto& [file, header, is_berths] : all_includes()) {
    if (!header.starts_with("core/src/")) continue;
    EXPECT_TRUE(file.starts_with("core/src/")) << file << " includes " << header;
    ++from_inside;
  }
  EXPECT_GT(from_inside, 0U);
}

TEST(Layers, PublicHeadersNeedOnlyEachOtherAndTheStandardLibrary) {
  const auto is_public = [](const std::string& path) {
    return path.find("/include/berth/") != std::string::npos;
  };
  for (const auto& [file, header, is_berths] : all_includes()) {
    // An adapter needs the headers of the library that it adapts to, and only its own users include it.
    if (!is_public(file) || file.find("/adapters/") != std::string::npos || file.ends_with("check_gtest.hpp"))
      continue;
    const bool is_standard =
        header.find_first_of("./") == std::string::npos || header.starts_with("std") || header == "string.h";
    EXPECT_TRUE(is_standard || is_public(header)) << file << " includes " << header;
  }
}

}  // namespace
}  // namespace berth::testing
