#include "backends/cuda/context.hpp"

#include "backends/support/weak_cache.hpp"
#include "core/internal/driver_cost.hpp"

namespace berth::detail::cu {

std::shared_ptr<Context> Context::of(std::uint64_t ordinal) {
  const Device device = find_device(ordinal);
  const auto make = [&] { return std::make_shared<Context>(device); };
  return weakly_cached<Context>(device, make, &Context::was_reset);
}

Context::Context(Device device) : device_(device) {
  if (!has(has_unified_addresses))
    throw Error(ErrorCode::unavailable, "this CUDA device lacks unified addressing");
  check(driver().retain_context(&context_, device), "cuDevicePrimaryCtxRetain");
  id_ = present_id();
}

Context::~Context() {
  clean_up(*this, [&](const Current& cuda) {
    for (CUevent_st* event : idle_events_) cuda->destroy_event(event);
    for (const auto& [name, kernel] : kernels_) {
      if (kernel.module != nullptr) cuda->unload_module(kernel.module);
    }
  });
  try {
    driver().release_context(device_);
  } catch (const Error&) {
    // It is a parent process's.
  }
}

bool Context::has(int attribute) const {
  int value = 0;
  check(driver().device_attribute(&value, attribute, device_), "cuDeviceGetAttribute");
  return value != 0;
}

unsigned long long Context::present_id() const {
  unsigned long long id = 0;
  return driver().context_id(context_, &id) == success ? id : 0;
}

void Context::synchronize() const {
  ++driver_cost_of_this_thread().host_waits;
  const Current cuda(*this);
  check(wait_.load()(), "cuCtxSynchronize");
}

CUevent_st* Context::take_event() {
  const std::lock_guard guard(events_mutex_);
  CUevent_st* event = nullptr;
  if (!idle_events_.empty()) {
    event = idle_events_.back();
    idle_events_.pop_back();
    return event;
  }
  if (idle_events_.capacity() == event_count_) idle_events_.reserve(2 * event_count_ + 1);
  check(driver().create_event(&event, event_without_timing), "cuEventCreate");
  ++event_count_;
  return event;
}

void Context::return_event(CUevent_st* event) noexcept {
  const std::lock_guard guard(events_mutex_);
  idle_events_.push_back(event);
}

CUfunc_st* Context::kernel(const std::string& name, const std::function<std::string()>& source) {
  const std::lock_guard guard(kernels_mutex_);
  if (const auto found = kernels_.find(name); found != kernels_.end()) return found->second.function;
  const std::string text = source();
  const auto entry = kernels_.emplace(name, Kernel()).first;
  Kernel& kernel = entry->second;
  Result result = driver().load_module(&kernel.module, text.c_str());
  if (result == success) result = driver().find_kernel(&kernel.function, kernel.module, name.c_str());
  if (result == success) return kernel.function;

  if (kernel.module != nullptr) driver().unload_module(kernel.module);
  kernel = {};
  // Memory may be there next time. A compiler that is missing or switched off will not be.
  if (result == out_of_memory || is_fatal(result)) kernels_.erase(entry);
  if (is_fatal(result)) check(result, "cuModuleLoadData");
  return nullptr;
}

std::shared_ptr<Context> living(const std::shared_ptr<Context>& context) noexcept {
  try {
    return context->was_reset() ? std::make_shared<Context>(context->device()) : context;
  } catch (...) {
    return nullptr;  // The driver has shut down.
  }
}

Current::Current(const Context& context) : driver_(driver()) {
  if (context.was_reset()) {
    throw Error(ErrorCode::device_lost,
                "CUDA device " + std::to_string(context.device()) +
                    " has been reset or shut down since this backend was made; make a new one");
  }
  check(driver_.push_context(context.native()), "cuCtxPushCurrent");
  driver_.swap_capture_mode(&capture_mode_);
}

Current::~Current() {
  CUctx_st* popped = nullptr;
  driver_.swap_capture_mode(&capture_mode_);
  driver_.pop_context(&popped);
}

}  // namespace berth::detail::cu
