#pragma once

#include <cstddef>
#include <functional>

#include <berth/placement.hpp>

namespace berth::detail {

/// What Berth's own policies may ask of their source beyond `SegmentSource`. A *piece* is a run of pages that
/// the backend maps as one, and that must be unmapped whole.
class CoreSource : public SegmentSource {
 public:
  /// Null for a source that has passed through the plugin ABI.
  [[nodiscard]] static CoreSource* of(SegmentSource& source) noexcept {
    return dynamic_cast<CoreSource*>(&source);
  }

  [[nodiscard]] virtual bool has_costly_pages() const noexcept = 0;
  /// See `Backend::device_room`.
  [[nodiscard]] virtual std::size_t device_room() = 0;
  /// As `map`, in pieces of `piece` bytes. The last may be shorter.
  [[nodiscard]] virtual bool map_pieces(const Pages& pages, std::size_t piece) = 0;

  /// Runs work that takes long, such as a solver, off the allocator's spin lock.
  virtual void run_slow_work(const std::function<void()>& work) { work(); }
  /// For assertions: whether this thread is off that lock.
  [[nodiscard]] virtual bool may_block() const noexcept { return true; }

 protected:
  ~CoreSource() = default;
};

}  // namespace berth::detail
