#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <memory>

#include <berth/berth.hpp>

namespace berth::testing {

/// Host memory, with hooks to watch, stall or fail its calls. Set them before any thread uses it.
class HookedBackend final : public Backend {
 public:
  explicit HookedBackend(BackendTraits traits = {.segment_alignment = 2_MiB}) : Backend(std::move(traits)) {}

  std::function<bool(std::size_t bytes)> allows_segment;
  std::function<void()> before_copy;
  std::function<void()> before_fill;
  std::function<void()> before_read;
  std::atomic<std::size_t> held_bytes{0};
  std::atomic<std::size_t> copies{0};

  void* allocate(std::size_t bytes, std::size_t alignment) override {
    if (allows_segment && !allows_segment(bytes)) return nullptr;
    void* const segment = host_->allocate(bytes, alignment);
    if (segment != nullptr) held_bytes += bytes;
    return segment;
  }

  void deallocate(void* segment, std::size_t bytes, Stream stream) override {
    held_bytes -= bytes;
    host_->deallocate(segment, bytes, stream);
  }

  void copy(Location to, Location from, std::size_t bytes, Stream stream) override {
    if (before_copy) before_copy();
    ++copies;
    host_->copy(to, from, bytes, stream);
  }

  void fill(Location to, std::byte value, std::size_t bytes, Stream stream) override {
    if (before_fill) before_fill();
    host_->fill(to, value, bytes, stream);
  }

  void read(void* to, Location from, std::size_t bytes, Stream stream) override {
    if (before_read) before_read();
    host_->read(to, from, bytes, stream);
  }

  void write(Location to, const void* from, std::size_t bytes, Stream stream) override {
    host_->write(to, from, bytes, stream);
  }

 private:
  std::shared_ptr<Backend> host_ = make_backend("host");
};

/// Runs a rebalance on another thread, and holds it inside its first copy until `finish`.
class StalledRebalance {
 public:
  StalledRebalance(HookedBackend& backend, AllocatorInterface& memory) : backend_(backend) {
    backend.before_copy = [this] {
      if (std::exchange(has_stalled_, true)) return;
      stalled_.set_value();
      resume_.get_future().wait();
    };
    result_ = std::async(std::launch::async, [&memory] { return memory.rebalance(); });
    stalled_.get_future().wait();
  }
  StalledRebalance(const StalledRebalance&) = delete;
  StalledRebalance& operator=(const StalledRebalance&) = delete;
  ~StalledRebalance() {
    if (result_.valid()) {
      resume_.set_value();
      result_.wait();
    }
    backend_.before_copy = nullptr;
  }

  RebalanceResult finish() {
    resume_.set_value();
    return result_.get();
  }

 private:
  HookedBackend& backend_;
  bool has_stalled_ = false;
  std::promise<void> stalled_;
  std::promise<void> resume_;
  std::future<RebalanceResult> result_;
};

}  // namespace berth::testing
