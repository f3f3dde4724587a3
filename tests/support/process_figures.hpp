#pragma once

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <thread>
#include <vector>

#include <berth/size.hpp>

// What the system says of this process.

namespace berth::testing {

/// A sanitizer has mappings, threads and locks of its own.
inline constexpr bool is_sanitized = sizeof(BERTH_SANITIZE) > 1;
inline const auto system_page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));

/// Of the whole pages among these bytes. Addresses that are not mapped count as none.
[[nodiscard]] inline std::size_t resident_bytes(const void* block, std::size_t bytes) {
  const auto address = reinterpret_cast<std::uintptr_t>(block);
  const std::uintptr_t end = align_down(address + bytes, system_page);
  std::size_t total = 0;
  std::vector<unsigned char> states(2_MiB / system_page);
  for (std::uintptr_t at = align_up(address, system_page); at < end; at = align_down(at, 2_MiB) + 2_MiB) {
    std::ranges::fill(states, 0);
    mincore(reinterpret_cast<void*>(at), std::min(end, align_down(at, 2_MiB) + 2_MiB) - at, states.data());
    for (const unsigned char state : states) total += (state & 1U) * system_page;
  }
  return total;
}

[[nodiscard]] inline std::size_t count_mappings() {
  std::ifstream maps("/proc/self/maps");
  return static_cast<std::size_t>(std::count(std::istreambuf_iterator<char>(maps), {}, '\n'));
}

[[nodiscard]] inline std::size_t limit_on_mappings() {
  std::size_t limit = 0;
  std::ifstream("/proc/sys/vm/max_map_count") >> limit;
  return limit;
}

/// The word after `key`, such as "VmData:".
[[nodiscard]] inline std::string status_of(const std::string& key,
                                           const std::filesystem::path& task = "/proc/self") {
  std::ifstream status(task / "status");
  std::string word;
  while (status >> word && word != key) continue;
  return status >> word ? word : "";
}

[[nodiscard]] inline std::size_t status_bytes(const std::string& key) {
  return std::stoul(status_of(key)) * 1_KiB;
}

/// Leaves the process this much more of `RLIMIT_AS` or `RLIMIT_DATA`, for good.
[[nodiscard]] inline bool leave_only(int resource, std::size_t bytes) {
  const rlim_t most = status_bytes(resource == RLIMIT_AS ? "VmSize:" : "VmData:") + bytes;
  const rlimit limit{most, most};
  return setrlimit(resource, &limit) == 0;
}

/// Whether the mapping at this address has been marked for huge pages.
[[nodiscard]] inline bool asks_for_huge_pages(const void* pointer) {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  std::ifstream maps("/proc/self/smaps");
  bool is_inside = false;
  for (std::string line; std::getline(maps, line);) {
    if (is_inside && line.starts_with("VmFlags:")) return line.find(" hg") != std::string::npos;
    if (const std::size_t dash = line.find('-'); dash < line.find(' '))
      is_inside = std::stoul(line, nullptr, 16) <= address &&
                  address < std::stoul(line.substr(dash + 1), nullptr, 16);
  }
  return false;
}

/// Whether `holds` comes true within a time that no machine needs.
template <class Condition>
[[nodiscard]] bool comes_true(Condition holds) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (!holds()) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

}  // namespace berth::testing
