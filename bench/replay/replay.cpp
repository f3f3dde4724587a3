#include "bench/replay/replay.hpp"

#include <algorithm>
#include <chrono>
#include <span>
#include <vector>

#include "api/check/pattern.hpp"
#include "bench/replay/replay_pools.hpp"
#include "bench/replay/replay_streams.hpp"
#include "bench/replay/replay_tensors.hpp"
#include "core/internal/allocator_access.hpp"
#include "core/internal/runtime_access.hpp"
#include "core/internal/text.hpp"

namespace berth::bench {
namespace {

class Replayer {
 public:
  Replayer(const Trace& trace, AllocatorInterface& allocator, const ReplayOptions& options)
      : trace_(trace),
        allocator_(allocator),
        backend_(*allocator.backend()),
        options_(options),
        gives_handles_(!options.follows_a_runtime && !options.raw && !options.spills_tensors &&
                       !trace.tells_bindings),
        has_recorded_capacity_(trace.recording && trace.recording->capacity == allocator.snapshot().capacity),
        streams_(allocator, trace.streams.size()),
        pools_(trace, allocator, options),
        notes_(options.spills_tensors ? trace.notes : std::span<const TensorNote>()),
        tensors_(allocator, !std::ranges::all_of(notes_, &TensorNote::is_for_a_handle)),
        slots_(std::max(trace.slots, trace.pools.size())) {
    if (std::ranges::any_of(notes_, &TensorNote::is_for_a_handle))
      detail::bind_for_runtime(allocator, [] {}, {});
  }
  Replayer(const Replayer&) = delete;
  Replayer& operator=(const Replayer&) = delete;
  ~Replayer() {
    for (const Slot& slot : slots_) tensors_.free(slot.raw);
    allocator_.deallocate(set_aside_);
  }

  ReplayResult run() {
    const std::size_t events_per_report = options_.verify ? 64 : 4096;
    const auto start = std::chrono::steady_clock::now();
    std::size_t done = 0;
    for (const Event& event : trace_.events) {
      // With many blocks live, waiting for a slot would be counted as the allocator's time.
      __builtin_prefetch(slots_.data() + trace_.events[std::min(done + 8, trace_.events.size() - 1)].slot);
      if (options_.before_event) options_.before_event(done);
      try {
        play_with_notes(event, done);
      } catch (const OutOfMemory& error) {
        note_failure(done, error);
      } catch (const Error& error) {
        if (error.code() != ErrorCode::pool_asleep) throw;
        note_failure(done, error);  // Its wake has found no room.
      }
      ++done;
      if (options_.stop_at_failure && result_.failed_allocations != 0) break;
      if ((done & (events_per_report - 1)) == 0 && options_.progress) {
        options_.progress(static_cast<double>(done) / static_cast<double>(trace_.events.size()));
      }
    }
    const std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start;
    result_.ns_per_event = elapsed.count() / static_cast<double>(std::max<std::size_t>(done, 1));
    if (done == trace_.events.size()) play_notes(done);
    if (options_.before_event) options_.before_event(unlimited);
    result_.stats = allocator_.stats();
    if (result_.stats.spilled_bytes != 0) result_.tiers = allocator_.snapshot().tiers;
    for (Slot& slot : slots_) {
      if (slot.bytes == 0) slot.handle.reset();
      read_and_free(slot, slot.stream, trace_.events.size() - 1);
    }
    return result_;
  }

 private:
  struct Slot {
    Handle handle;
    void* raw = nullptr;
    std::size_t bytes = 0;  ///< That hold the pattern.
    std::size_t seed = 0;
    Stream stream;  ///< Where it was allocated, and so where its pattern is written and read.
    std::vector<Pin> pins;
    std::uint32_t pool = 0;
    bool is_waiting = false;
  };

  void note_failure(std::size_t index, const std::exception& error) {
    if (result_.failed_allocations++ != 0) return;
    result_.first_failed_event = index;
    result_.asleep_at_failure = pools_.sleeping();
    if (const auto* const shortage = dynamic_cast<const OutOfMemory*>(&error))
      result_.first_failed_bytes = shortage->shortage().requested_bytes;
    result_.first_failure = "event " + std::to_string(index + 1) + ": " + error.what();
  }

  [[nodiscard]] Stream stream_of(const Event& event) const noexcept { return streams_[event.stream]; }

  [[nodiscard]] AllocateOptions options_of(const Event& event, std::size_t reserve = 0) const noexcept {
    return {.alignment = event.alignment(), .stream = stream_of(event), .reserve = reserve};
  }

  /// A failure is counted here, so that the event itself is still played.
  void play_notes(std::size_t index) {
    const auto attempt = [&](auto work) {
      try {
        work();
      } catch (const OutOfMemory& error) {
        note_failure(std::min(index, trace_.events.size() - 1), error);
      }
    };
    for (; !notes_.empty() && notes_.front().event == index; notes_ = notes_.subspan(1)) {
      const TensorNote& note = notes_.front();
      attempt([&] {
        if (note.is_for_a_handle()) return change_binding({.slot = note.slot, .op = binding_op_of(note)});
        tensors_.play(note, note.has_block() ? slots_[note.slot].raw : nullptr);
      });
    }
    attempt([&] { tensors_.fetch_arguments(); });
  }

  void play_with_notes(const Event& event, std::size_t index) {
    if (!notes_.empty()) play_notes(index);
    index == 0 ? play_first(event) : play(event, index);
  }

  [[gnu::noinline]] void play_first(Event event) {
    if (trace_.set_aside_bytes != 0) set_aside_ = allocator_.allocate(trace_.set_aside_bytes);
    if (options_.splits_lump && gives_handles_) {
      for (const std::size_t piece = lump_piece_of(trace_); event.bytes > piece; event.bytes -= piece)
        lump_.push_back(allocator_.make_handle(piece, options_of(event)));
    }
    play(event, 0);
  }

  /// As a real allocator does before it fails, it first takes back the blocks that wait for a stream.
  void serve_fatal_request(const Event& event, std::size_t index) {
    for (Slot& slot : slots_) {
      if (slot.is_waiting) read_and_free(slot, slot.stream, index);
    }
    allocator_.deallocate(allocate_raw(event, 0));
  }

  void play(const Event& event, std::size_t index) {
    if (event.op == Event::Op::allocate) return allocate(event, index);
    if (event.op == Event::Op::free) return read_and_free(slots_[event.slot], stream_of(event), index);
    if (event.op == Event::Op::resize) return resize(event);
    if (event.op == Event::Op::use) return use(slots_[event.slot], stream_of(event));
    if (options_.serves_fatal_request && index == trace_.fatal_event)
      return serve_fatal_request(event, index);
    if (event.op == Event::Op::defer) return void(slots_[event.slot].is_waiting = true);
    if (event.op >= Event::Op::grows_to) return change_pool(event);
    if (!event.has_block()) return call(event);
    if (!options_.raw) change_binding(event);
  }

  void allocate(const Event& event, std::size_t index) {
    Slot& slot = slots_[event.slot];
    slot.pool = pools_.current();
    if (gives_handles_) {
      slot.handle = allocator_.make_handle(event.bytes, options_of(event, pools_.take_reserve()));
    } else {
      slot.raw = options_.spills_tensors ? tensors_.allocate_if_announced(event.bytes) : nullptr;
      if (slot.raw == nullptr) slot.raw = allocate_raw(event, pools_.take_reserve());
    }
    if (!options_.verify) return;
    slot.seed = index;
    slot.stream = stream_of(event);
    fill(slot, event.bytes);
  }

  [[nodiscard]] void* allocate_raw(const Event& event, std::size_t reserve) {
    if (!options_.follows_a_runtime || event.alignment() != 0 || reserve != 0)
      return allocator_.allocate(event.bytes, options_of(event, reserve));
    return detail::allocate_for_runtime(allocator_, event.bytes, backend_.resolve(stream_of(event)));
  }

  void fill(Slot& slot, std::size_t bytes) {
    const Pin pin = slot.handle.pin(slot.stream);
    detail::write_pattern(backend_, {pin ? pin.get() : slot.raw}, bytes, slot.seed, slot.stream);
    slot.bytes = bytes;
  }

  void change_pool(const Event& event) {
    pools_.play(event);
    if (event.op != Event::Op::discard || !options_.verify) return;
    for (Slot& slot : slots_) slot.bytes = slot.pool != event.slot ? slot.bytes : 0;
  }

  void use(const Slot& slot, Stream stream) {
    if (pools_.is_asleep(slot.pool)) return;
    slot.raw != nullptr ? allocator_.record_stream(slot.raw, stream) : slot.handle.pin(stream).reset();
  }

  /// A trace does not say when a block is used. It is taken to be read just before its free, as few are not.
  void read_and_free(Slot& slot, Stream stream, std::size_t index) {
    const bool is_asleep = pools_.is_asleep(slot.pool);
    if (is_asleep) slot.bytes = 0;
    try {
      if (gives_handles_ && !slot.handle.is_resident() && !is_asleep)
        slot.handle.pin(stream, Access::read).reset();
      if (slot.bytes != 0) verify(slot);
    } catch (const OutOfMemory& error) {
      note_failure(index, error);
    }
    slot.pins.clear();
    slot.is_waiting = false;
    if (slot.raw == nullptr) return slot.handle.reset();
    void* const raw = std::exchange(slot.raw, nullptr);
    options_.spills_tensors ? tensors_.free(raw) : allocator_.deallocate(raw);
  }

  void verify(Slot& slot) {
    const std::size_t bytes = std::exchange(slot.bytes, 0);
    const Pin pin = slot.handle.pin(slot.stream, Access::read);
    if (detail::has_pattern(backend_, {pin ? pin.get() : slot.raw}, bytes, slot.seed, slot.stream)) {
      result_.verified_bytes += bytes;
    } else {
      ++result_.corrupted_blocks;
    }
  }

  void resize(const Event& event) {
    Slot& slot = slots_[event.slot];
    const std::size_t reserve = pools_.take_reserve();
    if (slot.handle) unbind(slot);
    if (slot.raw == nullptr) return;  // It did not fit in the first place.
    slot.raw = allocator_.reallocate(slot.raw, event.bytes, options_of(event, reserve));
    if (gives_handles_) bind(slot);
    if (!options_.verify) return;
    slot.bytes = std::min(slot.bytes, event.bytes);
    verify(slot);
    fill(slot, event.bytes);
  }

  void bind(Slot& slot) {
    allocator_.bind(slot.raw, slot.handle);
    slot.raw = nullptr;
  }

  void unbind(Slot& slot) {
    slot.raw = allocator_.unbind(slot.handle);
    if (slot.bytes != 0) allocator_.record_stream(slot.raw, slot.stream);
  }

  void change_binding(const Event& event) {
    Slot& slot = slots_[event.slot];
    // A pin or an unbind can find no room for a spilled block, and the row that undoes it still follows.
    if (event.op == Event::Op::bind && !slot.handle) bind(slot);
    if (event.op == Event::Op::unbind) unbind(slot);
    if (event.op == Event::Op::pin) {
      Pin& pin = slot.pins.emplace_back();
      pin = slot.handle.pin(stream_of(event));
    }
    if (event.op == Event::Op::unpin) slot.pins.pop_back();
  }

  void call(const Event& event) {
    if (event.op == Event::Op::rebalance) allocator_.rebalance({event.bytes, stream_of(event)});
    if (event.op == Event::Op::mark) allocator_.mark_step();
    if (event.op == Event::Op::trim) allocator_.trim({event.bytes});
    if (event.op == Event::Op::flush) detail::flush_cache(allocator_);
    // Before it failed, the request emptied caches and moved blocks. In another capacity it might not fail.
    if (event.op == Event::Op::shortage && has_recorded_capacity_)
      allocator_.deallocate(allocator_.try_allocate(event.bytes, options_of(event)));
  }

  const Trace& trace_;
  AllocatorInterface& allocator_;
  Backend& backend_;
  const ReplayOptions& options_;
  bool gives_handles_;
  bool has_recorded_capacity_;
  ReplayStreams streams_;
  ReplayPools pools_;
  std::span<const TensorNote> notes_;  ///< Those that are left to play.
  ReplayTensors tensors_;
  std::vector<Slot> slots_;
  std::vector<Handle> lump_;
  void* set_aside_ = nullptr;
  ReplayResult result_;
};

}  // namespace

std::size_t lump_piece_of(const Trace& trace) {
  constexpr std::size_t most_pieces = 4096;
  std::size_t piece = trace.events.front().bytes / most_pieces + 1;
  for (const Event& event : std::span(trace.events).subspan(1))
    piece = std::max(piece, event.begins_block() ? event.bytes : 0);
  return piece;
}

ReplayResult replay(const Trace& trace, AllocatorInterface& allocator, const ReplayOptions& options) {
  const BackendTraits& backend = allocator.backend()->traits();
  if (options.verify && !backend.holds_bytes) {
    throw Error(ErrorCode::unsupported,
                "backend " + detail::quote(backend.kind) + " has no bytes to verify; add --backend host");
  }
  if (options.before_run) options.before_run(allocator);
  return Replayer(trace, allocator, options).run();
}

ReplayResult replay(const Trace& trace, const Setup& setup, const ReplayOptions& options) {
  std::shared_ptr<AllocatorInterface> allocator;
  try {
    allocator = setup.make_allocator();
  } catch (const OutOfMemory& error) {
    return {.stats = {},
            .failed_allocations = trace.allocations,
            .first_failure = std::string("the start: ") + error.what()};
  }
  ReplayOptions adapted = options;
  adapted.serves_fatal_request = setup.serves_fatal_request();
  adapted.follows_a_runtime = setup.follows_a_runtime(options.raw);
  adapted.spills_tensors = setup.spills_tensors();
  adapted.ignores_pools = setup.ignores_pools();
  adapted.stands_for_raw_pointers = !setup.info().moves_blocks && !trace.tells_bindings;
  adapted.splits_lump = trace.begins_with_lump && setup.info().spills_blocks();
  return replay(trace, *allocator, adapted);
}

}  // namespace berth::bench
