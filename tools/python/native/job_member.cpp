#include "tools/python/native/job_member.hpp"

#include <nanobind/stl/pair.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <fstream>
#include <span>

#include "core/internal/allocator_access.hpp"
#include "core/internal/files.hpp"
#include "core/internal/tensor_access.hpp"
#include "tools/python/native/job_table.hpp"

namespace berth::python {
namespace {

constexpr std::size_t bytes_between_notes = 64_KiB;
/// Asking the system what is resident takes at most this share of the time.
constexpr int share_for_samples = 300;

/// This process's part. A thread that finds another writing goes on, and loses nothing: peaks only rise.
class JobMember {
 public:
  void join(JobTable::Name table) {
    table_ = std::move(table);
    pthread_atfork(nullptr, nullptr, [] { instance().start_as_forked_child(); });
  }
  [[nodiscard]] static JobMember& instance() {
    static auto* const member = new JobMember;  // Never destroyed: allocations go on during exit.
    return *member;
  }

  void add(const PythonAllocator& allocator) {
    counted_[*allocator.job_column] = new std::shared_ptr<AllocatorInterface>(allocator.memory);
  }
  void add_runtimes(std::uint64_t bits) noexcept { runtimes_ |= bits; }

  void note(std::size_t column, std::size_t bytes) noexcept {
    const std::size_t unnoted = unnoted_bytes_.load(std::memory_order_relaxed) + bytes;
    unnoted_bytes_.store(unnoted < bytes_between_notes ? unnoted : 0, std::memory_order_relaxed);
    if (unnoted < bytes_between_notes || is_writing_.test_and_set(std::memory_order_acquire)) return;
    write(column);
    if (column == 0 && std::chrono::steady_clock::now() >= next_sample_) sample();
    is_writing_.clear(std::memory_order_release);
  }

  void write_all() noexcept {
    if (is_writing_.test_and_set(std::memory_order_acquire)) return;
    for (std::size_t column = 0; column < JobRow::columns; ++column) {
      if (counted_[column] != nullptr) write(column);
    }
    sample();
    is_writing_.clear(std::memory_order_release);
  }

  template <class Visitor>
  void for_each_row(Visitor visit) {
    bool has_own = false;
    if (row() != &private_row_) {
      JobTable(table_).for_each([&](const JobRow& row) {
        has_own = true;
        visit(row);
      });
    }
    if (!has_own) visit(*row());
  }

 private:
  [[nodiscard]] JobRow* row() noexcept {
    if (row_ == nullptr) row_ = JobTable(table_).add();
    if (row_ == nullptr) *(row_ = &private_row_) = {getpid(), 0, 0, 0, 0, {}};
    row_->runtimes = runtimes_;
    return row_;
  }

  void write(std::size_t column) noexcept {
    const Stats now = detail::counted_stats(**counted_[column]);
    const Stats before = column == 0 ? inherited_ : Stats();
    const detail::SpillFigures spills = detail::spill_figures(**counted_[column]);
    const detail::SpillFigures spills_before = column == 0 ? inherited_spills_ : detail::SpillFigures();
    JobFigures& own = row()->allocators[column];
    // The program may have reset the peaks.
    const std::uint64_t live = std::max(own.peak_live_bytes, above(now.peak_live_bytes, before.live_bytes));
    const std::uint64_t reserved = above(now.peak_reserved_bytes, before.reserved_bytes);
    // A child also takes the pages that its parent had idle.
    own = {1,
           live,
           std::max({own.peak_reserved_bytes, reserved, before.reserved_bytes != 0 ? live : 0}),
           now.remapped_bytes - before.remapped_bytes,
           now.backend_calls - before.backend_calls,
           now.driver_calls - before.driver_calls,
           now.host_waits - before.host_waits,
           now.spilled_bytes - before.spilled_bytes,
           now.restored_bytes - before.restored_bytes,
           static_cast<std::uint64_t>((spills.waited - spills_before.waited).count()),
           spills.missed_uses - spills_before.missed_uses};
  }

  void sample() noexcept try {
    const std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
    const std::shared_ptr<AllocatorInterface>* const host = counted_[0];
    const std::size_t served = host != nullptr ? detail::resident_bytes(**host) : 0;
    std::uint64_t resident = 0;
    std::uint64_t peak = 0;
    std::ifstream status("/proc/self/status");
    for (std::string word; resident == 0 && status >> word;) {
      if (word == "VmHWM:") status >> peak;
      if (word == "VmRSS:") status >> resident;
    }
    JobRow& own = *row();
    own.peak_resident_bytes = std::max(own.peak_resident_bytes, peak * 1_KiB);
    // The last is for a peak that came between two samples.
    const std::uint64_t most_served = own.allocators[0].peak_reserved_bytes + inherited_.reserved_bytes;
    own.unserved_resident_bytes = std::max(
        {own.unserved_resident_bytes, above(resident * 1_KiB, served), above(peak * 1_KiB, most_served)});
    next_sample_ = start + share_for_samples * (std::chrono::steady_clock::now() - start);
  } catch (const std::bad_alloc&) {
    // A later one may succeed.
  }

  /// It counts only what it adds to its parent's, and takes a row only if it allocates.
  void start_as_forked_child() noexcept {
    if (row_ != nullptr && row_ != &private_row_) munmap(row_, sizeof(JobRow));
    row_ = nullptr;
    is_writing_.clear();
    unnoted_bytes_ = bytes_between_notes;
    next_sample_ = {};
    for (auto& gpu : std::span(counted_).subspan(1)) gpu = nullptr;
    if (const std::shared_ptr<AllocatorInterface>* const host = counted_[0]) {
      (*host)->reset_peaks();
      inherited_ = detail::counted_stats(**host);
      inherited_spills_ = detail::spill_figures(**host);
    }
  }

  [[nodiscard]] static std::uint64_t above(std::uint64_t bytes, std::uint64_t floor) noexcept {
    return bytes - std::min(bytes, floor);
  }

  JobTable::Name table_;
  std::array<std::atomic<const std::shared_ptr<AllocatorInterface>*>, JobRow::columns> counted_{};
  std::atomic<std::uint64_t> runtimes_{0};
  std::atomic<std::size_t> unnoted_bytes_{bytes_between_notes};
  std::atomic_flag is_writing_;
  JobRow* row_ = nullptr;
  JobRow private_row_{};  ///< For a process that cannot reach the table.
  Stats inherited_;
  detail::SpillFigures inherited_spills_;
  std::chrono::steady_clock::time_point next_sample_;
};

nb::dict describe(const JobRow& row) {
  nb::list allocators;
  for (std::size_t column = 0; column < JobRow::columns; ++column) {
    const JobFigures& figures = row.allocators[column];
    if (figures.is_used == 0) continue;
    nb::dict one;
    one["backend"] = column == 0 ? "host" : "cuda:" + std::to_string(column - 1);
    one["peak_live_bytes"] = figures.peak_live_bytes;
    one["peak_reserved_bytes"] = figures.peak_reserved_bytes;
    one["remapped_bytes"] = figures.remapped_bytes;
    one["backend_calls"] = figures.backend_calls;
    one["driver_calls"] = figures.driver_calls;
    one["host_waits"] = figures.host_waits;
    one["spilled_bytes"] = figures.spilled_bytes;
    one["restored_bytes"] = figures.restored_bytes;
    one["spill_wait_seconds"] = static_cast<double>(figures.spill_wait_ns) / 1e9;
    one["missed_uses"] = figures.missed_uses;
    allocators.append(one);
  }
  nb::dict process;
  process["pid"] = row.process;
  process["ended_before"] = row.ended_before;
  process["runtimes"] = row.runtimes;
  process["peak_resident_bytes"] = row.peak_resident_bytes;
  process["unserved_resident_bytes"] = row.unserved_resident_bytes;
  process["allocators"] = allocators;
  return process;
}

}  // namespace

void count_for_job(PythonAllocator& allocator, std::optional<int> gpu) {
  const std::size_t column = gpu ? static_cast<std::size_t>(*gpu) + 1 : 0;
  if (column >= JobRow::columns) return;
  allocator.job_column = column;
  JobMember::instance().add(allocator);
}

void note_counted(const PythonAllocator& allocator, std::size_t bytes) noexcept {
  JobMember::instance().note(*allocator.job_column, bytes);
}

void bind_job_member(nb::module_& module) {
  module.attr("most_job_rows") = JobTable::most_rows;
  module.def("make_job_table", &JobTable::make);
  module.def(
      "join_job", [](JobTable::Name table) { JobMember::instance().join(std::move(table)); }, "table"_a);
  module.def(
      "count_host_for_job", [](PythonAllocator& allocator) { count_for_job(allocator, std::nullopt); },
      "allocator"_a);
  module.def(
      "add_job_runtimes", [](std::uint64_t bits) { JobMember::instance().add_runtimes(bits); }, "bits"_a);
  module.def("write_job_row", [] { JobMember::instance().write_all(); });
  module.def("read_job_rows", [] {
    nb::list rows;
    JobMember::instance().for_each_row([&](const JobRow& row) { rows.append(describe(row)); });
    return rows;
  });
  module.def(
      "with_tag", [](const std::string& path, const std::string& tag) { return detail::with_tag(path, tag); },
      "path"_a, "tag"_a);
}

}  // namespace berth::python
