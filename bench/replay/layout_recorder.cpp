#include "bench/replay/layout_recorder.hpp"

#include <exception>

#include "backends/support/address_ranges.hpp"
#include "core/internal/allocator_access.hpp"

namespace berth::bench {
namespace {

/// Where a GPU's addresses are, more or less. PyTorch's viewer needs them all to be beyond 32 bits.
constexpr std::uintptr_t first_address = 0x7f00'0000'0000;

class LayoutRecorder final : public Observer, detail::SegmentListener {
 public:
  explicit LayoutRecorder(const Trace& trace) : trace_(trace) {}

  void start(const AllocatorInterface& allocator) {
    allocator_ = &allocator;
    layout_.addresses.assign(trace_.block_sites.size(), Layout::nowhere);
    detail::listen_to_segments(allocator, this);
  }

  void before_event(std::size_t index) {
    if (failure_) std::rethrow_exception(failure_);
    is_stopped_ = index == unlimited;
    if (is_stopped_) return;
    const Event& event = trace_.events[index];
    // A segment that goes with its last block goes after it.
    now_ = event.op == Event::Op::free ? index + 1 : index;
    if (event.stream < trace_.streams.size()) stream_ = trace_.streams[event.stream];
    newborn_ = event.begins_block() ? std::optional(blocks_++) : std::nullopt;
  }

  [[nodiscard]] Layout take() noexcept { return std::move(layout_); }

 private:
  /// Listeners may not throw, and what observers throw is only reported.
  template <class Note>
  void note(Note write) noexcept {
    try {
      if (!is_stopped_ && !failure_) write();
    } catch (...) {
      failure_ = std::current_exception();
    }
  }

  [[nodiscard]] std::uint64_t address_of(BlockId block) const {
    const Placement placement = detail::placement_of(*allocator_, block);
    return placement.size != 0 ? segments_[placement.segment].address + placement.offset : Layout::nowhere;
  }

  void on_allocate(const BlockEvent& event) override {
    note([&] {
      if (numbers_.size() <= event.block) numbers_.resize(event.block + 1);
      numbers_[event.block] = newborn_;
      if (newborn_) layout_.addresses[*newborn_] = address_of(event.block);
    });
  }

  void on_move(const BlockEvent& event) override {
    note([&] {
      if (const std::optional<std::size_t> number = numbers_[event.block])
        layout_.moves.push_back(
            {now_, *number, event.address != nullptr ? address_of(event.block) : Layout::nowhere});
    });
  }

  void on_acquire(const Segment& segment) noexcept override {
    note([&] {
      if (segments_.size() <= segment.id) segments_.resize(segment.id + 1);
      segments_[segment.id] = {reinterpret_cast<std::uintptr_t>(addresses_.take(segment.size, 1)),
                               segment.size, stream_};
    });
  }

  void on_release(const Segment& segment) noexcept override {
    note([&] { addresses_.give_back(reinterpret_cast<void*>(segments_[segment.id].address), segment.size); });
  }

  void on_map(const Pages& part) noexcept override {
    note([&] { add_change(part, true); });
  }

  void on_unmap(const Pages& part) noexcept override {
    note([&] { add_change(part, false); });
  }

  void add_change(const Pages& part, bool is_taken) {
    const SegmentChange& whole = segments_[part.segment];
    layout_.segments.push_back(
        {whole.address + part.offset, part.size, whole.stream, is_taken, part.size != whole.bytes, now_});
    reserved_ = is_taken ? reserved_ + part.size : reserved_ - part.size;
    layout_.reserved.push_back({now_, reserved_});
  }

  const Trace& trace_;
  const AllocatorInterface* allocator_ = nullptr;
  detail::AddressRanges addresses_{first_address, 1ULL << 56U};
  std::vector<SegmentChange> segments_;              ///< By id.
  std::vector<std::optional<std::size_t>> numbers_;  ///< By the allocator's id for a block.
  Layout layout_;
  std::size_t now_ = 0;
  std::uint64_t stream_ = 0;
  std::size_t reserved_ = 0;
  std::size_t blocks_ = 0;
  std::optional<std::size_t> newborn_;
  std::exception_ptr failure_;
  bool is_stopped_ = false;
};

}  // namespace

LaidOutRun lay_out(const Trace& trace, const Setup& setup, bool raw, const ProgressCallback& progress) {
  // It outlives the allocator, so it can listen to the end.
  const auto recorder = std::make_shared<LayoutRecorder>(trace);
  const auto watch = [&](AllocatorInterface& allocator) {
    recorder->start(allocator);
    allocator.add_observer(recorder);
  };
  const auto tell = [&](std::size_t event) { recorder->before_event(event); };
  const ReplayOptions options{
      .raw = raw, .stop_at_failure = true, .progress = progress, .before_run = watch, .before_event = tell};
  return {replay(trace, setup.without_recording(), options), recorder->take()};
}

}  // namespace berth::bench
