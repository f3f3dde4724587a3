#include <berth/completion.hpp>

namespace berth {

Completion& Completion::operator=(Completion&& other) noexcept {
  Completion taken(std::move(other));
  std::swap(fence_, taken.fence_);
  std::swap(pins_, taken.pins_);
  std::swap(source_lifetime_, taken.source_lifetime_);
  std::swap(borrows_, taken.borrows_);
  return *this;
}

Completion::~Completion() {
  try {
    if (borrows_) wait();
  } catch (...) {
    // The device is gone, so nothing is running, and its allocator's next call says so.
  }
}

bool Completion::is_done() {
  if (fence_ != nullptr && fence_->is_reached()) let_go();
  return fence_ == nullptr;
}

void Completion::wait() {
  if (fence_ != nullptr) fence_->wait();
  let_go();
}

void Completion::hold_back(Stream stream) {
  if (fence_ != nullptr) fence_->hold_back(stream);
}

void Completion::let_go() noexcept {
  fence_.reset();
  for (Pin& pin : pins_) pin.reset();
}

}  // namespace berth
