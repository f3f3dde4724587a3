#include "backends/cuda/cuda.hpp"

#include <berth/cuda.hpp>

#include "backends/cuda/memory.hpp"
#include "core/internal/allocator_access.hpp"

namespace berth {
namespace {

namespace cu = detail::cu;

cu::Kind kind_named(std::string_view name) {
  if (name == "managed") return cu::Kind::managed;
  if (name == "pinned") return cu::Kind::pinned;
  return name == "mapped" ? cu::Kind::mapped : cu::Kind::device;
}

std::shared_ptr<cu::Context> context_of(int device) {
  if (device < 0)
    throw Error(ErrorCode::invalid_argument,
                "a CUDA device cannot have the number " + std::to_string(device));
  return cu::Context::of(static_cast<std::uint64_t>(device));
}

}  // namespace

BackendInfo detail::cuda_backend() {
  return {.name = "cuda",
          .summary = "an NVIDIA GPU's memory, on the context that the CUDA runtime uses",
          .options = {{.name = "device",
                       .type = OptionType::count,
                       .default_value = "0",
                       .help = "its number, as cudaSetDevice takes it"},
                      {.name = "kind",
                       .type = OptionType::choice,
                       .default_value = "device",
                       .help = "managed pages migrate; pinned and mapped are page-locked host memory",
                       .choices = {"device", "managed", "pinned", "mapped"}}},
          .make =
              [](const Options& options) {
                return cu::make_driver_backend(cu::Context::of(options.count("device")),
                                               kind_named(options.text("kind")));
              },
          .devices = cu::list_devices};
}

std::shared_ptr<Backend> cuda::register_host_memory(Region region, int device) {
  return cu::make_region_backend(context_of(device), cu::Kind::mapped, std::move(region));
}

std::shared_ptr<Backend> cuda::make_backend(Region device_memory, int device) {
  return cu::make_region_backend(context_of(device), cu::Kind::device, std::move(device_memory));
}

void detail::prefetch_operand(const Operand& operand, cuda::Side side, Stream stream) {
  if (operand.bytes == 0) return;
  auto* const backend = dynamic_cast<cu::CudaBackend*>(device_of(operand));
  if (backend == nullptr || backend->kind() != cu::Kind::managed)
    throw Error(ErrorCode::unsupported, "only the memory of a backend 'cuda:kind=managed' can be prefetched");
  with_held_operand(operand, stream, [&](Location start) {
    backend->prefetch(start, operand.bytes, side == cuda::Side::host, stream);
  });
}

}  // namespace berth
