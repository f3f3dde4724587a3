#pragma once

#include <cstddef>
#include <memory>

#include <berth/allocator_interface.hpp>

BERTH_BEGIN_API
namespace berth {

/// The base for wrapping a whole allocator, to count, log or limit what it does. Override the `do_` members
/// of interest, and call these versions from them. Overrides must be thread-safe.
///
/// `do_allocate` and `do_deallocate` see every block: `make_handle`, `deep_copy`, `reallocate` and the end
/// of a Handle all go through them. A bound block may be freed at another address than it was given. One
/// that is spilled or asleep by then has an address that only names it: see `has_bytes`.
///
/// Statistics, pools, streams, the pressure callback and the error handler are the upstream allocator's,
/// shared by all its wrappers. A wrapper's Handle that ends while its block is being moved waits for that
/// move.
///
/// Handles keep a wrapper alive if a `std::shared_ptr` owns it. Any other wrapper must outlive them.
class ForwardingAllocator : public AllocatorInterface,
                            public std::enable_shared_from_this<ForwardingAllocator> {
 public:
  /// Throws `Error` with `invalid_argument` if `upstream` is null.
  explicit ForwardingAllocator(std::shared_ptr<AllocatorInterface> upstream);

  [[nodiscard]] const std::shared_ptr<AllocatorInterface>& upstream() const noexcept { return upstream_; }

 protected:
  [[nodiscard]] void* do_allocate(std::size_t bytes, const AllocateOptions& options) override;
  std::size_t do_deallocate(void* pointer) noexcept override;
  /// Declines, so that a wrapper which counts bytes stays right. `try_resize` then always fails. To opt in,
  /// call `resize_upstream`.
  [[nodiscard]] bool do_resize(void* pointer, std::size_t bytes) override;
  void do_bind(void* pointer, Handle& handle) override;
  [[nodiscard]] void* do_unbind(Handle& handle) override;
  RebalanceResult do_rebalance(const RebalanceOptions& options) override;
  std::size_t do_trim(const TrimOptions& options) override;

  /// False for a spilled or sleeping block on its way through `do_deallocate`, whose pointer must not be read
  /// or written.
  [[nodiscard]] bool has_bytes(const void* pointer) const noexcept;
  [[nodiscard]] bool resize_upstream(void* pointer, std::size_t bytes);

 private:
  [[nodiscard]] Handle do_make_handle(std::size_t bytes, const AllocateOptions& options) final;
  [[nodiscard]] std::shared_ptr<AllocatorInterface> as_wrapper() noexcept final;

  std::shared_ptr<AllocatorInterface> upstream_;
};

}  // namespace berth
BERTH_END_API
