#pragma once

#include <berth/error.hpp>

#include "core/internal/text.hpp"
#include "core/internal/tier.hpp"

namespace berth::detail {

/// What the tiers share: counting against the limit, and saying why a block is refused.
class LimitedTier : public Tier {
 public:
  using Tier::Tier;

  /// A part of the limit, which goes back when this ends.
  class Share {
   public:
    /// This and `add` throw `OutOfMemory`.
    Share(LimitedTier& tier, std::size_t bytes) : tier_(tier) { add(bytes); }
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;
    ~Share() { tier_.remove_held(bytes_); }

    void add(std::size_t bytes) {
      if (bytes > tier_.room()) tier_.refuse_as_full();
      tier_.add_held(bytes);
      bytes_ += bytes;
    }

   private:
    LimitedTier& tier_;
    std::size_t bytes_ = 0;
  };

  [[noreturn]] void refuse(const std::string& cause) const {
    throw OutOfMemory("the tier " + quote(name()) + " " + cause);
  }
  [[noreturn]] void refuse_as_full() const { refuse("is full at its limit of " + format_size(limit())); }
};

}  // namespace berth::detail
