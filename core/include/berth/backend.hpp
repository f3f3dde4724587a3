#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include <berth/location.hpp>
#include <berth/size.hpp>
#include <berth/stream.hpp>

namespace berth {

/// Something that only some backends can do, and that a policy may need.
enum class Feature {
  copy,   ///< Copying, filling, reading and writing its memory.
  remap,  ///< Moving pages to other addresses without copying them.
};

/// What the core must know about a backend. The defaults describe ordinary host memory.
struct BackendTraits {
  std::string kind = "host";                     ///< The registry picks a policy's factory by this.
  std::vector<Feature> features{Feature::copy};  ///< What it can do.
  std::size_t alignment = 64;                    ///< The least alignment of any block.
  std::size_t segment_alignment = 64;            ///< What pools should ask for, to place by offset alone.
  std::size_t max_segment_bytes = unlimited;     ///< The most that one `allocate` can give.
  std::size_t total_bytes = unlimited;           ///< All that it has, where that is known.
  bool is_region = false;          ///< `total_bytes` is a caller's region: the default capacity.
  bool holds_bytes = true;         ///< False where there are addresses but no memory.
  bool host_accessible = true;     ///< The host may dereference a block's pointer.
  bool addressable = true;         ///< A block is segment + offset; if not, see `open_block`.
  bool overlapping_copies = true;  ///< `copy` works like `memmove`.
  bool asynchronous = false;       ///< Work runs on streams; see `record`.
  bool survives_fork = true;       ///< A forked child may go on using it.

  [[nodiscard]] bool has(Feature feature) const noexcept;
};

/// Where bytes come from, and how they are copied and ordered. For host memory, override `allocate` and
/// `deallocate` only.
///
/// Every member must be thread-safe, and none may call the allocator that it serves, whose lock may be
/// held. A failure is an `Error` with `backend_failure`, or `device_lost` if the device is gone for good.
class Backend {
 public:
  /// Throws `Error` with `invalid_argument` if an alignment is not a power of two.
  explicit Backend(BackendTraits traits = {});
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  [[nodiscard]] const BackendTraits& traits() const noexcept { return traits_; }

  /// Returns a segment of `bytes` at a multiple of `alignment`, or null if there is no memory.
  [[nodiscard]] virtual void* allocate(std::size_t bytes, std::size_t alignment) = 0;
  /// Takes a segment back. Work that is already enqueued on `stream` may still be using it.
  virtual void deallocate(void* segment, std::size_t bytes, Stream stream) = 0;

  /// Enqueues a copy within this backend. The ranges overlap only if the traits allow it.
  /// If it throws anything but `device_lost`, it must have written nothing.
  virtual void copy(Location to, Location from, std::size_t bytes, Stream stream);
  /// Enqueues setting every byte to `value`.
  virtual void fill(Location to, std::byte value, std::size_t bytes, Stream stream);
  /// Copies from the host after the work on `stream`, and returns when that is done.
  virtual void write(Location to, const void* from, std::size_t bytes, Stream stream);
  /// Copies to the host after the work on `stream`, and returns when that is done.
  virtual void read(void* to, Location from, std::size_t bytes, Stream stream);

  /// For backends that are not addressable: makes the object that users hold, such as a sub-buffer.
  [[nodiscard]] virtual void* open_block(Location location, std::size_t bytes);
  /// Drops what `open_block` made. Work that is already enqueued may still be using it.
  virtual void close_block(void* block) noexcept;

  /// The lasting identity of a stream other than the default one; never 0. By default, its handle.
  [[nodiscard]] virtual StreamId identify(Stream stream);
  /// For asynchronous backends: marks the work enqueued on `stream` so far.
  [[nodiscard]] virtual std::unique_ptr<Fence> record(Stream stream);
  /// Waits on the host for the work enqueued on `stream` so far.
  virtual void synchronize(Stream stream);

 private:
  [[nodiscard]] std::byte* host_address(Location location) const;

  BackendTraits traits_;
};

}  // namespace berth
