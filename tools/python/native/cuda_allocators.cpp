#include "tools/python/native/cuda_allocators.hpp"

#include "backends/cuda/memory.hpp"
#include "backends/cuda/streams.hpp"
#include "core/internal/allocator_access.hpp"
#include "core/internal/files.hpp"
#include "tools/python/native/job_member.hpp"

namespace berth::python {
namespace {

namespace cu = detail::cu;

/// Both runtimes give this much, and kernels written for them count on it.
constexpr std::size_t runtimes_alignment = 512;

const cu::Context& context_of(const PythonAllocator& allocator) noexcept {
  return *static_cast<const cu::CudaBackend&>(*allocator->backend()).context();
}

void* allocate_on(const PythonAllocator& allocator, std::size_t bytes, const ResolvedStream& stream) {
  void* const block = detail::allocate_for_runtime(*allocator.memory, bytes, stream);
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
      std::make_unique<PythonAllocator>(backend, "cuda:" + std::to_string(device), spec_for(device));
  detail::keep_memory_with_streams(*allocator->memory, registry().policy(*backend, policy_.name));
  if (counts_for_job_) count_for_job(*allocator, device);
  owned_[index] = std::move(allocator);
  has_several_ = first_ != nullptr;
  if (!has_several_) first_ = owned_[index].get();
  devices_end_ = std::max(devices_end_.load(), device + 1);
  return *(published_[index] = owned_[index].get());
}

std::string CudaAllocators::spec_for(int device) const {
  Spec spec = policy_;
  if (const std::string* const record = spec.find("record"))
    spec.set("record", detail::with_tag(*record, "cuda" + std::to_string(device)));
  return to_string(spec);
}

void* CudaAllocators::allocate(int device, std::size_t bytes, Stream stream) {
  const PythonAllocator& allocator = at(device);
  return allocate_on(allocator, bytes, detail::resolve_stream(*allocator.memory, stream));
}

void* CudaAllocators::allocate_trusting_stream(int device, std::size_t bytes, Stream stream, bool lasts) {
  const PythonAllocator& allocator = at(device);
  if (stream.is_default()) return allocate_on(allocator, bytes, {});
  static thread_local ResolvedStream lasting;
  if (stream == lasting.stream) return allocate_on(allocator, bytes, lasting);
  const std::optional<ResolvedStream> known = cu::identify_stream(stream);
  if (!known) return allocate(device, bytes, stream);
  if (lasts) lasting = *known;
  return allocate_on(allocator, bytes, *known);
}

void CudaAllocators::deallocate(void* block) const noexcept {
  if (block == nullptr) return;
  const PythonAllocator* const home = has_several_ ? home_of(block) : nullptr;
  // Any of them can report a block that is none's.
  (home != nullptr ? *home : *first_)->deallocate(block);
}

const PythonAllocator* CudaAllocators::home_of(const void* block) const noexcept {
  const PythonAllocator* home = nullptr;
  for_each([&](int /*device*/, const PythonAllocator& allocator) {
    if (home == nullptr && allocator->owns(block)) home = &allocator;
  });
  return home;
}

void CudaAllocators::record_stream(const void* block, Stream stream) {
  const PythonAllocator* const home = home_of(block);
  if (home == nullptr) return;
  const auto record_on = [&](int /*device*/, const PythonAllocator& owner) {
    if (&owner == home) return (*home)->record_stream(block, stream);
    detail::record_far_stream(*home->memory, block, *owner->backend(),
                              detail::resolve_stream(*owner.memory, stream).stream);
  };
  // Every device's default stream has the same handle, and PyTorch does not say whose it means.
  const std::optional<cu::Device> device = cu::device_of_stream(context_of(*home), stream);
  device ? record_on(*device, at(*device)) : for_each(record_on);
}

}  // namespace berth::python
