#include "backends/tiers/file_keeper.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include <berth/error.hpp>

#include "backends/host/page_map.hpp"
#include "backends/host/spare_pages.hpp"
#include "backends/host/write_barrier.hpp"
#include "backends/tiers/source_file.hpp"
#include "core/internal/at_exit.hpp"

namespace berth::detail {
namespace {

using Backing = PageMap::Backing;

constexpr int read_and_write = PROT_READ | PROT_WRITE;
/// MADV_PAGEOUT, from Linux 5.4. Unlike MADV_DONTNEED, it cannot drop a page that has just been written.
constexpr int page_out = 21;
constexpr std::size_t reads_worth_a_look = 8_MiB;

[[noreturn]] void refuse_mapping() {
  throw OutOfMemory("a mapping was refused, as it is past vm.max_map_count or ulimit -v: " +
                    last_system_error());
}

/// A copy, and the memory that it is read into before that takes the place of its mapping in one step.
class KeptCopy final : public PageKeeper::Copy {
 public:
  KeptCopy(std::unique_ptr<FileCopy> file, std::size_t bytes, SparePages& spares) noexcept
      : file_(std::move(file)), bytes_(bytes), spares_(spares) {}
  KeptCopy(const KeptCopy&) = delete;
  KeptCopy& operator=(const KeptCopy&) = delete;
  ~KeptCopy() override { unstage(); }

  [[nodiscard]] const FileCopy& file() const noexcept { return *file_; }

  void announce() noexcept override {
    const auto [descriptor, position, bytes] = file_->run();
    posix_fadvise(descriptor, position, static_cast<off_t>(bytes), POSIX_FADV_WILLNEED);
  }

  void stage() override {
    if (is_loaded_) return;
    if (staged_ == nullptr) staged_ = spares_.make(bytes_);
    if (staged_ == nullptr) refuse_mapping();
    file_->read({staged_, bytes_});
    is_loaded_ = true;
  }

  void unstage() noexcept override { stage_in(nullptr); }

  /// It takes over this part of a mapping.
  void stage_in(std::byte* memory) noexcept {
    if (staged_ != nullptr) munmap(staged_, bytes_);
    staged_ = memory;
    is_loaded_ = false;
  }

  /// `backings` say which pages of the span are newer than the file.
  void replace(HostBytes span, const std::vector<Backing>& backings) {
    const std::size_t page = system_page();
    for (std::size_t index = 0; index < backings.size(); ++index) {
      if (backings[index] == Backing::own)
        std::memcpy(staged_ + index * page, span.data() + index * page, page);
    }
    if (mremap(staged_, bytes_, bytes_, MREMAP_MAYMOVE | MREMAP_FIXED, span.data()) == MAP_FAILED)
      refuse_mapping();
    staged_ = nullptr;
  }

 private:
  std::unique_ptr<FileCopy> file_;
  std::size_t bytes_;
  SparePages& spares_;
  std::byte* staged_ = nullptr;
  bool is_loaded_ = false;
};

class FileKeeper final : public PageKeeper {
 public:
  explicit FileKeeper(WriteFileCopy write) : write_(std::move(write)) {}

  bool write_ahead(Bytes span, std::unique_ptr<Copy>& copy) override {
    const WriteBarrier::Hold hold(barrier_, span);  // Or the file and its checksums could differ.
    return update(span, copy, [](const FileCopy& /*file*/) {});
  }

  bool send_away(Bytes span, std::unique_ptr<Copy>& copy, bool is_alone) override {
    const WriteBarrier::Hold hold(barrier_, span);
    // For a moment the span has no pages. Another thread then waits, but its system call might fail.
    const bool keeps_memory = is_alone || barrier_.holds_system_calls();
    return update(span, copy, [&](const FileCopy& file) {
      const Bytes memory = keeps_memory ? SparePages::detach(span) : Bytes();
      AtExit put_back([&] {
        if (!memory.empty())
          mremap(memory.data(), span.size(), span.size(), MREMAP_MAYMOVE | MREMAP_FIXED, span.data());
      });
      map(span, file);
      put_back.cancel();
      spares_.add_if_huge(memory);
    });
  }

  bool send_away_again(Bytes span, std::unique_ptr<Copy>& copy) override {
    return update(span, copy, [&](const FileCopy& file) { map(span, file); });
  }

  Touch bring_back(Bytes span, Copy& copy) override {
    auto& kept = static_cast<KeptCopy&>(copy);
    const AtExit unstage([&] { kept.unstage(); });
    kept.stage();
    const std::vector<Backing> backings = pages_.of(span);
    kept.replace(span, backings);
    return touch_of(backings);
  }

  void abandon(Bytes span) noexcept override {
    // It takes the place of a mapping, so no limit can refuse it.
    static_cast<void>(map_over(span, read_and_write));
  }

  void take_spare(Bytes idle) noexcept override { spares_.add(SparePages::detach(idle)); }
  void stock_spares(std::size_t bytes) noexcept override { spares_.stock(bytes); }
  void give_spares(Bytes fresh) noexcept override { spares_.give_to(fresh); }
  void share_a_spare(Bytes page, std::span<const std::pair<Bytes, Copy*>> away) noexcept override {
    std::byte* const memory =
        page.size() >= huge_page && may_add_mappings() ? spares_.make(page.size()) : nullptr;
    if (memory == nullptr) return;
    std::size_t done = 0;
    const auto fill_gap_up_to = [&](std::size_t end) {
      if (end != done) SparePages::put({memory + done, end - done}, page.data() + done);
    };
    for (const auto& [span, copy] : away) {
      const auto offset = static_cast<std::size_t>(span.data() - page.data());
      fill_gap_up_to(offset);
      static_cast<KeptCopy*>(copy)->stage_in(memory + offset);
      done = offset + span.size();
    }
    fill_gap_up_to(page.size());
  }
  void drop_spares() noexcept override { spares_.drop(); }

  [[nodiscard]] Touch look_at(Bytes span) const noexcept override try {
    return touch_of(pages_.of(span));
  } catch (const std::exception&) {
    return Touch::none;
  }

  [[nodiscard]] bool suspects_reads() noexcept override {
    const std::size_t now = PageMap::file_bytes();
    file_bytes_ = std::min(file_bytes_, now);
    if (now < file_bytes_ + reads_worth_a_look) return false;
    file_bytes_ = unlimited;  // What is left after the look is the new level.
    return true;
  }

  void drop_read_pages(Bytes span) noexcept override { madvise(span.data(), span.size(), page_out); }

  std::vector<std::unique_ptr<Copy>> map_file(const std::string& path, Bytes span,
                                              std::size_t part) override {
    std::vector<std::unique_ptr<Copy>> copies;
    AtExit undo([&] { abandon(span); });
    abandon(span);
    for (std::unique_ptr<FileCopy>& file : copies_in_source_file(path, span.size(), part)) {
      map(span.subspan(copies.size() * part, part), *file);
      copies.push_back(std::make_unique<KeptCopy>(std::move(file), part, spares_));
    }
    undo.cancel();
    return copies;
  }

  void leave_parent() noexcept override {
    barrier_.reopen();
    pages_.reopen();
  }

 private:
  [[nodiscard]] static Touch touch_of(const std::vector<Backing>& backings) noexcept {
    const Backing most = std::ranges::max(backings);
    if (most == Backing::nothing) return Touch::none;
    return most == Backing::own ? Touch::written : Touch::read;
  }

  /// The old copy lasts until `use(file)` has returned, since the span may be a mapping of it.
  template <class Use>
  bool update(Bytes span, std::unique_ptr<Copy>& copy, Use use) {
    const bool is_written = copy == nullptr || !static_cast<KeptCopy&>(*copy).file().matches(span);
    std::unique_ptr<Copy> fresh =
        is_written ? std::make_unique<KeptCopy>(write_(span), span.size(), spares_) : nullptr;
    use(static_cast<KeptCopy&>(is_written ? *fresh : *copy).file());
    if (is_written) copy = std::move(fresh);
    return is_written;
  }

  /// It is one step, so a failure changes nothing, and another thread never finds the bytes missing.
  static void map(Bytes span, const FileCopy& file) {
    const auto [descriptor, position, bytes] = file.run();
    if (bytes != 0 && mmap(span.data(), bytes, read_and_write, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE,
                           descriptor, position) == MAP_FAILED)
      refuse_mapping();
    // Past the end of a short file the span is zeros.
    if (bytes < span.size()) static_cast<void>(map_over(span.subspan(bytes), read_and_write));
  }

  WriteFileCopy write_;
  WriteBarrier barrier_;
  PageMap pages_;
  SparePages spares_;
  std::size_t file_bytes_ = unlimited;  ///< The least since the last look.
};

}  // namespace

std::unique_ptr<PageKeeper> make_file_keeper(WriteFileCopy write) {
  return std::make_unique<FileKeeper>(std::move(write));
}

}  // namespace berth::detail
