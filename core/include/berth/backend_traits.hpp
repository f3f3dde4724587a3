#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include <berth/size.hpp>

BERTH_BEGIN_API
namespace berth {

/// Something that only some backends can do, and that a policy may need.
enum class Feature {
  copy,   ///< Copying, filling, reading and writing its memory.
  remap,  ///< Moving pages to other addresses without copying them: `Backend::reserve`.
  pool,   ///< `Backend::make_pool`.
  map,    ///< Showing the host a block that is no address, with no copy: `Backend::map`.
};

/// What the core must know about a backend. The defaults describe ordinary host memory.
struct BackendTraits {
  std::string kind = "host";                     ///< The registry picks a policy's factory by this.
  std::vector<Feature> features{Feature::copy};  ///< What it can do.
  std::size_t alignment = 64;                    ///< The least alignment of any block.
  std::size_t segment_alignment = 64;            ///< What pools should ask for, to place by offset alone.
  std::size_t max_segment_bytes = unlimited;     ///< The most that one `allocate` can give.
  std::size_t total_bytes = unlimited;           ///< All that it has, where that is known.
  bool is_region = false;             ///< `total_bytes` is a caller's region: the default capacity.
  bool holds_bytes = true;            ///< False where there are addresses but no memory.
  bool host_accessible = true;        ///< The host may dereference a block's pointer.
  bool addressable = true;            ///< A block is segment + offset; if not, see `open_block`.
  bool overlapping_copies = true;     ///< `copy` works like `memmove`.
  bool asynchronous = false;          ///< Work runs on streams; see `record`.
  bool survives_fork = true;          ///< A forked child may go on using it.
  std::size_t max_batch_copies = 0;   ///< The most transfers in one `copy_batch`.
  std::size_t max_batched_bytes = 0;  ///< A larger transfer is better off as a `copy` of its own.
  int device = 0;                     ///< Its device's number, as its driver counts them.
  bool managed = false;               ///< Its pages migrate between the host and the device by themselves.
  std::size_t least_page = 0;         ///< With `Feature::remap`: the smallest page, a power of two.
  bool has_costly_pages = false;      ///< Each page takes calls of its own, and a remap makes the host wait.
  bool host_needs_idle_device = false;  ///< The host may touch its memory only while no stream has work.

  [[nodiscard]] bool has(Feature feature) const noexcept;
};

}  // namespace berth
BERTH_END_API
