#include <deque>

#include "backends/opencl/opencl_backend.hpp"
#include "backends/support/address_ranges.hpp"
#include "core/internal/at_exit.hpp"

namespace berth::detail::cl {
namespace {

using opencl::Kind;

class BufferBackend final : public OpenClBackend {
 public:
  BufferBackend(const std::shared_ptr<Context>& context, cl_command_queue queue, Kind kind)
      : OpenClBackend(traits_for(*context, kind), context, queue), kind_(kind) {}
  ~BufferBackend() override {
    // A driver whose process ends under running work may crash it.
    try {
      wait_for_releases();
    } catch (...) {
      return;
    }
  }

  void* allocate(std::size_t bytes, std::size_t /*alignment*/) override {
    if (bytes > traits().max_segment_bytes) return nullptr;
    void* const segment = try_allocate(bytes);
    return segment == nullptr && wait_for_releases() ? try_allocate(bytes) : segment;
  }

  void deallocate(void* segment, std::size_t bytes, Stream stream) override {
    // The driver keeps a buffer for as long as enqueued work uses it.
    take_back(segment).reset();
    if (kind_ == Kind::device) context().return_bytes(bytes);
    try {
      std::unique_ptr<Fence> release = record(stream);
      const std::lock_guard guard(mutex_);
      while (!releases_.empty() && releases_.front()->is_reached()) releases_.pop_front();
      releases_.push_back(std::move(release));
    } catch (const std::bad_alloc&) {
      synchronize(stream);
    }
  }

 private:
  static BackendTraits traits_for(const Context& context, Kind kind) {
    BackendTraits traits = traits_of(context, kind == Kind::pinned);
    if (kind == Kind::device) traits.total_bytes = context.device_info<cl_ulong>(CL_DEVICE_GLOBAL_MEM_SIZE);
    return traits;
  }

  void* try_allocate(std::size_t bytes) {
    const std::size_t counted = kind_ == Kind::device ? bytes : 0;
    if (!context().take_bytes(counted)) return nullptr;
    AtExit uncount([&] { context().return_bytes(counted); });
    try {
      const cl_mem_flags flags = CL_MEM_READ_WRITE | (kind_ == Kind::pinned ? CL_MEM_ALLOC_HOST_PTR : 0);
      Owned<cl_mem> buffer =
          create("clCreateBuffer", api().clCreateBuffer, context().native(), flags, bytes, nullptr);
      touch(buffer.get());
      void* const segment = give_out(std::move(buffer));
      uncount.cancel();
      return segment;
    } catch (const OutOfMemory&) {
      require_working_device();
      return nullptr;
    }
  }

  /// A driver finds a buffer's memory at its first use. That must fail now, and not in the user's kernel.
  void touch(cl_mem buffer) const {
    const Api& cl = api();
    const std::byte zero{0};
    cl_event event = nullptr;
    check(cl.clEnqueueFillBuffer(context().side_queue(), buffer, &zero, 1, 0, 1, 0, nullptr, &event),
          "clEnqueueFillBuffer");
    const Owned<cl_event> owner(event);
    const cl_int waited = cl.clWaitForEvents(1, &event);
    if (waited != CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST) check(waited, "clWaitForEvents");
    // Some drivers give only -1 as the cause, and there is little else for this fill to fail of.
    if (info<cl_int>(cl.clGetEventInfo, event, CL_EVENT_COMMAND_EXECUTION_STATUS) < CL_COMPLETE)
      check(CL_MEM_OBJECT_ALLOCATION_FAILURE, "a buffer's first use");
  }

  /// A full device and a faulted one may refuse a buffer with the same status. Only the faulted one also
  /// fails a wait that needs no memory.
  void require_working_device() {
    try {
      synchronize(context().side_queue());
    } catch (const OutOfMemory&) {
      return;
    }
  }

  /// Returns whether there were any.
  bool wait_for_releases() {
    const std::lock_guard guard(mutex_);
    const bool had_any = !releases_.empty();
    for (; !releases_.empty(); releases_.pop_front()) releases_.front()->wait();
    return had_any;
  }

  Kind kind_;
  std::mutex mutex_;
  std::deque<std::unique_ptr<Fence>> releases_;  ///< After which released buffers are really gone.
};

class RegionBackend final : public OpenClBackend {
 public:
  RegionBackend(const std::shared_ptr<Context>& context, cl_command_queue queue, cl_mem buffer)
      : OpenClBackend(traits_for(*context, buffer), context, queue),
        buffer_(retain(buffer)),
        start_(bias + info<std::size_t>(api().clGetMemObjectInfo, buffer, CL_MEM_OFFSET)),
        ranges_(start_, traits().total_bytes) {}

  void* allocate(std::size_t bytes, std::size_t /*alignment*/) override {
    void* const range = ranges_.take(bytes, traits().alignment);
    if (range == nullptr) return nullptr;
    AtExit undo([&] { ranges_.give_back(range, bytes); });
    void* const segment =
        give_out(sub_buffer({buffer_.get(), reinterpret_cast<std::uintptr_t>(range) - start_}, bytes));
    undo.cancel();
    return segment;
  }

  void deallocate(void* segment, std::size_t bytes, Stream stream) override {
    const Owned<cl_mem> part = take_back(segment);
    synchronize(stream);
    ranges_.give_back(reinterpret_cast<void*>(
                          bias + info<std::size_t>(api().clGetMemObjectInfo, part.get(), CL_MEM_OFFSET)),
                      bytes);
  }

 private:
  /// Added to offsets, since to `AddressRanges` 0 means failure.
  static constexpr std::uintptr_t bias = 1_GiB;

  static BackendTraits traits_for(const Context& context, cl_mem buffer) {
    const auto query = api().clGetMemObjectInfo;
    if (info<cl_context>(query, buffer, CL_MEM_CONTEXT) != context.native())
      throw Error(ErrorCode::invalid_argument,
                  "the buffer and the queue belong to different OpenCL contexts");
    const auto flags = info<cl_mem_flags>(query, buffer, CL_MEM_FLAGS);
    constexpr cl_mem_flags limits = CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY | CL_MEM_HOST_READ_ONLY |
                                    CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_NO_ACCESS;
    if (info<cl_mem_object_type>(query, buffer, CL_MEM_TYPE) != CL_MEM_OBJECT_BUFFER || (flags & limits) != 0)
      throw Error(ErrorCode::invalid_argument,
                  "the cl_mem must be a buffer that both kernels and the host may read and write");
    BackendTraits traits = traits_of(context, (flags & (CL_MEM_ALLOC_HOST_PTR | CL_MEM_USE_HOST_PTR)) != 0);
    traits.total_bytes = info<std::size_t>(query, buffer, CL_MEM_SIZE);
    traits.is_region = true;
    return traits;
  }

  Owned<cl_mem> buffer_;
  std::uintptr_t start_;
  AddressRanges ranges_;
};

}  // namespace

std::shared_ptr<Backend> make_buffer_backend(const std::shared_ptr<Context>& context, cl_command_queue queue,
                                             Kind kind) {
  return std::make_shared<BufferBackend>(context, queue, kind);
}

std::shared_ptr<Backend> make_region_backend(const std::shared_ptr<Context>& context, cl_command_queue queue,
                                             cl_mem buffer) {
  return std::make_shared<RegionBackend>(context, queue, buffer);
}

}  // namespace berth::detail::cl
