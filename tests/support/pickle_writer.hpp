#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

// Builds pickles, and PyTorch snapshots in them, as Python's pickler lays them out.

namespace berth::testing::pickled {

inline std::string integer(std::uint64_t value) {
  if (value < 256) return {'K', static_cast<char>(value)};
  std::string bytes;
  for (; value != 0; value >>= 8U) bytes += static_cast<char>(value & 0xffU);
  if (static_cast<unsigned char>(bytes.back()) >= 0x80) bytes += '\0';
  return std::string{'\x8a', static_cast<char>(bytes.size())} + bytes;
}

inline std::string text(const std::string& value) {
  return std::string{'\x8c', static_cast<char>(value.size())} + value + '\x94';
}

inline std::string list(const std::vector<std::string>& items) {
  std::string bytes = "]\x94(";
  for (const std::string& item : items) bytes += item;
  return bytes + 'e';
}

inline std::string dict(const std::vector<std::pair<std::string, std::string>>& entries) {
  std::string bytes = "}\x94(";
  for (const auto& [key, value] : entries) bytes += text(key) + value;
  return bytes + 'u';
}

inline std::string file(const std::string& root) { return "\x80\x04" + root + '.'; }

inline std::string event(const std::string& action, std::uint64_t address, std::uint64_t size,
                         std::uint64_t stream = 0) {
  return dict({{"action", text(action)},
               {"addr", integer(address)},
               {"size", integer(size)},
               {"stream", integer(stream)},
               {"frames", list({})}});
}

inline std::string frame(const std::string& file, std::uint64_t line, const std::string& function) {
  return dict({{"filename", text(file)}, {"line", integer(line)}, {"name", text(function)}});
}

inline std::string block(const std::string& state, std::uint64_t size, std::uint64_t requested) {
  return dict({{"size", integer(size)}, {"requested_size", integer(requested)}, {"state", text(state)}});
}

inline std::string segment(std::uint64_t device, std::uint64_t address, std::uint64_t size,
                           const std::vector<std::string>& blocks) {
  return dict({{"device", integer(device)},
               {"address", integer(address)},
               {"total_size", integer(size)},
               {"blocks", list(blocks)}});
}

inline std::string snapshot(const std::vector<std::string>& segments,
                            const std::vector<std::string>& device_traces) {
  return file(dict({{"segments", list(segments)}, {"device_traces", list(device_traces)}}));
}

}  // namespace berth::testing::pickled
