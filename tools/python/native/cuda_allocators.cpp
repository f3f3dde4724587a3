#include "tools/python/native/cuda_allocators.hpp"

#include <algorithm>

#include "backends/cuda/memory.hpp"
#include "backends/cuda/streams.hpp"
#include "core/internal/allocator_access.hpp"
#include "core/internal/files.hpp"
#include "core/internal/runtime_access.hpp"
#include "core/internal/tensor_access.hpp"
#include "tools/python/native/job_member.hpp"
#include "tools/python/native/origins.hpp"

namespace berth::python {
namespace {

namespace cu = detail::cu;

/// Both runtimes give this much, and kernels written for them count on it.
constexpr std::size_t runtimes_alignment = 512;
/// Programs take turns among a few streams, and asking the driver takes as long as the rest of a call.
constexpr std::size_t lasting_streams_kept = 8;

cu::Context& context_of(const PythonAllocator& allocator) noexcept {
  return *static_cast<const cu::CudaBackend&>(*allocator->backend()).context();
}

void* allocate_on(const PythonAllocator& allocator, std::size_t bytes, const ResolvedStream& stream) {
  void* const block = with_origin(
      *allocator.memory, [&] { return detail::allocate_for_runtime(*allocator.memory, bytes, stream); });
  note_for_job(allocator, bytes);
  return block;
}

}  // namespace

CudaAllocators::CudaAllocators(const std::string& policy, bool counts_for_job)
    : policy_(Spec::parse(policy)), counts_for_job_(counts_for_job) {
  require_native_policy(policy);
  // A wrong spec is told now, with a backend that stands for CUDA's and starts no driver.
  struct Likeness final : Backend {
    Likeness() : Backend({.kind = "cuda", .features = {Feature::copy, Feature::remap, Feature::pool}}) {}
    void* allocate(std::size_t /*bytes*/, std::size_t /*alignment*/) override { return nullptr; }
    void deallocate(void* /*segment*/, std::size_t /*bytes*/, Stream /*stream*/) override {}
  };
  static_cast<void>(Options(policy_, registry().policy(Likeness(), policy_.name).options));
}

const PythonAllocator& CudaAllocators::make(int device) {
  if (device < 0 || device >= most_devices)
    throw Error(ErrorCode::unavailable, "there is no CUDA device " + std::to_string(device));
  const auto index = static_cast<std::size_t>(device);
  const std::lock_guard guard(mutex_);
  if (owned_[index] != nullptr) return *owned_[index];
  const std::shared_ptr<Backend> backend =
      cu::make_driver_backend(cu::Context::of(index), cu::Kind::device, runtimes_alignment);
  auto allocator =
      std::make_unique<PythonAllocator>(backend, "cuda:" + std::to_string(device), spec_for(device), true);
  detail::keep_memory_with_streams(*allocator->memory, registry().policy(*backend, policy_.name));
  detail::count_for_runtime(*allocator->memory);
  apply_settings(device, *allocator);
  if (counts_for_job_) count_for_job(*allocator, device);
  owned_[index] = std::move(allocator);
  has_several_ = first_ != nullptr;
  if (!has_several_) first_ = owned_[index].get();
  devices_end_ = std::max(devices_end_.load(), device + 1);
  return *(published_[index] = owned_[index].get());
}

void CudaAllocators::set_share(int device, double share) {
  const std::lock_guard guard(mutex_);
  shares_[device] = share;
  if (const PythonAllocator* const allocator = find(device)) apply_settings(device, *allocator);
}

void CudaAllocators::synchronize_through(int (*wait)()) {
  const std::lock_guard guard(mutex_);
  wait_ = wait;
  for_each([&](int device, const PythonAllocator& allocator) { apply_settings(device, allocator); });
}

void CudaAllocators::bind_through(void (*bind_more)()) {
  const std::lock_guard guard(mutex_);
  bind_more_ = bind_more;
  for_each([&](int device, const PythonAllocator& allocator) { apply_settings(device, allocator); });
}

void CudaAllocators::apply_settings(int device, const PythonAllocator& allocator) const {
  if (bind_more_ != nullptr) detail::bind_for_runtime(*allocator.memory, bind_more_, {});
  if (wait_ != nullptr) context_of(allocator).synchronize_through(wait_);
  const auto share = shares_.find(device);
  if (share == shares_.end()) return;
  const auto total = static_cast<double>(allocator->backend()->traits().total_bytes);
  const std::size_t limit = share->second < 1 ? static_cast<std::size_t>(share->second * total) : unlimited;
  detail::limit_capacity(*allocator.memory, limit);
  if (detail::counted_stats(*allocator.memory).reserved_bytes > limit) allocator->trim({.keep_bytes = limit});
}

std::string CudaAllocators::spec_for(int device) const {
  Spec spec = policy_;
  if (const std::string* const record = spec.find("record"))
    spec.set("record", detail::with_tag(*record, "cuda" + std::to_string(device)));
  return to_string(spec);
}

void* CudaAllocators::allocate(int device, std::size_t bytes, Stream stream) {
  const PythonAllocator& allocator = at(device);
  if (const std::optional<ResolvedStream> known = detail::resolve_unless_captured(*allocator.memory, stream))
    return allocate_on(allocator, bytes, *known);
  void* const block =
      with_origin(*allocator.memory, [&] { return allocator->allocate(bytes, {.stream = stream}); });
  note_for_job(allocator, bytes);
  return block;
}

void* CudaAllocators::allocate_trusting_stream(int device, std::size_t bytes, Stream stream, bool lasts) {
  const PythonAllocator& allocator = at(device);
  if (stream.is_default()) return allocate_on(allocator, bytes, {});
  static thread_local std::array<ResolvedStream, lasting_streams_kept> lasting;
  for (const ResolvedStream& known : lasting) {
    if (stream == known.stream) return allocate_on(allocator, bytes, known);
  }
  const std::optional<ResolvedStream> known = cu::identify_stream(context_of(allocator), stream);
  if (!known) return allocate(device, bytes, stream);
  if (lasts) {
    std::shift_right(lasting.begin(), lasting.end(), 1);
    lasting.front() = *known;
  }
  return allocate_on(allocator, bytes, *known);
}

bool CudaAllocators::try_deallocate(void* block) const noexcept {
  const PythonAllocator* const first = first_;
  if (first == nullptr) return false;
  bool is_freed = detail::free_for_runtime(*first->memory, block);
  if (is_freed || !has_several_) return is_freed;
  for_each([&](int /*device*/, const PythonAllocator& allocator) {
    is_freed = is_freed || (&allocator != first && detail::free_for_runtime(*allocator.memory, block));
  });
  return is_freed;
}

void CudaAllocators::deallocate(void* block) const noexcept {
  // Any of them can report a block that is none's.
  if (block != nullptr && !try_deallocate(block)) (*first_)->deallocate(block);
}

std::optional<int> CudaAllocators::device_of(const void* block) const noexcept {
  std::optional<int> home;
  for_each([&](int device, const PythonAllocator& allocator) {
    if (!home && allocator->owns(block)) home = device;
  });
  return home;
}

bool CudaAllocators::record_stream(const void* block, Stream stream, std::optional<int> streams_device) {
  const std::optional<int> device = device_of(block);
  if (!device) return false;
  const PythonAllocator& home = at(*device);
  const auto record_on = [&](int /*device*/, const PythonAllocator& owner) {
    // A stream that is being captured does no work yet, on any device.
    const auto far = &owner != &home ? detail::resolve_unless_captured(*owner.memory, stream) : std::nullopt;
    far ? detail::record_far_stream(*home.memory, block, *owner->backend(), far->stream)
        : home->record_stream(block, stream);
  };
  // Every device's default stream has the same handle, and PyTorch's hook does not say whose it means.
  if (!streams_device) streams_device = cu::device_of_stream(context_of(home), stream);
  streams_device ? record_on(*streams_device, at(*streams_device)) : for_each(record_on);
  return true;
}

}  // namespace berth::python
