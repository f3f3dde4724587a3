#include "backends/cuda/streams.hpp"

#include <atomic>

namespace berth::detail::cu {
namespace {

// `CU_STREAM_PER_THREAD` means another stream on each thread, but a block may be freed on any. So the core is
// given a token for the calling thread's. On any other thread the token stands for the legacy stream, which
// waits for every thread's default stream, and which they all wait for.

/// No handle of the driver's has this bit: it is above all addresses.
constexpr std::uintptr_t token_bit = 1ULL << 63U;

std::uintptr_t this_threads_token() noexcept {
  static std::atomic<std::uintptr_t> threads{0};
  static thread_local const std::uintptr_t token = token_bit | ++threads;
  return token;
}

CUstream_st* native(Stream stream) noexcept {
  auto handle = reinterpret_cast<std::uintptr_t>(stream.native());
  if ((handle & token_bit) != 0) handle = handle == this_threads_token() ? per_thread_stream : legacy_stream;
  return reinterpret_cast<CUstream_st*>(handle != 0 ? handle : legacy_stream);
}

/// The legacy stream and the threads' own.
std::optional<ResolvedStream> special_stream(Stream stream) noexcept {
  auto given = reinterpret_cast<std::uintptr_t>(stream.native());
  if (given == 0 || given == legacy_stream) return ResolvedStream();
  if (given == per_thread_stream) given = this_threads_token();
  if ((given & token_bit) != 0) return ResolvedStream{reinterpret_cast<void*>(given), given};
  return std::nullopt;
}

/// The driver may count from 0, which is the default stream's id here.
ResolvedStream created_stream(Stream stream, unsigned long long id) noexcept { return {stream, id + 1}; }

}  // namespace

CUstream_st* open_stream(Stream stream) {
  CUstream_st* const handle = native(stream);
  int capture = not_capturing;
  check(driver().stream_capture(handle, &capture), "cuStreamIsCapturing");
  if (capture == not_capturing) return handle;
  throw Error(
      ErrorCode::capture_unsupported,
      "the stream is being captured into a CUDA graph, which would keep addresses that Berth may reuse; "
      "pin before the capture and for as long as the graph lasts, or use raw blocks of a named pool");
}

std::optional<ResolvedStream> identify_stream(const Context& any, Stream stream) {
  if (const std::optional<ResolvedStream> special = special_stream(stream)) return special;
  const Current cuda(any);
  // Asking for the id of a stream that is being captured spoils the capture.
  int capture = not_capturing;
  unsigned long long id = 0;
  if (cuda->stream_capture(native(stream), &capture) != success || capture != not_capturing ||
      cuda->stream_id(native(stream), &id) != success)
    return std::nullopt;
  return created_stream(stream, id);
}

std::optional<Device> device_of_stream(const Context& any, Stream stream) {
  if (special_stream(stream)) return std::nullopt;
  const Current cuda(any);
  CUctx_st* owner = nullptr;
  check(cuda->stream_context(native(stream), &owner), "cuStreamGetCtx");
  if (owner == any.native()) return any.device();
  Device device = 0;
  check(cuda->push_context(owner), "cuCtxPushCurrent");
  const Result result = cuda->context_device(&device);
  cuda->pop_context(&owner);
  check(result, "cuCtxGetDevice");
  return device;
}

ResolvedStream resolve_stream(const Context& context, Stream stream) {
  CUstream_st* const handle = open_stream(stream);
  if (const std::optional<ResolvedStream> special = special_stream(stream)) return *special;

  CUctx_st* owner = nullptr;
  check(driver().stream_context(handle, &owner), "cuStreamGetCtx");
  if (owner != context.native()) {
    throw Error(ErrorCode::invalid_argument,
                "the stream does not belong to the primary context of CUDA device " +
                    std::to_string(context.device()) +
                    "; a copy between two devices takes a stream of the destination's");
  }
  unsigned long long id = 0;
  check(driver().stream_id(handle, &id), "cuStreamGetId");
  return created_stream(stream, id);
}

Event::Event(std::shared_ptr<Context> context, Stream stream, bool needs_idle_device)
    : context_(std::move(context)), needs_idle_device_(needs_idle_device) {
  const Current cuda(*context_);
  CUstream_st* const handle = open_stream(stream);
  event_ = context_->take_event();
  const Result result = cuda->record_event(event_, handle);
  if (result != success) context_->return_event(event_);
  check(result, "cuEventRecord");
}

bool Event::is_reached() {
  const Result result = Current(*context_)->query_event(event_);
  if (result != not_ready) check(result, "cuEventQuery");
  return result == success;
}

void Event::hold_back(Stream stream) {
  const Current cuda(*context_);
  check(cuda->wait_for_event(open_stream(stream), event_, 0), "cuStreamWaitEvent");
}

void Event::wait() {
  if (needs_idle_device_) return context_->synchronize();
  check(Current(*context_)->synchronize_event(event_), "cuEventSynchronize");
}

}  // namespace berth::detail::cu
