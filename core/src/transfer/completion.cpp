#include <cstdio>

#include <berth/completion.hpp>

#include "core/internal/allocator_access.hpp"
#include "core/src/engine/engine.hpp"

namespace berth {
namespace {

/// The copy's memory is let go next, so even after a failure the copy must have ended if that can be known.
void wait_for_end(Fence& fence) {
  try {
    fence.wait();
  } catch (...) {
    for (detail::Backoff backoff; !fence.is_reached();) backoff.pause();
    throw;
  }
}

}  // namespace

void Completion::DropEngine::operator()(detail::Engine* engine) const noexcept {
  engine->end_if(engine->bound_blocks().drop_hold());
}

template <class Call>
decltype(auto) Completion::call(Call fence_call) {
  if (engine_ == nullptr) return fence_call();
  return engine_->device().call([&](Backend& /*backend*/) { return fence_call(); });
}

Completion& Completion::operator=(Completion&& other) noexcept {
  Completion taken(std::move(other));
  std::swap(engine_, taken.engine_);
  std::swap(fence_, taken.fence_);
  std::swap(holds_, taken.holds_);
  std::swap(source_lifetime_, taken.source_lifetime_);
  std::swap(waits_, taken.waits_);
  return *this;
}

Completion::~Completion() {
  try {
    if (destructor_waits()) wait_for_end(*fence_);
  } catch (const std::exception& error) {
    engine_ != nullptr ? detail::give_up_on_device(*engine_)
                       : void(std::fprintf(stderr, "berth: a copy failed: %s\n", error.what()));
  }
}

bool Completion::is_done() {
  if (fence_ != nullptr && call([&] { return fence_->is_reached(); })) let_go();
  return fence_ == nullptr;
}

void Completion::wait() {
  if (fence_ != nullptr) call([&] { fence_->wait(); });
  let_go();
}

void Completion::hold_back(Stream stream) {
  if (fence_ != nullptr) call([&] { fence_->hold_back(stream); });
}

void Completion::let_go() noexcept {
  holds_ = {};
  fence_.reset();
  engine_.reset();
}

}  // namespace berth
