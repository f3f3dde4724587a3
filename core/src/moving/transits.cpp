#include "core/src/moving/transits.hpp"

#include <chrono>
#include <utility>

namespace berth::detail {
namespace {

/// A scope may be stuck behind a wrapper's own mutex, which the waiting thread holds.
constexpr std::chrono::seconds patience{1};

}  // namespace

Transits::Scope::Scope(Transits& transits) noexcept
    : transits_(transits), outer_(std::exchange(innermost(), this)) {
  transits_.open_.fetch_add(1);
}

Transits::Scope::~Scope() {
  innermost() = outer_;
  transits_.close();
}

Transits::Pause::Pause(Transits& transits) noexcept
    : transits_(transits), paused_(std::exchange(innermost(), nullptr)) {
  for (const Scope* scope = paused_; scope != nullptr; scope = scope->outer_) {
    if (&scope->transits_ == &transits_) transits_.close();
  }
}

Transits::Pause::~Pause() {
  innermost() = paused_;
  for (const Scope* scope = paused_; scope != nullptr; scope = scope->outer_) {
    if (&scope->transits_ == &transits_) transits_.open_.fetch_add(1);
  }
}

bool Transits::wait_for_one(Lock& lock, std::uint64_t seen) const {
  if (open_.load() <= 0) return ended() != seen;
  const Unlocked unlocked(lock);
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (Backoff backoff; ended() == seen; backoff.pause()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
  }
  return true;
}

Transits::Scope*& Transits::innermost() noexcept {
  static thread_local Scope* scope = nullptr;
  return scope;
}

void Transits::close() noexcept {
  ended_.fetch_add(1);
  open_.fetch_sub(1);
}

}  // namespace berth::detail
