#include "core/src/moving/brief_holds.hpp"

#include <chrono>
#include <utility>

namespace berth::detail {
namespace {

/// A scope may be stuck behind a wrapper's own mutex, which the waiting thread holds.
constexpr std::chrono::seconds patience{1};

}  // namespace

BriefHolds::Scope::Scope(BriefHolds& holds) noexcept
    : holds_(holds), outer_(std::exchange(innermost(), this)) {
  holds_.open_.fetch_add(1);
}

BriefHolds::Scope::~Scope() {
  innermost() = outer_;
  holds_.close();
}

BriefHolds::Pause::Pause(BriefHolds& holds) noexcept
    : holds_(holds), paused_(std::exchange(innermost(), nullptr)) {
  for (const Scope* scope = paused_; scope != nullptr; scope = scope->outer_) {
    if (&scope->holds_ == &holds_) holds_.close();
  }
}

BriefHolds::Pause::~Pause() {
  innermost() = paused_;
  for (const Scope* scope = paused_; scope != nullptr; scope = scope->outer_) {
    if (&scope->holds_ == &holds_) holds_.open_.fetch_add(1);
  }
}

bool BriefHolds::wait_for_one(AllocatorLock& lock, std::uint64_t seen) const {
  if (open_.load() <= 0) return ended() != seen;
  const Unlocked unlocked(lock);
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (Backoff backoff; ended() == seen; backoff.pause()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
  }
  return true;
}

BriefHolds::Scope*& BriefHolds::innermost() noexcept {
  static thread_local Scope* scope = nullptr;
  return scope;
}

void BriefHolds::close() noexcept {
  ended_.fetch_add(1);
  open_.fetch_sub(1);
}

}  // namespace berth::detail
