#pragma once

#include <cstdint>
#include <memory>

#include <berth/backend.hpp>

#include "backends/cuda/context.hpp"

namespace berth::detail::cu {

enum class Kind : std::uint8_t { device, managed, pinned, mapped };

/// All of a CUDA backend but where its segments come from.
class CudaBackend : public Backend {
 public:
  /// What the driver promises for every kind of allocation.
  static constexpr std::size_t least_alignment = 256;

  [[nodiscard]] static BackendTraits traits_of(const Context& context, Kind kind);

  [[nodiscard]] const std::shared_ptr<Context>& context() const noexcept { return context_; }
  [[nodiscard]] Kind kind() const noexcept { return kind_; }
  [[nodiscard]] bool is_on_host() const noexcept { return kind_ == Kind::pinned || kind_ == Kind::mapped; }
  void prefetch(Location location, std::size_t bytes, bool to_host, Stream stream);

  void copy(Location to, Location from, std::size_t bytes, Stream stream) final;
  void fill(Location to, std::byte value, std::size_t bytes, Stream stream) final;
  void write(Location to, const void* from, std::size_t bytes, Stream stream) final;
  void read(void* to, Location from, std::size_t bytes, Stream stream) final;
  void check_outside_memory(const void* memory, std::size_t bytes) final;
  ResolvedStream resolve(Stream stream) final;
  std::unique_ptr<Fence> record(Stream stream) final;
  void synchronize(Stream stream) final;
  void synchronize_device() final { context_->synchronize(); }
  std::shared_ptr<void> make_stream() final;
  std::shared_ptr<Backend> make_staging_backend() final;
  void upload(Location to, const void* from, std::size_t bytes, Stream stream) final;
  void download(void* to, Location from, std::size_t bytes, Stream stream) final;
  bool copy_batch(std::span<const Transfer> transfers, Stream stream) final;
  bool convert(Location to, ScalarType to_type, Location from, ScalarType from_type, std::size_t count,
               Stream stream) final;
  [[nodiscard]] Reach reach(const Backend& other) const noexcept final;
  void copy_between(const Backend& to_backend, Location to, const Backend& from_backend, Location from,
                    std::size_t bytes, Stream stream) final;
  void follow(Stream stream, Backend& other, Stream others_stream) final;

 protected:
  CudaBackend(BackendTraits traits, std::shared_ptr<Context> context, Kind kind);

  /// For registered memory, which some systems show to the device at other addresses than to the host.
  void set_device_offset(Address offset) noexcept { device_offset_ = offset; }

 private:
  std::shared_ptr<Context> context_;
  Kind kind_;
  Address device_offset_ = 0;
};

}  // namespace berth::detail::cu
