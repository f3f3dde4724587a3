#pragma once

#include <cstddef>
#include <memory>

#include <berth/backend.hpp>

namespace berth::bench {

/// A driver's own calls on one stream of a backend's device: the baselines of the device suites.
class RawDriver {
 public:
  RawDriver() = default;
  RawDriver(const RawDriver&) = delete;
  RawDriver& operator=(const RawDriver&) = delete;
  virtual ~RawDriver() = default;

  [[nodiscard]] virtual Stream stream() const = 0;
  /// The driver's quickest way to get memory for the stream.
  [[nodiscard]] virtual void* allocate(std::size_t bytes) = 0;
  virtual void free(void* memory) = 0;

  // These enqueue a copy. The device's memory is in the backend's currency.
  virtual void copy(void* to, void* from, std::size_t bytes) = 0;
  virtual void upload(void* to, const void* from, std::size_t bytes) = 0;
  virtual void download(void* to, void* from, std::size_t bytes) = 0;
  virtual void finish() = 0;
};

/// For a CUDA or an OpenCL backend.
[[nodiscard]] std::unique_ptr<RawDriver> raw_driver_of(const Backend& backend);

}  // namespace berth::bench
