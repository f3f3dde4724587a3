#include "bench/replay/replay.hpp"

#include <chrono>
#include <vector>

#include "bench/replay/pattern.hpp"
#include "core/src/text.hpp"

namespace berth::bench {
namespace {

class Replayer {
 public:
  Replayer(const Trace& trace, AllocatorInterface& allocator, const ReplayOptions& options)
      : trace_(trace),
        allocator_(allocator),
        backend_(*allocator.backend()),
        options_(options),
        slots_(trace.slots) {}
  Replayer(const Replayer&) = delete;
  Replayer& operator=(const Replayer&) = delete;
  ~Replayer() {
    for (const Slot& slot : slots_) allocator_.deallocate(slot.raw);
  }

  ReplayResult run() {
    const std::size_t events_per_report = options_.verify ? 64 : 4096;
    const auto start = std::chrono::steady_clock::now();
    std::size_t done = 0;
    for (const Event& event : trace_.events) {
      event.op == Event::Op::allocate ? allocate(event, done) : free(slots_[event.slot]);
      ++done;
      if (options_.stop_at_failure && result_.failed_allocations != 0) break;
      if ((done & (events_per_report - 1)) == 0 && options_.progress) {
        options_.progress(static_cast<double>(done) / static_cast<double>(trace_.events.size()));
      }
    }
    const std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start;
    result_.ns_per_event = elapsed.count() / static_cast<double>(std::max<std::size_t>(done, 1));
    result_.stats = allocator_.stats();
    for (Slot& slot : slots_) free(slot);
    return result_;
  }

 private:
  struct Slot {
    Handle handle;
    void* raw = nullptr;
    std::size_t bytes = 0;
    std::size_t seed = 0;

    /// One thread replays, so a Handle's present address is as good as a pin.
    [[nodiscard]] void* address() const { return raw != nullptr ? raw : *handle; }
  };

  /// A synchronous backend takes any value for a stream, and passes it on to policies that care.
  [[nodiscard]] Stream stream_of(const Event& event) const noexcept {
    return backend_.traits().asynchronous ? Stream()
                                          : Stream(reinterpret_cast<void*>(std::uintptr_t{event.stream}));
  }

  void allocate(const Event& event, std::size_t index) {
    Slot& slot = slots_[event.slot];
    try {
      if (options_.raw) {
        slot.raw = allocator_.allocate(event.bytes, {.stream = stream_of(event)});
      } else {
        slot.handle = allocator_.make_handle(event.bytes, {.stream = stream_of(event)});
      }
    } catch (const OutOfMemory& error) {
      if (result_.failed_allocations++ == 0)
        result_.first_failure = "event " + std::to_string(index + 1) + ": " + error.what();
      return;
    }
    if (!options_.verify) return;
    slot.bytes = event.bytes;
    slot.seed = index;
    write_pattern(backend_, slot.address(), slot.bytes, slot.seed);
  }

  void free(Slot& slot) {
    if (slot.bytes != 0) {
      if (has_pattern(backend_, slot.address(), slot.bytes, slot.seed)) {
        result_.verified_bytes += slot.bytes;
      } else {
        ++result_.corrupted_blocks;
      }
      slot.bytes = 0;
    }
    options_.raw ? allocator_.deallocate(std::exchange(slot.raw, nullptr)) : slot.handle.reset();
  }

  const Trace& trace_;
  AllocatorInterface& allocator_;
  Backend& backend_;
  const ReplayOptions& options_;
  std::vector<Slot> slots_;
  ReplayResult result_;
};

}  // namespace

ReplayResult replay(const Trace& trace, AllocatorInterface& allocator, const ReplayOptions& options) {
  const BackendTraits& backend = allocator.backend()->traits();
  if (options.verify && !backend.holds_bytes) {
    throw Error(ErrorCode::unsupported,
                "backend " + detail::quote(backend.kind) + " has no bytes to verify; add --backend host");
  }
  return Replayer(trace, allocator, options).run();
}

}  // namespace berth::bench
