#pragma once

#include <array>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "tests/cuda/stand_in/address_space.hpp"
#include "tests/cuda/stand_in/captures.hpp"
#include "tests/cuda/stand_in/handles.hpp"
#include "tests/cuda/stand_in/ptx_kernel.hpp"
#include "tests/cuda/stand_in/scheduler.hpp"

// A stand-in for `libcuda.so.1`, with two devices, that is as awkward as CUDA's documentation allows.

namespace berth::stand_in {

// Declared from the same lists that are checked against <cuda.h>, so that no definition can differ.
// NOLINTBEGIN(readability-named-parameter, readability-inconsistent-declaration-parameter-name)
#define BERTH_DECLARE(name, symbol, ...) extern "C" [[gnu::visibility("default")]] Result symbol(__VA_ARGS__);
BERTH_CUDA_FUNCTIONS(BERTH_DECLARE)
BERTH_CUDA_BENCH_FUNCTIONS(BERTH_DECLARE)
BERTH_CUDA_TEST_FUNCTIONS(BERTH_DECLARE)
#undef BERTH_DECLARE
// NOLINTEND(readability-named-parameter, readability-inconsistent-declaration-parameter-name)

inline constexpr int cuda_version = 13020;

/// CUDA's name for a result, or null.
[[nodiscard]] const char* name_of(Result result);

struct PrimaryContext {
  Device device = 0;
  std::size_t references = 0;
  std::uint64_t id = 0;    ///< New in each life. It is 0 from a reset or the last release to the next retain.
  Result fault = success;  ///< What every call says once work has failed, for the rest of this life.
  bool is_retained_by_runtime = false;
  DeviceSet peers{};  ///< Those whose `cuMemAlloc` memory its kernels may touch.
  std::shared_ptr<Queue> legacy_stream{};

  [[nodiscard]] bool is_active() const noexcept { return id != 0; }
};

[[nodiscard]] inline CUctx_st* handle_of(PrimaryContext& context) noexcept {
  return reinterpret_cast<CUctx_st*>(&context);
}

struct EventState {
  Device device;
  unsigned flags;
  Point point{};
  unsigned polls = 0;
  std::shared_ptr<Capture> capture{};  ///< Set if it was last recorded in one. It then has no point.
  Progress progress{};
};

struct Module {
  Device device;
  std::shared_ptr<const PtxKernel> kernel;  ///< Null for compiled code, whose kernels do nothing.
};

struct ThreadState {
  std::vector<PrimaryContext*> contexts;
  std::array<std::shared_ptr<Queue>, device_count> default_streams;
  int capture_mode = global_capture;
  const char* entry_point = nullptr;  ///< The one that the program called, while it holds the lock.
  bool is_in_host_function = false;
};

/// All the driver's state, under one lock.
class Machine {
 public:
  enum class Needs : std::uint8_t {
    nothing,
    initialisation,
    context,
    no_capture,  ///< A context; and the call spoils a capture, unless the modes allow it.
  };

  struct Function {
    std::size_t calls = 0;
    std::size_t failures_to_come = 0;
    Result failure = success;
  };

  struct Settings {
    std::map<std::pair<Device, int>, int> attributes;
    int visible_devices = device_count;
    bool can_be_peers = true;
    bool reuses_streams = true;
  };

  [[nodiscard]] static Machine& instance() {
    static auto* const machine = new Machine;
    return *machine;
  }

  [[nodiscard]] static ThreadState& this_thread() {
    // Only a pointer, since the main thread's static destructors call the driver after its thread_locals'
    // have run.
    [[gnu::tls_model("initial-exec")]] static thread_local ThreadState* state = nullptr;
    if (state == nullptr) state = &add_thread();
    return *state;
  }

  /// Runs the body of an entry point, which returns nothing or a result. One entry point may call another,
  /// and then only the first is counted. The body's type must be this entry point's alone.
  template <class Body>
  static Result call(const char* function, Needs needs, const Body& body) noexcept {
    Machine& machine = instance();
    ThreadState& thread = this_thread();
    if (thread.entry_point != nullptr) return machine.run(thread, needs, body);

    const std::lock_guard guard(machine.mutex);
    static Function& state = machine.functions[function];
    ++state.calls;
    if (state.failures_to_come != 0) {
      --state.failures_to_come;
      return state.failure;
    }
    thread.entry_point = function;
    const Result result = machine.run(thread, needs, body);
    thread.entry_point = nullptr;
    return result;
  }

  /// Fails unless the thread has what a call needs.
  void check(const ThreadState& thread, Needs needs);

  [[nodiscard]] PrimaryContext& context_of(Device device);
  /// Refuses one that is not retained.
  [[nodiscard]] PrimaryContext& context_at(CUctx_st* handle);
  [[nodiscard]] static PrimaryContext& current();
  /// Brings a context to life, unless it is alive.
  void activate(PrimaryContext& context);
  /// Ends a context's life, and that of all it owns. Pages and pools are the device's, and stay.
  void destroy(PrimaryContext& context);

  [[nodiscard]] const std::shared_ptr<Queue>& queue(CUstream_st* stream);
  /// Also refuses a stream of any but the current context.
  [[nodiscard]] const std::shared_ptr<Queue>& own_queue(CUstream_st* stream);
  /// For work that no graph can hold. Returns the point after it.
  Point enqueue(const std::shared_ptr<Queue>& queue, std::function<void()> run,
                std::vector<Point> after = {});
  /// Enqueues the work of a `Node`, or adds the node to the graph if the stream is being captured.
  template <class Prepare>
  void submit(CUstream_st* stream, const Prepare& node) {
    const std::shared_ptr<Queue>& target = own_queue(stream);
    // In a capture too, so that a bad address is refused at once.
    std::function<void()> run = node();
    if (const std::shared_ptr<Capture> capture = captures.of(target)) return capture->add(target, node);
    enqueue(target, std::move(run));
  }
  /// A compiled kernel does nothing but take its place in the stream.
  void submit_compiled_kernel(CUstream_st* stream);
  /// Runs the work up to a point, and fails if any has faulted.
  void wait_for(const Point& point);
  void wait_for_device(Device device);
  /// `success` or `not_ready`. A program that polls must get there in the end.
  [[nodiscard]] Result poll(const Point& point, unsigned& polls);

  [[nodiscard]] int attribute(Device device, int attribute);
  /// Refuses a call for a feature whose attribute is 0.
  void require_feature(Device device, int attribute);
  [[nodiscard]] bool can_be_peers(Device one, Device other) const noexcept;
  /// Whether a kernel on `device` may touch this address of the allocation.
  [[nodiscard]] bool can_reach(Device device, const Allocation& allocation, Address address);

  /// Gives the attributes that only libraries ask for. The layer of the runtime API sets it.
  static inline std::optional<int> (*describe_hardware)(Machine&, Device, int attribute) = nullptr;

  std::mutex mutex;
  bool is_initialised = false;
  Settings settings;
  AddressSpace memory;
  Scheduler scheduler;
  Captures captures;
  Handles<CUstream_st, std::shared_ptr<Queue>> streams{"a dead stream"};
  Handles<CUevent_st, EventState> events{"a dead event"};
  Handles<CUmod_st, Module> modules{"a dead module"};
  Handles<CUgraph_st, std::shared_ptr<Graph>> graphs{"a dead graph"};
  Handles<CUgraphExec_st, Graph> executables{"a dead executable graph"};
  Handles<CUmemPoolHandle_st, Device> pools{"a dead pool"};
  Handles<PhysicalMemory, std::shared_ptr<PhysicalMemory>> pages{"a dead page"};
  std::map<std::string, Function, std::less<>> functions;

 private:
  Machine();

  [[nodiscard]] static ThreadState& add_thread();
  static void note(const char* where, const Failure& failure) noexcept;

  template <class Body>
  Result run(const ThreadState& thread, Needs needs, const Body& body) noexcept {
    try {
      check(thread, needs);
      if constexpr (std::is_void_v<decltype(body(*this))>) {
        body(*this);
        return success;
      } else {
        return body(*this);
      }
    } catch (const Failure& failure) {
      note(thread.entry_point, failure);
      return failure.result;
    }
  }

  std::array<PrimaryContext, device_count> contexts_{{{0}, {1}}};
  std::uint64_t last_context_id_ = 0;
};

using Needs = Machine::Needs;

}  // namespace berth::stand_in
