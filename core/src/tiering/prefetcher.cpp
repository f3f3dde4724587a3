#include "core/src/tiering/prefetcher.hpp"

#include <system_error>

namespace berth::detail {

Prefetcher::~Prefetcher() {
  {
    const std::lock_guard guard(store_.lock);
    forget_parents_thread();
    jobs_.clear();
  }
  if (worker_.joinable()) worker_.join();
}

void Prefetcher::request(Lock& lock, Block& block) {
  store_.device.require_usable();
  Residence& residence = store_.residences->track(block);
  residence.outlook.store(Residence::Outlook::expected, std::memory_order_relaxed);
  if (!block.has(Binding::spilled)) return;
  if (stream_ == nullptr)
    stream_ = store_.device.call([](Backend& backend) { return backend.make_stream(); });

  const Job job{&block, block.generation.load(std::memory_order_relaxed)};
  if (residence.copy->loads_at_once()) return run(lock, job);
  forget_parents_thread();
  jobs_.push_back(job);
  if (is_working_) return;
  if (worker_.joinable()) worker_.join();  // It has let go of the lock for the last time.
  try {
    worker_ = std::thread([this] { work(); });
    is_working_ = true;
  } catch (const std::system_error&) {
    jobs_.clear();  // With no thread to be had, the pin does the work.
  }
}

void Prefetcher::work() noexcept {
  Lock lock(store_.lock);
  while (!jobs_.empty()) {
    const Job job = jobs_.front();
    jobs_.pop_front();
    run(lock, job);
  }
  is_working_ = false;
}

void Prefetcher::run(Lock& lock, const Job& job) noexcept {
  lock.unlock();
  const std::lock_guard turn(store_.rebalancing);
  lock.lock();
  Block& block = *job.block;
  const bool is_wanted = block.kind == Block::Kind::bound && !block.is_placed() &&
                         block.generation.load(std::memory_order_relaxed) == job.generation;
  if (!is_wanted) return;
  // Nothing holds the block, so it is claimed as for a move, which puts a free off.
  block.state.fetch_or(Binding::moving, std::memory_order_acquire);
  try {
    static_cast<void>(fetcher_.restore(lock, block, store_.resolve(stream_.get())));
  } catch (...) {
    // The block is still in its tier.
  }
  block.state.fetch_sub(Binding::moving, std::memory_order_release);
  try {
    if (block.kind == Block::Kind::pending) store_.dispose(block);
  } catch (...) {
    store_.reporter.defer_current_exception();
  }
}

void Prefetcher::forget_parents_thread() noexcept {
  if (std::exchange(lineage_, store_.residences->lineage()) == store_.residences->lineage()) return;
  std::construct_at(&worker_);  // It can be neither joined nor detached, since it is not in this process.
  is_working_ = false;
}

}  // namespace berth::detail
