#include "core/src/tiering/prefetcher.hpp"

#include <system_error>

namespace berth::detail {

void Prefetcher::stop() noexcept {
  Lock lock(lock_);
  jobs_.clear();
  std::thread worker = std::move(worker_);
  lock.unlock();
  if (worker.joinable()) worker.join();
  stream_.reset();
}

void Prefetcher::request(Block& block) {
  device_.require_usable();
  Tracking& tracking = tracked_.track(block);
  tracking.outlook.store(Tracking::Outlook::expected, std::memory_order_relaxed);
  if (block.is_spilled()) start({&block, block.generation()}, tracking.copy->loads_at_once());
}

void Prefetcher::request_copy(Block& block) {
  device_.require_usable();
  start({&block, block.generation(), true}, spiller_.stores_at_once());
}

void Prefetcher::start(const Job& job, bool takes_no_time) {
  if (stream_ == nullptr)
    stream_ = device_.call_as_slow_work([](Backend& backend) { return backend.make_stream(); });

  if (takes_no_time) return run(job);
  jobs_.push_back(job);
  if (is_working_) return;
  try {
    const SlowWork slow(lock_);
    if (worker_.joinable()) worker_.join();  // It has let go of the lock for the last time.
    worker_ = std::thread([this] { work(); });
    is_working_ = true;
  } catch (const std::system_error&) {
    jobs_.clear();  // With no thread to be had, the pin does the work.
  }
}

void Prefetcher::work() noexcept {
  for (lock_.lock(); !jobs_.empty();) {
    const Job job = jobs_.front();
    jobs_.pop_front();
    run(job);
  }
  is_working_ = false;
  // With no chore, so that this thread ends without waiting for the one that joins it.
  lock_.unlock_at_once();
}

void Prefetcher::run(const Job& job) noexcept {
  const Unlocked unlocked(lock_);
  try {
    const KnownStream stream = order_.resolve(stream_.get());
    const std::lock_guard turn(mover_.turn());
    const Lock lock(lock_);
    Block& block = *job.block;
    if (block.generation() != job.generation) return;
    if (job.writes) return spiller_.write_ahead(block, stream);
    if (block.is_bound() && !block.is_placed() && !block.is_asleep())
      static_cast<void>(fetcher_.restore(block, stream, true));
  } catch (...) {
    // The block is where it was.
  }
}

void Prefetcher::forget_parents_thread() noexcept {
  std::construct_at(&worker_);  // It can be neither joined nor detached, since it is not in this process.
  is_working_ = false;
}

}  // namespace berth::detail
