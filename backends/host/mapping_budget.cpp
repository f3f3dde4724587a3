#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <string_view>

#include "backends/host/mappings.hpp"
#include "core/internal/text.hpp"

// Whether two mappings merge is up to the kernel, and others make mappings too. So Berth keeps no sum of its
// own: it counts the process's mappings, and counts again when it may have used up the room that it found.

namespace berth::detail {
namespace {

using Clock = std::chrono::steady_clock;

constexpr long usual_limit = 65530;
constexpr long share_of_the_limit = 4;
/// Less than this part of that share is not worth a count.
constexpr long least_room = 16;
/// While there is no room, counting takes at most this share of the time.
constexpr int share_of_the_time = 100;

/// Calls `visit(text)` for each piece of a file. It uses no heap, and returns false if it cannot read it.
template <class Visitor>
bool read_in_pieces(const char* path, Visitor visit) noexcept {
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  std::array<char, 4096> text{};
  // NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): these files wait for nothing.
  for (ssize_t size = 0; (size = read(file, text.data(), text.size())) > 0;)
    visit(std::string_view(text.data(), static_cast<std::size_t>(size)));
  close(file);
  return true;
}

/// It is 0 if the system does not show them.
long room_for_mappings() noexcept {
  long limit = usual_limit;
  read_in_pieces("/proc/sys/vm/max_map_count",
                 [&](std::string_view text) { limit = number_in<long>(take_digits(text)).value_or(limit); });
  const long share = limit / share_of_the_limit;
  long room = share;
  if (!read_in_pieces("/proc/self/maps",
                      [&](std::string_view text) { room -= std::ranges::count(text, '\n'); }))
    return 0;
  return room >= share / least_room ? room : 0;
}

}  // namespace

bool may_add_mappings() noexcept {
  // The first calls are granted unseen, which is all that a process gets that has no /proc.
  static constinit std::atomic<long> calls_left{usual_limit / share_of_the_limit / least_room};
  static constinit std::atomic<Clock::time_point> next_count{};
  if (calls_left.fetch_sub(1) > 0) return true;
  const Clock::time_point start = Clock::now();
  if (start < next_count.load()) return false;
  const long calls = room_for_mappings() / 2;
  calls_left = calls;
  if (calls == 0) next_count = start + share_of_the_time * (Clock::now() - start);
  return calls != 0;
}

}  // namespace berth::detail
