#include "backends/opencl/opencl_backend.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <climits>

#include "backends/opencl/platforms.hpp"

namespace berth::detail::cl {

OpenClBackend::OpenClBackend(BackendTraits traits, std::shared_ptr<Context> context, cl_command_queue queue)
    : Backend(std::move(traits)), context_(std::move(context)), queue_(retain(queue)) {
  context_->queues().require_suitable(queue);
}

BackendTraits OpenClBackend::traits_of(const Context& context, bool is_host_visible) {
  const std::size_t alignment =
      std::bit_ceil<std::size_t>(context.device_info<cl_uint>(CL_DEVICE_MEM_BASE_ADDR_ALIGN) / CHAR_BIT);
  BackendTraits traits{.kind = "opencl",
                       .alignment = alignment,
                       .segment_alignment = alignment,
                       .max_segment_bytes = context.device_info<cl_ulong>(CL_DEVICE_MAX_MEM_ALLOC_SIZE),
                       .host_accessible = false,
                       .addressable = false,
                       .overlapping_copies = false,
                       .asynchronous = true,
                       .survives_fork = false,
                       .device = number_of(context.device())};
  if (is_host_visible || context.device_info<cl_bool>(CL_DEVICE_HOST_UNIFIED_MEMORY) == CL_TRUE)
    traits.features.push_back(Feature::map);
  return traits;
}

void* OpenClBackend::give_out(Owned<cl_mem> segment) {
  const std::lock_guard guard(mutex_);
  segments_.insert(segment.get());
  return segment.release();
}

Owned<cl_mem> OpenClBackend::take_back(void* segment) {
  const std::lock_guard guard(mutex_);
  segments_.erase(segment);
  return Owned<cl_mem>(static_cast<cl_mem>(segment));
}

Owned<cl_mem> OpenClBackend::sub_buffer(Location location, std::size_t bytes) {
  const Api& cl = api();
  auto* buffer = static_cast<cl_mem>(location.segment);
  cl_buffer_region region{location.offset, bytes};
  if (auto* const parent = info<cl_mem>(cl.clGetMemObjectInfo, buffer, CL_MEM_ASSOCIATED_MEMOBJECT)) {
    region.origin += info<std::size_t>(cl.clGetMemObjectInfo, buffer, CL_MEM_OFFSET);
    buffer = parent;
  }
  return create("clCreateSubBuffer", cl.clCreateSubBuffer, buffer, cl_mem_flags{0},
                cl_buffer_create_type{CL_BUFFER_CREATE_TYPE_REGION}, &region);
}

OpenClBackend::Window OpenClBackend::window(Location location, std::size_t bytes) {
  {
    const std::lock_guard guard(mutex_);
    if (!segments_.contains(location.segment))
      return {static_cast<cl_mem>(location.segment), location.offset};
  }
  const std::size_t offset = location.offset % traits().alignment;
  Window part{.offset = offset,
              .owner = sub_buffer({location.segment, location.offset - offset}, offset + bytes)};
  part.buffer = part.owner.get();
  return part;
}

void* OpenClBackend::open_block(Location location, std::size_t bytes) {
  return sub_buffer(location, bytes).release();
}

void OpenClBackend::close_block(void* block) noexcept { Release()(static_cast<cl_mem>(block)); }

void OpenClBackend::copy(Location to, Location from, std::size_t bytes, Stream stream) {
  if (bytes == 0) return;
  const Window target = window(to, bytes);
  const Window source = window(from, bytes);
  check(api().clEnqueueCopyBuffer(queue(stream), source.buffer, target.buffer, source.offset, target.offset,
                                  bytes, 0, nullptr, nullptr),
        "clEnqueueCopyBuffer");
}

void OpenClBackend::fill(Location to, std::byte value, std::size_t bytes, Stream stream) {
  if (bytes == 0) return;
  const Window target = window(to, bytes);
  // A driver may store one pattern at a time, so it gets the longest that divides the range.
  std::array<std::byte, 128> pattern{};
  pattern.fill(value);
  const std::size_t length = std::size_t{1} << std::countr_zero(target.offset | bytes |
                                                                std::min(pattern.size(), traits().alignment));
  check(api().clEnqueueFillBuffer(queue(stream), target.buffer, pattern.data(), length, target.offset, bytes,
                                  0, nullptr, nullptr),
        "clEnqueueFillBuffer");
}

void OpenClBackend::write(Location to, const void* from, std::size_t bytes, Stream stream) {
  // A blocking write returns once the host's bytes are taken, which may be before they have arrived.
  upload(to, from, bytes, stream);
  synchronize(stream);
}

void OpenClBackend::read(void* to, Location from, std::size_t bytes, Stream stream) {
  transfer_out(to, from, bytes, stream, CL_TRUE);
}

void OpenClBackend::upload(Location to, const void* from, std::size_t bytes, Stream stream) {
  if (bytes == 0) return;
  const Window target = window(to, bytes);
  check(api().clEnqueueWriteBuffer(queue(stream), target.buffer, CL_FALSE, target.offset, bytes, from, 0,
                                   nullptr, nullptr),
        "clEnqueueWriteBuffer");
}

void OpenClBackend::download(void* to, Location from, std::size_t bytes, Stream stream) {
  transfer_out(to, from, bytes, stream, CL_FALSE);
}

void OpenClBackend::transfer_out(void* to, Location from, std::size_t bytes, Stream stream,
                                 cl_bool blocking) {
  if (bytes == 0) return;
  const Window source = window(from, bytes);
  const cl_int status = api().clEnqueueReadBuffer(queue(stream), source.buffer, blocking, source.offset,
                                                  bytes, to, 0, nullptr, nullptr);
  (blocking == CL_TRUE ? check_wait : check)(status, "clEnqueueReadBuffer");
}

void* OpenClBackend::map(void* block, std::size_t bytes, Access access, Stream stream) {
  const cl_map_flags flags = access == Access::read ? CL_MAP_READ : CL_MAP_READ | CL_MAP_WRITE;
  cl_int status = CL_SUCCESS;
  void* const mapped = api().clEnqueueMapBuffer(queue(stream), static_cast<cl_mem>(block), CL_TRUE, flags, 0,
                                                bytes, 0, nullptr, nullptr, &status);
  check_wait(status, "clEnqueueMapBuffer");
  return mapped;
}

void OpenClBackend::unmap(void* block, void* mapped, Stream stream) {
  check(api().clEnqueueUnmapMemObject(queue(stream), static_cast<cl_mem>(block), mapped, 0, nullptr, nullptr),
        "clEnqueueUnmapMemObject");
  synchronize(stream);
}

bool OpenClBackend::convert(Location to, ScalarType to_type, Location from, ScalarType from_type,
                            std::size_t count, Stream stream) {
  if (count == 0) return true;
  const Window target = window(to, count * size_of(to_type));
  const Window source = window(from, count * size_of(from_type));
  return context_->converter().enqueue({target.buffer, target.offset}, to_type,
                                       {source.buffer, source.offset}, from_type, count, queue(stream));
}

void OpenClBackend::check_outside_memory(const void* memory, std::size_t bytes) {
  auto* const buffer = static_cast<cl_mem>(const_cast<void*>(memory));
  if (info<cl_context>(api().clGetMemObjectInfo, buffer, CL_MEM_CONTEXT) != context_->native())
    throw Error(ErrorCode::invalid_argument,
                "the cl_mem belongs to another OpenCL context than the backend's");
  if (const auto size = info<std::size_t>(api().clGetMemObjectInfo, buffer, CL_MEM_SIZE); size < bytes)
    throw Error(ErrorCode::invalid_argument,
                "the cl_mem has " + std::to_string(size) + " bytes, and not " + std::to_string(bytes));
}

ResolvedStream OpenClBackend::resolve(Stream stream) {
  if (queue(stream) == queue_.get()) return {};
  return {stream, context_->queues().identify(queue(stream))};
}

std::unique_ptr<Fence> OpenClBackend::record(Stream stream) {
  return record_marker(queue(stream), queue_.get());
}

void OpenClBackend::synchronize(Stream stream) { check_wait(api().clFinish(queue(stream)), "clFinish"); }

std::shared_ptr<void> OpenClBackend::make_stream() { return context_->make_queue(); }

std::shared_ptr<Backend> OpenClBackend::make_staging_backend() {
  return make_buffer_backend(context_, context_->side_queue(), opencl::Kind::pinned);
}

Reach OpenClBackend::reach(const Backend& other) const noexcept {
  const auto* const peer = dynamic_cast<const OpenClBackend*>(&other);
  if (peer == nullptr || peer->context_->native() != context_->native()) return {};
  return {.copies = true, .kernels = true, .streams = peer->queue_ == queue_};
}

void OpenClBackend::follow(Stream stream, Backend& other, Stream others_stream) {
  if (!reach(other).copies) return Backend::follow(stream, other, others_stream);
  other.record(others_stream)->hold_back(queue(stream));
}

}  // namespace berth::detail::cl
