#pragma once

#include <memory>
#include <mutex>
#include <unordered_set>

#include <berth/backend.hpp>
#include <berth/opencl.hpp>

#include "backends/opencl/context.hpp"

namespace berth::detail::cl {

/// All of an OpenCL backend but where its segments come from.
///
/// OpenCL forbids using a buffer while one of its sub-buffers is in use. Some block is always in use, so no
/// command ever names a segment: it names a sub-buffer of just the range that it touches.
class OpenClBackend : public Backend {
 public:
  [[nodiscard]] Context& context() const noexcept { return *context_; }
  [[nodiscard]] cl_command_queue queue(Stream stream) const noexcept {
    return stream.is_default() ? queue_.get() : static_cast<cl_command_queue>(stream.native());
  }

  void copy(Location to, Location from, std::size_t bytes, Stream stream) final;
  void fill(Location to, std::byte value, std::size_t bytes, Stream stream) final;
  void write(Location to, const void* from, std::size_t bytes, Stream stream) final;
  void read(void* to, Location from, std::size_t bytes, Stream stream) final;
  void check_outside_memory(const void* memory, std::size_t bytes) final;
  ResolvedStream resolve(Stream stream) final;
  std::unique_ptr<Fence> record(Stream stream) final;
  void synchronize(Stream stream) final;
  std::shared_ptr<void> make_stream() final;
  std::shared_ptr<Backend> make_staging_backend() final;
  void* open_block(Location location, std::size_t bytes) final;
  void close_block(void* block) noexcept final;
  void* map(void* block, std::size_t bytes, Access access, Stream stream) final;
  void unmap(void* block, void* mapped, Stream stream) final;
  void upload(Location to, const void* from, std::size_t bytes, Stream stream) final;
  void download(void* to, Location from, std::size_t bytes, Stream stream) final;
  bool convert(Location to, ScalarType to_type, Location from, ScalarType from_type, std::size_t count,
               Stream stream) final;
  [[nodiscard]] Reach reach(const Backend& other) const noexcept final;
  void follow(Stream stream, Backend& other, Stream others_stream) final;

 protected:
  OpenClBackend(BackendTraits traits, std::shared_ptr<Context> context, cl_command_queue queue);

  /// The traits that follow from the device. Set `total_bytes` next.
  [[nodiscard]] static BackendTraits traits_of(const Context& context, bool is_host_visible);
  /// A part of a buffer, or of a sub-buffer's parent: there are no sub-buffers of sub-buffers.
  [[nodiscard]] static Owned<cl_mem> sub_buffer(Location location, std::size_t bytes);

  /// Hands a segment out, with the reference that `take_back` returns.
  [[nodiscard]] void* give_out(Owned<cl_mem> segment);
  [[nodiscard]] Owned<cl_mem> take_back(void* segment);

 private:
  /// A range as a command may name it.
  struct Window {
    cl_mem buffer = nullptr;
    std::size_t offset = 0;
    Owned<cl_mem> owner{};
  };

  [[nodiscard]] Window window(Location location, std::size_t bytes);

  void transfer_out(void* to, Location from, std::size_t bytes, Stream stream, cl_bool blocking);

  std::shared_ptr<Context> context_;
  Owned<cl_command_queue> queue_;
  std::mutex mutex_;
  std::unordered_set<void*> segments_;
};

// The two sources of segments. `queue` becomes the backend's default stream.

/// Each segment is a new buffer.
[[nodiscard]] std::shared_ptr<Backend> make_buffer_backend(const std::shared_ptr<Context>& context,
                                                           cl_command_queue queue, opencl::Kind kind);
/// Each segment is a part of the caller's buffer.
[[nodiscard]] std::shared_ptr<Backend> make_region_backend(const std::shared_ptr<Context>& context,
                                                           cl_command_queue queue, cl_mem buffer);

}  // namespace berth::detail::cl
