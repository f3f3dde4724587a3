#include "api/cpp/plan_file.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include <berth/error.hpp>

#include "api/csv/table.hpp"
#include "core/internal/gzip.hpp"
#include "core/internal/text.hpp"

namespace berth::detail {
namespace {

constexpr std::size_t largest_file = 1_GiB;
constexpr std::size_t highest_end = 1ULL << 62U;

class WholeFile final : public LineSource {
 public:
  explicit WholeFile(const std::string& path) {
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
    std::array<char, 4_KiB> piece{};
    while (file != nullptr && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0 &&
           text_.size() <= largest_file)
      text_.append(piece.data(), std::fread(piece.data(), 1, piece.size(), file.get()));
    if (file == nullptr || std::ferror(file.get()) != 0)
      throw Error(ErrorCode::file_failure,
                  "cannot read the plan " + printable(path) + ": " + std::generic_category().message(errno));
    if (text_.starts_with("\x1f\x8b")) {
      std::optional<std::string> unzipped = Gzip().read(path, largest_file);
      if (!unzipped) throw InputError("the gzip data is damaged or cut short");
      text_ = std::move(*unzipped);
    }
    if (text_.size() > largest_file)
      throw InputError("it has more than the limit of " + format_size(largest_file));
    if (text_.find('\0') < 4) throw InputError("it is UTF-16 text, or no text; save it as UTF-8");
    offset_ = text_.starts_with("\xef\xbb\xbf") ? 3 : 0;
  }

  std::optional<std::string_view> take_line() override {
    return take_first_line(std::string_view(text_).substr(offset_), offset_);
  }
  [[nodiscard]] std::size_t offset() const noexcept override { return offset_; }

 private:
  std::string text_;
  std::size_t offset_ = 0;
};

Script read_script(LineSource& file, const SegmentSource& source) {
  enum Column : std::size_t { lower, size, offset, upper, alignment };
  CsvTable table(file, {{{"lower", "size", "offset"}, {"upper", "alignment"}}});
  std::vector<std::pair<std::uint64_t, Script::Line>> rows;
  std::size_t common_bits = 0;
  std::size_t least_alignment = unlimited;
  std::size_t misaligned = 0;
  SizeSum sizes;
  table.for_each_row([&] {
    if (sizes.is_repeated_by(table, size)) return;
    const Script::Line line{table.number(size), table.number(offset)};
    if (line.size > highest_end || line.offset > highest_end - line.size)
      throw InputError("offset and size overflow 2^62 bytes");
    if (table.number_or(upper, UINT64_MAX) < table.number(lower))
      throw InputError("the lifetime is reversed");
    if (line.size == 0 || table.number_or(upper, UINT64_MAX) == table.number(lower)) return;
    rows.emplace_back(table.number(lower), line);
    common_bits |= line.size | line.offset;
    least_alignment = std::min<std::size_t>(least_alignment, table.number_or(alignment, 0));
    misaligned += line.offset % source.alignment() != 0 ? 1U : 0U;
  });
  if (rows.empty()) throw InputError("it has no buffers");
  const bool says_finer = least_alignment != 0 && least_alignment < source.alignment();
  if (misaligned > (says_finer ? 0 : rows.size() / 2)) {
    throw InputError("its offsets lack this backend's alignment; plan again with --alignment " +
                     std::to_string(source.alignment()));
  }
  std::ranges::stable_sort(rows, {}, [](const auto& row) { return row.first; });

  // A plan that was made for a coarser alignment has its sizes rounded to that. Unless the file says so,
  // sizes that are all round are not taken for more than a page of it.
  common_bits |= std::bit_floor(std::max<std::size_t>(least_alignment, 4_KiB));
  const std::size_t grain = std::max(source.alignment(), common_bits & (~common_bits + 1));
  std::vector<Script::Line> lines;
  lines.reserve(rows.size());
  for (auto [time, line] : rows) {
    line.size = align_up(line.size, grain);
    if (line.offset % source.alignment() != 0 || line.offset + line.size > source.room())
      line.offset = unlimited;
    lines.push_back(line);
  }
  return {std::move(lines), grain};
}

}  // namespace

Script read_plan_file(const std::string& path, const SegmentSource& source) {
  try {
    WholeFile file(path);
    return read_script(file, source);
  } catch (const InputError& error) {
    throw Error(ErrorCode::invalid_spec, "the plan " + printable(path) + ": " + error.what());
  }
}

}  // namespace berth::detail
