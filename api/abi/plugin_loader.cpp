#include "api/abi/plugin_loader.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "api/abi/plugin_tables.hpp"
#include "api/abi/sized_struct.hpp"
#include "core/internal/text.hpp"

namespace berth::detail {
namespace {

/// Absolute, so that the loader does not look for a bare name among the system's libraries.
std::string find_file(std::string_view path) {
  std::error_code error;
  const std::filesystem::path file = std::filesystem::canonical(path, error);
  if (error) throw Error(ErrorCode::plugin_not_found, path.empty() ? "the path is empty" : error.message());
  if (!std::filesystem::is_regular_file(file, error)) throw_bad_table("it is not a file");
  return file;
}

/// The loader maps such a file as if it were whole, and the process dies when it touches the missing part.
bool is_cut_short(const std::string& file) {
  std::ifstream input(file, std::ios::binary);
  const auto read = [&](auto& part) {
    return !input.read(reinterpret_cast<char*>(&part), sizeof part).fail();
  };
  ElfW(Ehdr) header{};
  if (!read(header) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
      header.e_phentsize != sizeof(ElfW(Phdr)))
    return false;
  std::error_code ignored;
  const std::uintmax_t size = std::filesystem::file_size(file, ignored);
  input.seekg(static_cast<std::streamoff>(header.e_phoff));
  ElfW(Phdr) segment{};
  for (int left = header.e_phnum; left > 0 && read(segment); --left) {
    if (segment.p_type == PT_LOAD && segment.p_offset + segment.p_filesz > size) return true;
  }
  return false;
}

bool is_loaded(const Registry& registry, const std::string& file) {
  const auto has_one_from_it = [&](const auto& entries) {
    return std::any_of(entries.begin(), entries.end(),
                       [&](const auto& entry) { return entry.plugin == file; });
  };
  return has_one_from_it(registry.policies()) || has_one_from_it(registry.backends());
}

void load_file(Registry& registry, const std::string& file) {
  if (is_cut_short(file)) throw_bad_table("the file is cut short");
  void* const opened = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (opened == nullptr) {
    const std::string reason = dlerror();  // NOLINT(concurrency-mt-unsafe): glibc keeps one for each thread.
    throw_bad_table(printable(reason.starts_with(file + ": ") ? reason.substr(file.size() + 2) : reason));
  }
  const std::shared_ptr<void> library(opened, dlclose);
  const auto entry = reinterpret_cast<decltype(&berth_plugin_entry)>(dlsym(opened, "berth_plugin_entry"));
  if (entry == nullptr) throw_bad_table("it is a library, but does not define berth_plugin_entry");
  const berth_plugin* plugin = nullptr;
  try {
    plugin = entry();
  } catch (...) {
    throw_bad_table("its berth_plugin_entry threw");
  }
  if (plugin == nullptr) throw_bad_table("its berth_plugin_entry returned NULL");
  add_tables(registry, *plugin, library, file);
}

}  // namespace

void load_plugin_file(Registry& registry, std::string_view path) {
  std::string file;
  try {
    file = find_file(path);
    if (!is_loaded(registry, file)) load_file(registry, file);
  } catch (const Error& error) {
    if (!file.empty() && is_loaded(registry, file)) return;  // By another thread, meanwhile.
    const bool is_bad_entry =
        error.code() == ErrorCode::invalid_argument || error.code() == ErrorCode::invalid_spec;
    throw Error(is_bad_entry ? ErrorCode::plugin_invalid : error.code(),
                "cannot load the plugin '" + printable(path) + "': " + error.what());
  }
}

void add_tables(Registry& registry, const berth_plugin& given, const std::shared_ptr<void>& library,
                const std::string& path) {
  if (given.abi != BERTH_PLUGIN_ABI) {
    throw Error(ErrorCode::plugin_version,
                "it is for plugin ABI " + std::to_string(given.abi) + ", and this Berth has ABI " +
                    std::to_string(BERTH_PLUGIN_ABI) + "; build it against this Berth's headers");
  }
  const berth_plugin plugin =
      read_sized(&given, "berth_plugin", ErrorCode::plugin_invalid, ErrorCode::plugin_version);
  const PluginHold hold(&given, [library, release = plugin.release](const berth_plugin* tables) {
    if (release != nullptr) release(tables);
  });
  std::vector<PolicyInfo> policies;
  for (const auto* table = plugin.policies; table != nullptr && *table != nullptr; ++table)
    policies.emplace_back(read_policy_table(*table, hold)).plugin = path;
  std::vector<BackendInfo> backends;
  for (const auto* table = plugin.backends; table != nullptr && *table != nullptr; ++table)
    backends.emplace_back(read_backend_table(*table, hold)).plugin = path;
  if (policies.empty() && backends.empty()) throw_bad_table("it has no policy and no backend");
  registry.add(std::move(policies), backends);
}

}  // namespace berth::detail
