#pragma once

#include <c10/util/ApproximateClock.h>

#include <deque>
#include <mutex>
#include <unordered_map>

#include "pools.hpp"

namespace berth::cuda_shim {

using caching::RecordContext;
using caching::TraceEntry;
using Context = std::shared_ptr<c10::GatheredContext>;

/// The events of Berth's blocks for `_record_memory_history` and for PyTorch's trackers, and the stacks of
/// the live ones. Thread-safe.
class History {
 public:
  explicit History(Pools& pools) noexcept : pools_(pools) {}

  /// What PyTorch has this thread add to its events.
  struct Labels {
    std::vector<std::string> compile_contexts;
    std::string metadata;
  };
  [[nodiscard]] static Labels& labels() {
    static thread_local Labels own;
    return own;
  }

  [[nodiscard]] bool is_recording() const noexcept { return is_recording_; }
  /// Whether anything wants the events.
  [[nodiscard]] bool is_wanted() const noexcept { return is_wanted_.load(std::memory_order_relaxed); }

  void configure(bool records, caching::CreateContextFn gatherer, std::size_t most_entries,
                 RecordContext when, bool clears, const std::vector<std::string>& skipped) {
    TORCH_CHECK(when == RecordContext::NEVER || gatherer != nullptr);
    for_each_started_device([&](DeviceIndex device) { note_changes(device, nullptr); });
    {
      const std::lock_guard guard(mutex_);
      skipped_.clear();
      for (const std::string& action : skipped)
        skipped_.insert(c10::CachingDeviceAllocator::parseTraceEntryAction(action));
      if (gatherer != nullptr) gatherer_ = gatherer;  // Another thread may be about to call it.
      when_ = records ? when : RecordContext::NEVER;
      most_entries_ = std::max<std::size_t>(most_entries, 1);
      if (!records || clears) entries_.clear();
      if (!records) stacks_.clear();
      is_recording_ = records;
      is_wanted_ = records || !trackers_.empty();
    }
    for_each_started_device([&](DeviceIndex device) { note_changes(device, nullptr); });
  }

  void add_tracker(caching::AllocatorTraceTracker tracker) {
    const std::lock_guard guard(mutex_);
    trackers_.push_back(std::move(tracker));
    is_wanted_ = true;
  }

  /// The caller's stack, if the history keeps stacks at that level. It may take the GIL, so call it unlocked.
  [[nodiscard]] Context gather(RecordContext level) const {
    return when_ >= level ? gatherer_.load()() : nullptr;
  }

  /// Notes the memory that Berth has taken and given back since the last call.
  void note_changes(DeviceIndex device, const Context& context) {
    std::vector<std::pair<berth_torch_run, bool>> changes;
    const std::lock_guard guard(mutex_);
    berth->take_changes(device, is_wanted(), &changes, [](void* to, berth_torch_run run, bool is_taken) {
      static_cast<decltype(changes)*>(to)->emplace_back(run, is_taken);
    });
    for (const auto& [run, is_taken] : changes) {
      const TraceEntry::Action taking = run.is_paged ? TraceEntry::SEGMENT_MAP : TraceEntry::SEGMENT_ALLOC;
      const TraceEntry::Action returning =
          run.is_paged ? TraceEntry::SEGMENT_UNMAP : TraceEntry::SEGMENT_FREE;
      add(is_taken ? taking : returning,
          {run.address, run.size, run.size, run.stream, run.pool, device, false}, context);
    }
  }

  void note_allocation(const berth_torch_block& block, const Context& context) {
    const std::lock_guard guard(mutex_);
    if (context != nullptr) stacks_[block.address] = context;
    add(TraceEntry::ALLOC, block, context);
  }

  /// Call it before the free, since another thread may then get the address.
  void note_free(const berth_torch_block& block, Context context) {
    const std::lock_guard guard(mutex_);
    if (const auto stack = stacks_.extract(block.address); stack && context == nullptr)
      context = stack.mapped();
    add(TraceEntry::FREE_REQUESTED, block, context);
    add(TraceEntry::FREE_COMPLETED, block, context);
  }

  /// In place of an address, PyTorch's entry has the device's free bytes.
  void note_shortage(DeviceIndex device, std::size_t bytes, cudaStream_t stream, std::size_t free_bytes,
                     const Context& context) {
    const std::lock_guard guard(mutex_);
    add(TraceEntry::OOM, {reinterpret_cast<void*>(free_bytes), bytes, bytes, stream, "", device, false},
        context);
  }

  void note_snapshot(DeviceIndex device) {
    const Context context = gather(RecordContext::ALL);
    const auto active = static_cast<std::size_t>(berth->figures(device, true).active_bytes.all.current);
    const std::lock_guard guard(mutex_);
    add(TraceEntry::SNAPSHOT, {nullptr, active, active, nullptr, "", device, false}, context);
  }

#if BERTH_TORCH_SINCE(14)
  void annotate(const berth_torch_block& block, const std::string& metadata) {
    const Context context = gather(RecordContext::ALL);
    const std::lock_guard guard(mutex_);
    add(TraceEntry::ANNOTATE, block, context, metadata);
  }
#endif

  [[nodiscard]] Context stack_of(const void* block) {
    const std::lock_guard guard(mutex_);
    const auto found = stacks_.find(block);
    return found != stacks_.end() ? found->second : nullptr;
  }

  /// Merges a device's events into the previous allocator's, by their time.
  void merge_into(DeviceIndex device, std::vector<TraceEntry>& trace) {
    const auto to_nanoseconds = clock_.makeConverter();
    const std::lock_guard guard(mutex_);
    std::erase_if(trace, [](const TraceEntry& entry) { return entry.action_ == TraceEntry::SNAPSHOT; });
    const std::size_t theirs = trace.size();
    for (const TraceEntry& entry : entries_[device])
      trace.emplace_back(entry).time_.t_ = to_nanoseconds(entry.time_.approx_t_) / 1000;
    if (theirs == 0) return;
    std::ranges::stable_sort(trace, std::less(), [](const TraceEntry& entry) { return entry.time_.t_; });
    trace.erase(trace.begin(),
                trace.end() - static_cast<std::ptrdiff_t>(std::min(trace.size(), most_entries_)));
  }

 private:
  void add(TraceEntry::Action action, const berth_torch_block& subject, const Context& context,
           const std::string& metadata = labels().metadata) {
    const auto device = static_cast<DeviceIndex>(subject.device);
    const std::vector<std::string>& compiling = labels().compile_contexts;
    TraceEntry entry(action, device, number_of(subject.address), subject.size, subject.stream,
                     pools_.id_of(device, subject.pool), c10::getApproximateTime(),
                     when_ >= RecordContext::ALLOC ? context : nullptr,
                     compiling.empty() ? "N/A" : compiling.back(), metadata);
    for (const caching::AllocatorTraceTracker& tracker : trackers_) tracker(entry);
    if (!is_recording_ || skipped_.contains(action)) return;
    std::deque<TraceEntry>& entries = entries_[device];
    entries.push_back(std::move(entry));
    while (entries.size() > most_entries_) entries.pop_front();
  }

  Pools& pools_;
  std::recursive_mutex mutex_;  ///< A tracker may free a tensor.
  std::atomic<bool> is_recording_{false};
  std::atomic<bool> is_wanted_{false};
  std::atomic<caching::CreateContextFn> gatherer_{nullptr};
  std::atomic<RecordContext> when_{RecordContext::NEVER};
  std::size_t most_entries_ = 1;
  std::set<TraceEntry::Action> skipped_;
  std::vector<caching::AllocatorTraceTracker> trackers_;
  std::map<DeviceIndex, std::deque<TraceEntry>> entries_;
  std::unordered_map<const void*, Context> stacks_;
  c10::ApproximateClockToUnixTimeConverter clock_;
};

}  // namespace berth::cuda_shim
