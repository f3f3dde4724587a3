#include "tools/berth/progress_line.hpp"

#include <algorithm>
#include <utility>

namespace berth::cli {
namespace {

constexpr std::chrono::milliseconds update_period{100};
constexpr const char* erase_line = "\r\x1b[K";
/// A line that wraps cannot be erased.
constexpr std::size_t longest_label = 70;

}  // namespace

ProgressLine::ProgressLine(std::ostream& err, bool is_terminal, std::chrono::milliseconds delay)
    : err_(err), is_terminal_(is_terminal), next_update_(std::chrono::steady_clock::now() + delay) {}

bench::ProgressCallback ProgressLine::task(std::string label) {
  if (!is_terminal_) return {};
  label.resize(std::min(label.size(), longest_label));
  return [this, label = std::move(label)](double fraction) {
    const auto now = std::chrono::steady_clock::now();
    if (now < next_update_) return;
    next_update_ = now + update_period;
    is_shown_ = true;
    err_ << erase_line << label << ": " << static_cast<int>(100 * std::clamp(fraction, 0.0, 1.0)) << '%'
         << std::flush;
  };
}

void ProgressLine::say(const std::string& message) {
  clear();
  err_ << "berth: " << message << '\n';
}

void ProgressLine::clear() {
  if (std::exchange(is_shown_, false)) err_ << erase_line << std::flush;
}

}  // namespace berth::cli
