#include "api/cpp/tiers.hpp"

#include <filesystem>

#include "api/cpp/environment.hpp"
#include "backends/host/host.hpp"
#include "backends/tiers/host_pieces.hpp"
#include "backends/tiers/tiers.hpp"
#include "core/internal/text.hpp"

namespace berth::detail {
namespace {

std::shared_ptr<Backend> make_host_memory() {
  const BackendInfo host = host_backend();
  // A tier fills its chunks from end to end.
  return host.make(Options(Spec{host.name, {{"huge_pages", "on"}}}, host.options));
}

std::string spill_folder(const std::string& dir) {
  // On many systems /tmp is in memory, where spilling gains nothing.
  std::string folder = !dir.empty() ? dir : environment("TMPDIR");
  if (folder.empty()) return "/var/tmp";
  std::error_code no_working_folder;
  const std::filesystem::path whole = std::filesystem::absolute(folder, no_working_folder);
  return no_working_folder ? folder : whole.string();
}

void require_known(const std::string& name, const Registry& registry) {
  std::vector<std::string> known{"pinned", "lz4", "zstd", "file"};
  if (std::find(known.begin(), known.end(), name) != known.end()) return;
  for (const BackendInfo& backend : registry.backends()) {
    if (name.substr(0, name.find(':')) == backend.name) return;
    known.push_back(backend.name);
  }
  throw Error(ErrorCode::invalid_spec, "there is no tier " + quote(name) + "." + suggestion(name, known) +
                                           " The tiers are: " + join(known) + ".");
}

std::shared_ptr<Tier> make_tier(std::string_view text, const std::string& dir, Backend& device,
                                const Registry& registry) {
  const std::size_t at = text.find('@');
  const std::string name(strip(text.substr(0, at)));
  const std::size_t limit = at == std::string_view::npos ? unlimited : parse_size(strip(text.substr(at + 1)));
  require_known(name, registry);
  if (!device.traits().holds_bytes) return make_simulated_tier(name, limit);
  if (name == "file") return make_file_tier(limit, spill_folder(dir));
  if (name == "lz4" || name == "zstd")
    return make_compressed_tier(name, limit, name == "lz4" ? make_lz4() : make_zstd(), make_host_memory());

  std::shared_ptr<Backend> memory =
      name == "pinned" ? device.make_staging_backend() : registry.make_backend(name);
  if (memory == nullptr) memory = make_host_memory();
  if (!memory->traits().holds_bytes || !memory->traits().has(Feature::copy))
    throw Error(ErrorCode::unsupported, "backend " + quote(name) + " cannot keep a block's contents");
  return make_backend_tier(name, limit, std::move(memory), device);
}

/// Either text may be empty, for its default.
Tiers make_tiers(const std::string& named, const std::string& dir, Backend& device,
                 const Registry& registry) {
  const std::string usual = is_ordinary_memory(device) ? "file" : "pinned";
  const std::string& list = !named.empty() ? named : usual;
  Tiers tiers;
  for (std::size_t begin = 0, end = 0; begin <= list.size(); begin = end + 1) {
    end = std::min(list.find('+', begin), list.size());
    tiers.push_back(blame_variable("option 'tiers'", [&] {
      return make_tier(std::string_view(list).substr(begin, end - begin), dir, device, registry);
    }));
  }
  return tiers;
}

}  // namespace

Tiers tiers_from_options(const Options& options, Backend& device, const Registry& registry) {
  const auto text_of = [&](const char* name) { return options.has(name) ? options.text(name) : ""; };
  return make_tiers(text_of("tiers"), text_of("dir"), device, registry);
}

Tiers tiers_for_sleep(const SleepOptions& options, Backend& device, const Registry& registry) {
  return make_tiers(options.tiers, options.dir, device, registry);
}

}  // namespace berth::detail
