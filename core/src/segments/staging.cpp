#include "core/src/segments/staging.hpp"

#include <algorithm>
#include <vector>

namespace berth::detail {

Staging::~Staging() {
  for (const Chunk& chunk : idle_) {
    try {
      if (chunk.last_use != nullptr) chunk.last_use->wait();
      if (!pinned_->traits().addressable) pinned_->close_block(chunk.block);
      pinned_->deallocate(chunk.segment, chunk_bytes, {});
    } catch (...) {
      // The driver is gone, or is a parent process's. Either way the chunk is not ours to free.
    }
  }
}

bool Staging::lend(Backend& backend, Stream stream, const std::function<void(Backend&, void*)>& enqueue) {
  static_cast<void>(backend.resolve(stream));  // A stream that takes no work could not give the chunk back.
  Staging& pool = *backend.staging_;
  Chunks taken = pool.take(backend);
  if (taken.empty()) return false;
  try {
    enqueue(*pool.pinned_, taken.front().block);
  } catch (...) {
    pool.give_back(taken, backend, stream);
    throw;
  }
  pool.give_back(taken, backend, stream);
  return true;
}

void Staging::write(Backend& backend, Location to, std::size_t bytes, Stream stream,
                    const std::function<void(void*)>& produce) {
  const auto through_chunk = [&](Backend& pinned, void* chunk) {
    if (pinned.traits().addressable) {
      produce(chunk);
    } else {
      void* const mapped = pinned.map(chunk, bytes, Access::read_write, {});
      try {
        produce(mapped);
      } catch (...) {
        pinned.unmap(chunk, mapped, {});
        throw;
      }
      pinned.unmap(chunk, mapped, {});
    }
    backend.copy_between(backend, to, pinned, {chunk}, bytes, stream);
  };
  if (bytes <= chunk_bytes && lend(backend, stream, through_chunk)) return;
  std::vector<std::byte> pageable(bytes);
  produce(pageable.data());
  backend.write(to, pageable.data(), bytes, stream);
}

Staging::Chunks Staging::take(Backend& backend) {
  std::unique_lock lock(mutex_);
  const auto is_ready = [](const Chunk& chunk) {
    return chunk.last_use == nullptr || chunk.last_use->is_reached();
  };
  auto chosen = std::find_if(idle_.begin(), idle_.end(), is_ready);
  if (chosen == idle_.end()) {
    Chunks fresh = count_ < most_chunks ? make_chunk(backend) : Chunks();
    if (!fresh.empty() || idle_.empty()) return fresh;
    chosen = idle_.begin();
  }
  Chunks taken;
  taken.splice(taken.end(), idle_, chosen);
  lock.unlock();
  try {
    if (taken.front().last_use != nullptr) taken.front().last_use->wait();
  } catch (...) {
    lock.lock();
    idle_.splice(idle_.end(), taken);
    throw;
  }
  return taken;
}

Staging::Chunks Staging::make_chunk(Backend& backend) {
  if (pinned_ == nullptr) pinned_ = backend.make_staging_backend();
  if (pinned_ == nullptr) return {};
  Chunks fresh(1);
  Chunk& chunk = fresh.front();
  chunk.segment = pinned_->allocate(chunk_bytes, pinned_->traits().alignment);
  if (chunk.segment == nullptr) return {};
  try {
    chunk.block =
        pinned_->traits().addressable ? chunk.segment : pinned_->open_block({chunk.segment}, chunk_bytes);
  } catch (...) {
    pinned_->deallocate(chunk.segment, chunk_bytes, {});
    throw;
  }
  ++count_;
  return fresh;
}

void Staging::give_back(Chunks& chunk, Backend& backend, Stream stream) {
  try {
    chunk.front().last_use = backend.record(stream);
  } catch (...) {
    backend.synchronize(stream);  // If this fails too, the chunk may be in use for good, and is dropped.
  }
  const std::lock_guard guard(mutex_);
  idle_.splice(idle_.end(), chunk);
}

}  // namespace berth::detail
