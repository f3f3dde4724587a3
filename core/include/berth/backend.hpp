#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include <berth/access.hpp>
#include <berth/backend_traits.hpp>
#include <berth/location.hpp>
#include <berth/scalar_type.hpp>
#include <berth/stream.hpp>

namespace berth::detail {
class PageableMemory;
class Staging;
}  // namespace berth::detail

BERTH_BEGIN_API
namespace berth {

/// What one backend can do with another's memory. With none of these, bytes go by way of the host.
struct Reach {
  bool copies = false;   ///< It can copy to and from it, with `copy_between`.
  bool kernels = false;  ///< Its kernels can use that memory in place. This implies `copies`.
  bool streams = false;  ///< A `Stream` means the same to both.
};

/// A driver's own pool, whose memory comes and goes in the order of a stream. Thread-safe.
class StreamOrderedPool {
 public:
  StreamOrderedPool() = default;
  StreamOrderedPool(const StreamOrderedPool&) = delete;
  StreamOrderedPool& operator=(const StreamOrderedPool&) = delete;
  virtual ~StreamOrderedPool() = default;

  /// Memory for later work on `stream`, or null if there is none.
  [[nodiscard]] virtual void* allocate(std::size_t bytes, std::size_t alignment, Stream stream) = 0;
  /// Frees it after the work so far on `stream`. The host does not wait.
  virtual void deallocate(void* segment, Stream stream) = 0;
  /// Gives the pool's idle memory back to the device.
  virtual void trim() = 0;
};

/// A range of addresses whose pages get memory when they need it. Offsets and sizes are multiples of its
/// page. Dropping it gives the addresses back. One thread uses it at a time, and it ends before its backend.
class PagedRange {
 public:
  PagedRange() = default;
  PagedRange(const PagedRange&) = delete;
  PagedRange& operator=(const PagedRange&) = delete;
  virtual ~PagedRange() = default;

  /// A multiple of the page.
  [[nodiscard]] virtual void* base() const noexcept = 0;
  /// Maps all of these pages, or none if there is no memory.
  [[nodiscard]] virtual bool map(std::size_t offset, std::size_t bytes) = 0;
  /// Work that is already enqueued on `stream` may still be using the pages. They count as unmapped even if
  /// it throws.
  virtual void unmap(std::size_t offset, std::size_t bytes, Stream stream) = 0;
  /// As `unmap` in `from` and `map` here, with the same memory. The two have one backend and one size of
  /// page. The contents need not be kept.
  virtual void remap(std::size_t offset, PagedRange& from, std::size_t from_offset, std::size_t bytes,
                     Stream stream) = 0;
  /// For a backend with `has_costly_pages`: as `map`, in pieces of `piece` bytes, of which the last may be
  /// shorter. A piece costs no more calls than a page, and is only ever unmapped whole.
  [[nodiscard]] virtual bool map_pieces(std::size_t offset, std::size_t bytes, std::size_t /*piece*/) {
    return map(offset, bytes);
  }
  /// As `remap`, but the contents are kept, and no work is using the pages. They are whole pieces. If it
  /// returns false or throws, both ranges are as they were. Without it, `reallocate` copies.
  [[nodiscard]] virtual bool move(std::size_t /*offset*/, PagedRange& /*from*/, std::size_t /*from_offset*/,
                                  std::size_t /*bytes*/) {
    return false;
  }
};

/// Where bytes come from, and how they are copied and ordered. For host memory, override `allocate` and
/// `deallocate` only. A device also needs the members under "Bytes" and "Streams"; the rest add speed.
///
/// Every member must be thread-safe, and none may call the allocator that it serves. One may wait for another
/// thread that frees a block there. A failure is an `Error` with `backend_failure`, or `device_lost` if the
/// device is gone for good.
class Backend {
 public:
  /// Throws `Error` with `invalid_argument` if an alignment is not a power of two.
  explicit Backend(BackendTraits traits = {});
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend();

  [[nodiscard]] const BackendTraits& traits() const noexcept { return traits_; }

  /// Returns a segment of `bytes` at a multiple of `alignment`, or null if there is no memory.
  [[nodiscard]] virtual void* allocate(std::size_t bytes, std::size_t alignment) = 0;
  /// Takes a segment back. Work that is already enqueued on `stream` may still be using it.
  virtual void deallocate(void* segment, std::size_t bytes, Stream stream) = 0;

  // Bytes.

  /// Enqueues a copy within this backend. The ranges overlap only if the traits allow it.
  /// If it throws anything but `device_lost`, it must have written nothing.
  virtual void copy(Location to, Location from, std::size_t bytes, Stream stream);
  /// Enqueues setting every byte to `value`.
  virtual void fill(Location to, std::byte value, std::size_t bytes, Stream stream);
  /// Copies from the host after the work on `stream`, and returns when that is done.
  virtual void write(Location to, const void* from, std::size_t bytes, Stream stream);
  /// Copies to the host after the work on `stream`, and returns when that is done.
  virtual void read(void* to, Location from, std::size_t bytes, Stream stream);

  /// Throws `Error` with `invalid_argument` if it can tell that memory from outside Berth is not of its kind,
  /// or has fewer `bytes`.
  virtual void check_outside_memory(const void* memory, std::size_t bytes);

  // Streams, for asynchronous backends.

  /// Checks that a stream can take work, and identifies it. By default its handle is its id.
  [[nodiscard]] virtual ResolvedStream resolve(Stream stream);
  /// Marks the work enqueued on `stream` so far. The fence may outlive the backend.
  [[nodiscard]] virtual std::unique_ptr<Fence> record(Stream stream);
  /// Waits on the host for the work enqueued on `stream` so far.
  virtual void synchronize(Stream stream);
  /// A new stream's own handle, for tools that know no driver; or null if it cannot make one. Dropping it
  /// destroys the stream, which must be before the backend ends.
  [[nodiscard]] virtual std::shared_ptr<void> make_stream();

  // Blocks, for backends that are not addressable.

  /// Makes the object that users hold, such as a sub-buffer. The core may keep it for a later block.
  [[nodiscard]] virtual void* open_block(Location location, std::size_t bytes);
  /// Drops what `open_block` made. Work that is already enqueued may still be using it.
  virtual void close_block(void* block) noexcept;
  /// Waits for `stream`, and gives the host a block's first `bytes` until `unmap`.
  [[nodiscard]] virtual void* map(void* block, std::size_t bytes, Access access, Stream stream);
  /// Returns when any stream may use the block again.
  virtual void unmap(void* block, void* mapped, Stream stream);

  // Speed.

  /// As `write` and `read`, but they may return once the copy is enqueued.
  virtual void upload(Location to, const void* from, std::size_t bytes, Stream stream);
  virtual void download(void* to, Location from, std::size_t bytes, Stream stream);
  /// As `copy` for each, in one driver call, or returns false. No destination overlaps any other range.
  [[nodiscard]] virtual bool copy_batch(std::span<const Transfer> transfers, Stream stream);
  /// Enqueues a kernel that does `convert_scalar` on each element, or returns false if it has none.
  [[nodiscard]] virtual bool convert(Location to, ScalarType to_type, Location from, ScalarType from_type,
                                     std::size_t count, Stream stream);
  /// By default a backend reaches itself alone.
  [[nodiscard]] virtual Reach reach(const Backend& other) const noexcept;
  /// As `copy`, where an end belongs to a backend that this one reaches. By default, `copy`.
  virtual void copy_between(const Backend& to_backend, Location to, const Backend& from_backend,
                            Location from, std::size_t bytes, Stream stream);
  /// Makes later work on `stream` wait for the work so far on a stream of `other`. By default the host waits.
  virtual void follow(Stream stream, Backend& other, Stream others_stream);
  /// A new backend of host memory that this one's kernels reach, for `copy` to stage in; or null.
  /// Its default stream must not wait for this one's work.
  [[nodiscard]] virtual std::shared_ptr<Backend> make_staging_backend();
  /// For backends with `Feature::pool`.
  [[nodiscard]] virtual std::unique_ptr<StreamOrderedPool> make_pool();
  /// For backends with `Feature::remap`. Null if there are no such addresses to be had.
  [[nodiscard]] virtual std::unique_ptr<PagedRange> reserve(std::size_t bytes, std::size_t page);
  /// As `fill` with 0, in a segment of this backend's own, where it may leave untouched pages so.
  virtual void clear(Location to, std::size_t bytes, Stream stream);

  // The whole device.

  /// Waits on the host for the work on every stream, destroyed ones too. An asynchronous backend needs it
  /// only under PyTorch or CuPy, or with `host_needs_idle_device`.
  virtual void synchronize_device();
  /// About how much more the device could give just now, or `unlimited` if that is not known. It is a hint:
  /// a larger request is still tried.
  [[nodiscard]] virtual std::size_t device_room();

 private:
  friend class detail::PageableMemory;
  friend class detail::Staging;

  [[nodiscard]] std::byte* host_address(Location location) const;

  BackendTraits traits_;
  std::unique_ptr<detail::Staging> staging_;
  detail::PageableMemory* pageable_ = nullptr;
};

}  // namespace berth
BERTH_END_API
