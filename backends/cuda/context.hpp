#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "backends/cuda/driver.hpp"

namespace berth::detail::cu {

/// A device's primary context, which is the one that the runtime API uses, and what all the backends on it
/// share. Thread-safe.
class Context {
 public:
  [[nodiscard]] static std::shared_ptr<Context> of(std::uint64_t ordinal);

  explicit Context(Device device);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  [[nodiscard]] CUctx_st* native() const noexcept { return context_; }
  [[nodiscard]] Device device() const noexcept { return device_; }
  [[nodiscard]] bool has(int attribute) const;
  /// Whether the device has been reset since, which ends the context's events, modules and memory. The handle
  /// comes back to life with the next context, so only its id can tell.
  [[nodiscard]] bool was_reset() const { return present_id() != id_; }
  /// Waits on the host for all of its streams.
  void synchronize() const;
  /// From here on that is done through a program's own `cudaDeviceSynchronize`, where its tools can see it.
  void synchronize_through(Result (*wait)()) noexcept { wait_ = wait; }

  // For these the context must be current.

  /// Events are reused: making one costs more than recording it.
  [[nodiscard]] CUevent_st* take_event();
  void return_event(CUevent_st* event) noexcept;
  /// The kernel of this name, compiled from `source()` at the first call. Null if the driver cannot compile.
  [[nodiscard]] CUfunc_st* kernel(const std::string& name, const std::function<std::string()>& source);

 private:
  struct Kernel {
    CUmod_st* module = nullptr;
    CUfunc_st* function = nullptr;
  };

  /// 0 if there is no context now.
  [[nodiscard]] unsigned long long present_id() const;

  Device device_;
  CUctx_st* context_ = nullptr;
  unsigned long long id_ = 0;
  std::atomic<Result (*)()> wait_{driver().synchronize_context};
  std::mutex events_mutex_;
  std::vector<CUevent_st*> idle_events_;  ///< It has room for all that were made.
  std::size_t event_count_ = 0;
  std::mutex kernels_mutex_;
  std::map<std::string, Kernel> kernels_;
};

/// Makes a context current for a scope, and leaves the thread as it found it. Meanwhile the thread's calls,
/// but for a wait for the whole device, cannot spoil a graph that is being captured on some other stream. It
/// throws `Error` with `device_lost` after a reset.
class Current {
 public:
  explicit Current(const Context& context);
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current();

  const Driver* operator->() const noexcept { return &driver_; }

 private:
  const Driver& driver_;
  int capture_mode_ = relaxed_capture;
};

/// Runs calls that give things back, for a destructor. If the context is gone, so are they.
template <class Calls>
void clean_up(const Context& context, Calls calls) noexcept {
  try {
    calls(Current(context));
  } catch (...) {
    return;
  }
}

/// For pages and pools, which outlast a reset: the context in which they can still be given back, or null.
[[nodiscard]] std::shared_ptr<Context> living(const std::shared_ptr<Context>& context) noexcept;

}  // namespace berth::detail::cu
