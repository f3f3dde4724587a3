#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>

#include "core/internal/spin_lock.hpp"

namespace berth::detail {

/// The free parts of a tier's storage. Bytes there need not be in one run, so it never fragments.
/// One thread at a time adds, removes and takes, while any may end a lease.
class Extents {
 public:
  using Runs = std::map<std::uint64_t, std::size_t>;  ///< Lengths, by start.

  /// Runs that go back when this ends, which needs no heap.
  class Lease {
   public:
    explicit Lease(Extents& owner) noexcept : owner_(&owner) {}
    Lease(Lease&&) noexcept = default;
    Lease& operator=(Lease&&) = delete;
    ~Lease() { owner_->give_back(runs_); }

    [[nodiscard]] const Runs& runs() const noexcept { return runs_; }

    /// Calls `visit(start, bytes before it, length)` for the runs of the first `bytes`.
    template <class Visitor>
    void for_each(std::size_t bytes, Visitor visit) const {
      std::size_t done = 0;
      for (const auto& [start, length] : runs_) {
        visit(start, done, std::min(length, bytes - done));
        done += length;
      }
    }

   private:
    friend class Extents;

    Extents* owner_;
    Runs runs_;
  };

  /// Sizes are multiples of this, to keep copies aligned.
  static constexpr std::size_t grain = 64;

  void add(std::uint64_t start, std::size_t bytes);
  /// Removes this very run if it is free.
  [[nodiscard]] bool remove(std::uint64_t start, std::size_t bytes) noexcept;
  [[nodiscard]] std::size_t free_bytes() const noexcept;
  /// That many must be free.
  [[nodiscard]] Lease take(std::size_t bytes);
  /// In one run, at a multiple of `alignment`. The lease is empty if there is no such run. O(runs).
  [[nodiscard]] Lease take_run(std::size_t bytes, std::size_t alignment);

 private:
  void give_back(Runs& runs) noexcept;

  mutable SpinLock lock_;
  Runs free_;
  std::size_t free_bytes_ = 0;
};

}  // namespace berth::detail
