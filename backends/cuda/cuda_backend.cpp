#include "backends/cuda/cuda_backend.hpp"

#include <algorithm>

#include "backends/cuda/memory.hpp"
#include "backends/cuda/ptx.hpp"
#include "backends/cuda/streams.hpp"
#include "core/internal/driver_cost.hpp"
#include "core/internal/whole_device.hpp"

namespace berth::detail::cu {
namespace {

/// From here on one copy lasts longer than a launch takes, even at some terabytes a second.
constexpr std::size_t most_batched_bytes = 16_MiB;
/// Each thread converts this many elements, so that its set-up is small beside its work.
constexpr std::size_t elements_per_thread = 4;
constexpr std::size_t most_thread_blocks = 1U << 20U;

void launch(CUfunc_st* kernel, std::size_t blocks, void** parameters, Stream stream) {
  check(driver().launch(kernel, static_cast<unsigned>(blocks), 1, 1, threads_per_block, 1, 1, 0,
                        open_stream(stream), parameters, nullptr),
        "cuLaunchKernel");
}

}  // namespace

CudaBackend::CudaBackend(BackendTraits traits, std::shared_ptr<Context> context, Kind kind)
    : Backend(std::move(traits)), context_(std::move(context)), kind_(kind) {}

BackendTraits CudaBackend::traits_of(const Context& context, Kind kind) {
  return {.kind = "cuda",
          .alignment = least_alignment,
          .segment_alignment = least_alignment,
          .host_accessible = kind != Kind::device,
          .overlapping_copies = false,
          .asynchronous = true,
          .survives_fork = false,
          .max_batch_copies = CopyBatch::most_copies,
          .max_batched_bytes = most_batched_bytes,
          .device = context.device(),
          .managed = kind == Kind::managed,
          .host_needs_idle_device = kind == Kind::managed && !context.has(can_prefetch)};
}

void CudaBackend::copy(Location to, Location from, std::size_t bytes, Stream stream) {
  if (bytes == 0) return;
  const Current cuda(*context_);
  check(cuda->copy(address_of(to), address_of(from), bytes, open_stream(stream)), "cuMemcpyAsync");
}

void CudaBackend::upload(Location to, const void* from, std::size_t bytes, Stream stream) {
  copy(to, {const_cast<void*>(from)}, bytes, stream);
}

void CudaBackend::download(void* to, Location from, std::size_t bytes, Stream stream) {
  copy({to}, from, bytes, stream);
}

void CudaBackend::write(Location to, const void* from, std::size_t bytes, Stream stream) {
  upload(to, from, bytes, stream);
  synchronize(stream);
}

void CudaBackend::read(void* to, Location from, std::size_t bytes, Stream stream) {
  download(to, from, bytes, stream);
  synchronize(stream);
}

void CudaBackend::copy_between(const Backend& to_backend, Location to, const Backend& from_backend,
                               Location from, std::size_t bytes, Stream stream) {
  const auto& target = static_cast<const CudaBackend&>(to_backend);
  const auto& source = static_cast<const CudaBackend&>(from_backend);
  if (target.context_ == source.context_ || target.kind_ != Kind::device || source.kind_ != Kind::device)
    return copy(to, from, bytes, stream);
  // Unlike a plain copy, this also takes a pool's memory on devices that cannot see each other.
  const Current cuda(*context_);
  check(cuda->copy_peer(address_of(to), target.context_->native(), address_of(from),
                        source.context_->native(), bytes, open_stream(stream)),
        "cuMemcpyPeerAsync");
}

void CudaBackend::fill(Location to, std::byte value, std::size_t bytes, Stream stream) {
  if (bytes == 0) return;
  const Current cuda(*context_);
  check(cuda->fill(address_of(to) + device_offset_, std::to_integer<unsigned char>(value), bytes,
                   open_stream(stream)),
        "cuMemsetD8Async");
}

bool CudaBackend::copy_batch(std::span<const Transfer> transfers, Stream stream) {
  if (transfers.size() > CopyBatch::most_copies) return false;
  CopyBatch batch{};
  std::uint32_t tiles = 0;
  for (const Transfer& transfer : transfers) {
    const Address to = address_of(transfer.to) + device_offset_;
    const Address from = address_of(transfer.from) + device_offset_;
    if (transfer.bytes > most_batched_bytes || (to | from | transfer.bytes) % CopyBatch::word_bytes != 0)
      return false;
    const auto bytes = static_cast<std::uint32_t>(transfer.bytes);
    batch.copies[batch.count++] = {to, from, bytes, tiles};
    tiles += (bytes + CopyBatch::tile_bytes - 1) / CopyBatch::tile_bytes;
  }
  const Current cuda(*context_);
  CUfunc_st* const kernel = context_->kernel(copy_batch_kernel_name, copy_batch_ptx);
  if (kernel == nullptr) return false;
  void* parameter = &batch;
  if (tiles != 0) launch(kernel, tiles, &parameter, stream);
  return true;
}

bool CudaBackend::convert(Location to, ScalarType to_type, Location from, ScalarType from_type,
                          std::size_t count, Stream stream) {
  std::array<Address, 3> values{address_of(to), address_of(from), count};
  if (device_offset_ != 0 || values[0] % size_of(to_type) != 0 || values[1] % size_of(from_type) != 0)
    return false;
  const Current cuda(*context_);
  CUfunc_st* const kernel = context_->kernel(convert_kernel_name(to_type, from_type),
                                             [&] { return convert_ptx(to_type, from_type); });
  if (kernel == nullptr) return false;
  std::array<void*, 3> parameters{values.data(), &values[1], &values[2]};
  launch(kernel, std::min(count / (threads_per_block * elements_per_thread) + 1, most_thread_blocks),
         parameters.data(), stream);
  return true;
}

void CudaBackend::prefetch(Location location, std::size_t bytes, bool to_host, Stream stream) {
  if (bytes == 0 || !context_->has(can_prefetch)) return;
  const Current cuda(*context_);
  check(cuda->prefetch(address_of(location), bytes, to_host ? host_device : context_->device(),
                       open_stream(stream)),
        "cuMemPrefetchAsync");
}

void CudaBackend::check_outside_memory(const void* memory, std::size_t bytes) {
  const Current cuda(*context_);
  for (const Address address : {address_of(memory), address_of(memory) + bytes - 1}) {
    unsigned type = 0;
    Device owner = 0;
    Result result = cuda->pointer_attribute(&type, pointer_memory_type, address);
    if (result == success) result = cuda->pointer_attribute(&owner, pointer_device, address);
    if (result != invalid_value) check(result, "cuPointerGetAttribute");
    if (result == success &&
        (kind_ != Kind::device || (type == device_memory_type && owner == context_->device())))
      continue;
    throw Error(ErrorCode::invalid_argument,
                "those " + std::to_string(bytes) + " bytes are not all " +
                    (kind_ == Kind::device ? "memory of CUDA device " + std::to_string(context_->device())
                                           : "known to CUDA") +
                    "; for host memory, use a plain pointer or berth::cuda::register_host_memory");
  }
}

ResolvedStream CudaBackend::resolve(Stream stream) {
  const Current cuda(*context_);
  return resolve_stream(*context_, stream);
}

std::unique_ptr<Fence> CudaBackend::record(Stream stream) {
  return std::make_unique<Event>(context_, stream, traits().host_needs_idle_device);
}

void CudaBackend::synchronize(Stream stream) {
  if (stream == whole_device()) return synchronize_device();
  const Current cuda(*context_);
  CUstream_st* const handle = open_stream(stream);
  if (traits().host_needs_idle_device) return synchronize_device();
  ++driver_cost_of_this_thread().host_waits;
  check(cuda->synchronize(handle), "cuStreamSynchronize");
}

std::shared_ptr<void> CudaBackend::make_stream() {
  CUstream_st* stream = nullptr;
  check(Current(*context_)->create_stream(&stream, non_blocking), "cuStreamCreate");
  return {stream, [context = context_](CUstream_st* old) {
            clean_up(*context, [&](const Current& cuda) { cuda->destroy_stream(old); });
          }};
}

std::shared_ptr<Backend> CudaBackend::make_staging_backend() {
  return make_driver_backend(context_, Kind::mapped);
}

Reach CudaBackend::reach(const Backend& other) const noexcept {
  const auto* const peer = dynamic_cast<const CudaBackend*>(&other);
  if (peer == nullptr) return {};
  const bool is_near = peer->context_ == context_;
  const bool is_visible = is_near || peer->is_on_host();
  return {.copies = true, .kernels = is_visible && peer->device_offset_ == 0, .streams = is_near};
}

void CudaBackend::follow(Stream stream, Backend& other, Stream others_stream) {
  const auto* const peer = dynamic_cast<const CudaBackend*>(&other);
  if (peer == nullptr) return Backend::follow(stream, other, others_stream);
  const Event event(peer->context_, others_stream);
  const Current cuda(*context_);
  check(cuda->wait_for_event(open_stream(stream), event.native(), 0), "cuStreamWaitEvent");
}

}  // namespace berth::detail::cu
