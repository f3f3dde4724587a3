// PyTorch's whole CUDA allocator, over Berth. It is compiled at first use, against the user's own PyTorch.
// This file has PyTorch's interface, and passes each call to the part whose job it is.

#include "checkpoints.hpp"
#include "reports.hpp"
#include "settings.hpp"
#include "sharing.hpp"

namespace berth::cuda_shim {
namespace {

/// Every block has this one deleter, by which PyTorch knows a tensor for its allocator's.
void release(void* block);

/// Asking for the device takes a fifth of an allocation's time, and more in PyTorch's own way.
[[gnu::always_inline]] inline c10::cuda::CUDAStream current_stream() {
  static const bool has_one_device = c10::cuda::device_count() == 1;
  DeviceIndex device = 0;
  if (!has_one_device && c10::cuda::GetDevice(&device) != cudaSuccess)
    device = c10::cuda::current_device();  // That throws the error.
  return c10::cuda::getCurrentCUDAStream(device);
}

class Allocator final : public caching::CUDAAllocator {
 public:
  /// Until this is called, Berth only opens the blocks that other processes share.
  void serve() {
    serves_ = true;
    blocks_.set_serving(previous->isEnabled());
    watch_settings();
    for (DeviceIndex device = 0; device < C10_COMPILE_TIME_MAX_GPUS; ++device)
      fractions_.set(device, caching::CUDAAllocatorConfig::per_process_memory_fraction());
    if (native == nullptr || !native->initialized()) return;
    pools_.expect_earlier_pools();
    native->emptyCache();
    for (DeviceIndex device = 0; device < c10::cuda::device_count(); ++device)
      fractions_.set(device, native->getMemoryFraction(device));
    // PyTorch does not give its settings for that away.
    if (native->isHistoryEnabled())
      std::cerr
          << "berth: the memory history lacks Berth's blocks until you call _record_memory_history again\n";
  }
  [[nodiscard]] Pools& pools() noexcept { return pools_; }

  std::string name() override { return serves_ ? "berth" : previous->name(); }
  void init(int device_count) override { previous->init(device_count); }
  bool initialized() override { return previous->initialized(); }

  // Blocks.

  c10::DataPtr allocate(std::size_t bytes) override {
    const c10::cuda::CUDAStream stream = current_stream();
    cudaStream_t handle = stream.id() != 0 ? stream.stream() : nullptr;
    // PyTorch never destroys a stream of its own. The id of any other is its handle.
    const bool lasts = stream.id() != reinterpret_cast<c10::StreamId>(handle);
    void* const block = blocks_.allocate({bytes, stream.device_index(), handle, lasts});
    return {block, block, &release, stream.unwrap().device()};
  }
  void* raw_alloc(std::size_t bytes) override { return raw_allocate(bytes); }
  void* raw_alloc_with_stream(std::size_t bytes, cudaStream_t stream) override {
    return blocks_.allocate({bytes, c10::cuda::current_device(), stream});
  }
  void raw_delete(void* block) override { blocks_.free(block); }
  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return &release; }

  using CUDAAllocator::recordStream;
  void recordStream(const c10::DataPtr& data, c10::cuda::CUDAStream stream) override {
    if (data.get() == nullptr) return;
    data.get_deleter() == &release ? blocks_.record_stream(data, stream)
                                   : previous->recordStream(data, stream);
  }

  void* getBaseAllocation(void* address, std::size_t* size) override {
    berth_torch_block block;
    if (!berth->find(address, &block)) return previous->getBaseAllocation(address, size);
    if (size != nullptr) *size = block.placed_size;
    return address;
  }

  void emptyCache(MempoolId_t pool) override {
    if (pool == MempoolId_t()) for_each_started_device(berth->trim);
    if (history_.is_wanted()) {
      const Context context = history_.gather(RecordContext::ALL);
      for_each_started_device([&](DeviceIndex device) { history_.note_changes(device, context); });
    }
    pools_.empty_unused(pool);
    if (previous->initialized() && (!serves_ || !pools_.has_captures())) previous->emptyCache(pool);
  }

  // Settings.

  /// While it is off, the previous allocator passes each request to the driver.
  void enable(bool caches) override {
    previous->enable(caches);
    blocks_.set_serving(serves_ && caches);
  }
  [[nodiscard]] bool isEnabled() const override { return previous->isEnabled(); }
  void setMemoryFraction(double fraction, DeviceIndex device) override {
    TORCH_CHECK(fraction >= 0 && fraction <= 1, "invalid fraction: ", fraction,
                ". Please set within [0, 1].");
    if (native != nullptr || !serves_) previous->setMemoryFraction(fraction, device);
    if (serves_) fractions_.set(device, fraction);
  }
  double getMemoryFraction(DeviceIndex device) override {
    return serves_ ? fractions_.of(device) : previous->getMemoryFraction(device);
  }

  // Graphs and pools.

  void createOrIncrefPool(DeviceIndex device, MempoolId_t pool,
                          std::shared_ptr<CUDAAllocator> users_own) override {
    pools_.add_user(device, pool, std::move(users_own));
  }
  void releasePool(DeviceIndex device, MempoolId_t pool) override { pools_.remove_user(device, pool); }
  int getPoolUseCount(DeviceIndex device, MempoolId_t pool) override {
    return pools_.count_users(device, pool);
  }
  void beginAllocateToPool(DeviceIndex device, MempoolId_t pool, Pools::Filter filter) override {
    pools_.begin_route(device, pool, filter);
  }
  void endAllocateToPool(DeviceIndex device, MempoolId_t pool) override { pools_.end_route(device, pool); }
  void setUseOnOOM(DeviceIndex device, MempoolId_t pool, bool lends) override {
    pools_.set_lends(device, pool, lends);
  }
  void setNoSplit(DeviceIndex device, MempoolId_t pool) override { pools_.forbid_splits(device, pool); }

#if BERTH_TORCH_SINCE(13)
  void markCaptureBegin(DeviceIndex device) override {
    previous->markCaptureBegin(device);
    pools_.announce_capture(device, true);
  }
  void markCaptureEnd(DeviceIndex device) override {
    pools_.announce_capture(device, false);
    previous->markCaptureEnd(device);
  }
  c10::DataPtr allocateWithAddress(std::size_t bytes, void* address) override {
    const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
    const std::optional<std::string> pool = pools_.route(stream.device_index(), stream);
    if (pool ? pool->empty() : !serves_)
      return with_own_deleter(previous->allocateWithAddress(bytes, address));
    TORCH_CHECK(pool, "under Berth, only a block of a graph or a MemPool can be given its address");
    blocks_.allocate_at({bytes, stream.device_index(), stream}, *pool, address);
    return {address, address, &release, stream.device()};
  }
#endif
#if BERTH_TORCH_SINCE(16)
  bool isCaptureContext(DeviceIndex device) override { return previous->isCaptureContext(device); }
#endif

  bool checkPoolLiveAllocations(DeviceIndex device, MempoolId_t pool,
                                const std::unordered_set<void*>& expected) override {
    const std::optional<std::string> name = pools_.name_of(device, pool);
    if (!name) return previous->checkPoolLiveAllocations(device, pool, expected);
    const std::vector<berth_torch_block> live = live_blocks_in(device, *name);
    return live.size() == expected.size() && std::ranges::all_of(live, [&](const berth_torch_block& block) {
             return expected.contains(block.address);
           });
  }
  std::shared_ptr<caching::AllocatorState> getCheckpointState(DeviceIndex device, MempoolId_t pool) override {
    const std::optional<std::string> name = pools_.name_of(device, pool);
    if (!name) return previous->getCheckpointState(device, pool);
    auto checkpoint = std::make_shared<Checkpoint>();
    checkpoint->pool = pool;
    checkpoint->blocks = live_blocks_in(device, *name);
    return checkpoint;
  }
  caching::CheckpointDelta setCheckpointPoolState(DeviceIndex device,
                                                  std::shared_ptr<caching::AllocatorState> state) override {
    if (const auto* const checkpoint = dynamic_cast<const Checkpoint*>(state.get())) {
      const std::optional<std::string> name = pools_.name_of(device, checkpoint->pool);
      TORCH_CHECK(name && pools_.count_users(device, checkpoint->pool) != 0, "the checkpoint's pool is gone");
      return restore(*checkpoint, device, *name, blocks_, &release);
    }
    caching::CheckpointDelta delta = previous->setCheckpointPoolState(device, std::move(state));
    for (c10::DataPtr& data : delta.dataptrs_allocd) data = with_own_deleter(std::move(data));
    return delta;
  }

  // Figures.

  caching::DeviceStats getDeviceStats(DeviceIndex device) override {
    caching::DeviceStats stats = has_figures() ? previous->getDeviceStats(device) : caching::DeviceStats();
    if (berth->is_started(device)) add_figures(stats, device, pools_);
    stats.num_ooms += blocks_.count_shortages(device);
    return stats;
  }
  void resetPeakStats(DeviceIndex device) override {
    if (has_figures()) previous->resetPeakStats(device);
    if (berth->is_started(device)) berth->restart_peaks(device);
  }
  void resetAccumulatedStats(DeviceIndex device) override {
    if (has_figures()) previous->resetAccumulatedStats(device);
    if (berth->is_started(device)) berth->restart_sums(device);
    blocks_.forget_shortages(device);
  }
  /// cuDNN sizes its trials' workspace by this.
  void cacheInfo(DeviceIndex device, std::size_t* largest) override {
    if (!serves_) return previous->cacheInfo(device, largest);
    if (*largest == 0) *largest = getMemoryInfo(device).first;
    *largest = std::max(*largest, berth->largest_free(device));
  }
  std::vector<caching::StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex device) override {
    std::vector<caching::StreamSegmentSize> sizes;
    if (has_figures()) sizes = previous->getExpandableSegmentSizes(device);
    add_sizes_by_stream(sizes, device);
    return sizes;
  }

  caching::SnapshotInfo snapshot(MempoolId_t pool, bool has_traces) override {
    caching::SnapshotInfo all =
        has_figures() ? previous->snapshot(pool, has_traces) : caching::SnapshotInfo();
    if (has_traces) all.device_traces.resize(static_cast<std::size_t>(c10::cuda::device_count()));
    for_each_started_device([&](DeviceIndex device) {
      if (history_.is_wanted()) history_.note_changes(device, nullptr);
      add_segments(all.segments, device, pool, pools_, history_);
      if (has_traces) history_.merge_into(device, all.device_traces.at(static_cast<std::size_t>(device)));
      if (history_.is_wanted()) history_.note_snapshot(device);
    });
    return all;
  }

  // History. The previous allocator keeps the annotations, and the events of its own blocks.

  void recordHistory(bool records, caching::CreateContextFn gatherer, std::size_t most_entries,
                     RecordContext when, bool clears, const std::vector<std::string>& skipped) override {
    if (has_figures()) previous->recordHistory(records, gatherer, most_entries, when, clears, skipped);
    history_.configure(records, gatherer, most_entries, when, clears, skipped);
  }
  bool isHistoryEnabled() override { return history_.is_recording(); }
  void recordAnnotation(const std::vector<std::pair<std::string, std::string>>& metadata) override {
    previous->recordAnnotation(metadata);
  }
  void pushCompileContext(std::string& context) override {
    History::labels().compile_contexts.push_back(context);
    previous->pushCompileContext(context);
  }
  void popCompileContext() override {
    if (!History::labels().compile_contexts.empty()) History::labels().compile_contexts.pop_back();
    previous->popCompileContext();
  }
  void setUserMetadata(const std::string& metadata) override {
    History::labels().metadata = metadata;
    if (has_figures()) previous->setUserMetadata(metadata);
  }
  std::string getUserMetadata() override { return History::labels().metadata; }
  void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override {
    if (has_figures()) previous->attachOutOfMemoryObserver(observer);
    blocks_.add_observer(std::move(observer));
  }
  void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override {
    if (has_figures()) previous->attachAllocatorTraceTracker(tracker);
    history_.add_tracker(std::move(tracker));
  }
#if BERTH_TORCH_SINCE(12)
  /// Only the previous allocator rejects a request in that way.
  void attachOomRejectionObserver(caching::OomRejectionObserver observer) override {
    if (has_figures()) previous->attachOomRejectionObserver(std::move(observer));
  }
  Context getContextForPointer(const void* address) override {
    for (DeviceIndex device = 0; device < c10::cuda::device_count(); ++device) {
      for (const berth_torch_block& block : Layout(device).blocks) {
        if (number_of(address) - number_of(block.address) < block.placed_size)
          return history_.stack_of(block.address);
      }
    }
    return previous->getContextForPointer(address);
  }
#endif
#if BERTH_TORCH_SINCE(14)
  bool supportsUserMetadata() override { return true; }
  void annotateMemory(const void* address, const std::string& metadata) override {
    berth_torch_block block;
    berth->find(address, &block) ? history_.annotate(block, metadata)
                                 : previous->annotateMemory(address, metadata);
  }
#endif

  // Other devices and processes.

  /// That opens the driver's plain allocations. Berth's pages are open to every peer from the start.
  void enablePeerAccess(DeviceIndex device, DeviceIndex peer) override {
    previous->enablePeerAccess(device, peer);
  }
  /// A plain copy between two devices fails on pages or a pool that the one cannot reach, but a graph can
  /// capture no other.
  cudaError_t memcpyAsync(void* to, int to_device, const void* from, int from_device, std::size_t bytes,
                          cudaStream_t stream, bool are_peers) override {
    return to_device == from_device || (are_peers && pools_.has_captures())
               ? cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream)
               : cudaMemcpyPeerAsync(to, to_device, from, from_device, bytes, stream);
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    previous->copy_data(to, from, bytes);
  }
  caching::ShareableHandle shareIpcHandle(void* block) override { return share(block); }
  std::shared_ptr<void> getIpcDevPtr(std::string handle) override { return open_shared(std::move(handle)); }

 private:
  [[nodiscard]] bool has_figures() const noexcept { return native != nullptr || !serves_; }

  [[nodiscard]] static c10::DataPtr with_own_deleter(c10::DataPtr data) {
    TORCH_INTERNAL_ASSERT(data.compare_exchange_deleter(data.get_deleter(), &release));
    return data;
  }

  Pools pools_;
  History history_{pools_};
  Fractions fractions_;
  Blocks blocks_{pools_, history_, fractions_};
  std::atomic<bool> serves_{false};
};

/// Never destroyed: tensors point to it.
Allocator* instance = nullptr;

void release(void* block) { instance->raw_delete(block); }

}  // namespace

/// Makes the shim PyTorch's allocator, also after CUDA has started. Call it again to have it begin serving.
extern "C" [[gnu::visibility("default")]] void berth_cuda_shim_install(
    const berth_torch_allocator_calls* calls, bool serves) {
  berth = calls;
  berth->start(&raise, []() -> int { return cudaDeviceSynchronize(); });
  if (instance == nullptr) {
    previous = caching::get();
    if (previous->name() == "native") native = previous;
    instance = new Allocator;
  }
  if (serves) instance->serve();
  caching::allocator.store(instance);
  // `torch.accelerator` looks here. A lower priority than the present one is silently ignored.
  for (int priority = 0; priority < 256 && c10::GetAllocator(c10::kCUDA) != instance; ++priority)
    c10::SetAllocator(c10::kCUDA, instance, static_cast<std::uint8_t>(priority));
}

/// Null unless the pool is Berth's. The text lasts until the thread's next call.
extern "C" [[gnu::visibility("default")]] const char* berth_cuda_shim_pool_name(int device,
                                                                                std::uint64_t first,
                                                                                std::uint64_t second) {
  static thread_local std::optional<std::string> name;
  name = instance->pools().name_of(static_cast<DeviceIndex>(device), {first, second});
  return name ? name->c_str() : nullptr;
}

}  // namespace berth::cuda_shim
