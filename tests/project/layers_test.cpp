#include <filesystem>
#include <fstream>
#include <map>
#include <set>

#include "tests/support/helpers.hpp"

namespace berth::testing {
namespace {

namespace fs = std::filesystem;

/// What a file includes, each with its opening quote or bracket.
std::vector<std::string> includes_of(const fs::path& file) {
  std::vector<std::string> includes;
  std::ifstream input(file);
  for (std::string line; std::getline(input, line);) {
    if (line.starts_with("#include ")) includes.push_back(line.substr(9, line.find_first_of("\">", 10) - 9));
  }
  return includes;
}

/// The folder that an include comes from, or nothing for another project's.
std::string layer_of(const std::string& include) {
  if (include.find('/') == std::string::npos) return "";
  if (include.starts_with('"')) return include.substr(1, include.find('/') - 1);
  for (const std::string folder :
       {"core", "backends", "policies", "api/abi", "api/c", "api/check", "api/cpp"}) {
    if (fs::exists(fs::path(BERTH_SOURCE_DIR) / folder / "include" / include.substr(1)))
      return folder.substr(0, folder.find('/'));
  }
  return "";
}

TEST(Layers, EachFolderIncludesOnlyThoseBelowIt) {
  const std::map<std::string, std::set<std::string>> allowed{
      {"core", {}},
      {"backends", {"core"}},
      {"policies", {"core"}},
      {"api", {"core", "backends", "policies"}},
      {"bench", {"core", "backends", "policies", "api"}},
      {"tools", {"core", "backends", "policies", "api", "bench"}}};
  for (const auto& [folder, below] : allowed) {
    std::size_t includes = 0;
    for (const fs::path& file : fs::recursive_directory_iterator(fs::path(BERTH_SOURCE_DIR) / folder)) {
      if (file.extension() != ".cpp" && file.extension() != ".hpp" && file.extension() != ".h") continue;
      // An adapter needs the headers of the library that it adapts to, and only its own users include it.
      const bool is_public = file.string().find("/include/berth/") != std::string::npos &&
                             file.parent_path().filename() != "adapters" &&
                             file.filename() != "check_gtest.hpp";
      for (const std::string& include : includes_of(file)) {
        ++includes;
        const std::string layer = layer_of(include);
        EXPECT_TRUE(layer.empty() || layer == folder || below.contains(layer))
            << file << " includes " << include;
        const bool is_standard =
            include.find_first_of("./") == std::string::npos || include.starts_with("<std");
        EXPECT_TRUE(!is_public || is_standard || include.starts_with("<berth/"))
            << file << " includes " << include;
      }
    }
    EXPECT_GT(includes, 0U) << folder;
  }
}

}  // namespace
}  // namespace berth::testing
