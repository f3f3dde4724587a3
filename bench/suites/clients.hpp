#pragma once

#include <memory_resource>
#include <vector>

#include <berth/berth.hpp>
#include <berth/c_allocator.hpp>

#include "bench/suites/suites.hpp"

// The ways in to an allocator that the benchmarks time, all with the same two members.

namespace berth::bench {

/// The trace's allocations and frees, with a free for each block that it leaves live, so that it can run
/// again and again.
inline std::vector<Event> closed_loop(const Trace& trace) {
  std::vector<Event> events;
  std::vector<Event> last(trace.slots);
  for (Event event : trace.events) {
    if (event.op > Event::Op::free) continue;
    if (event.op == Event::Op::free) event.bytes = last[event.slot].bytes;  // It may have been resized.
    events.push_back(last[event.slot] = event);
  }
  for (const Event& event : last) {
    if (event.op == Event::Op::allocate)
      events.push_back({event.bytes, event.slot, event.stream, Event::Op::free});
  }
  return events;
}

struct PeerClient {
  using Block = void*;
  Peer peer;

  void allocate(Block& block, std::size_t bytes) const {
    block = peer.allocate(bytes);
    if (block == nullptr && bytes != 0) throw std::bad_alloc();
  }
  void free(Block& block, std::size_t /*bytes*/) const { peer.free(block); }
};

struct PmrClient {
  using Block = void*;
  std::shared_ptr<std::pmr::memory_resource> pool = std::make_shared<std::pmr::synchronized_pool_resource>();

  void allocate(Block& block, std::size_t bytes) const { block = pool->allocate(bytes); }
  void free(Block& block, std::size_t bytes) const { pool->deallocate(block, bytes); }
};

struct RawClient {
  using Block = void*;
  std::shared_ptr<AllocatorInterface> memory;

  void allocate(Block& block, std::size_t bytes) const { block = memory->allocate(bytes); }
  void free(Block& block, std::size_t /*bytes*/) const { memory->deallocate(block); }
};

struct HandleClient {
  using Block = Handle;
  std::shared_ptr<AllocatorInterface> memory;

  void allocate(Block& block, std::size_t bytes) const { block = memory->make_handle(bytes); }
  static void free(Block& block, std::size_t /*bytes*/) { block.reset(); }
};

struct CClient {
  explicit CClient(std::shared_ptr<AllocatorInterface> allocator)
      : memory(to_c(std::move(allocator)), berth_allocator_release) {}

  static void require(berth_status status) {
    if (status != BERTH_OK) throw std::runtime_error(berth_last_error());
  }

  std::shared_ptr<berth_allocator> memory;
};

struct CRawClient : CClient {
  using Block = void*;
  using CClient::CClient;

  void allocate(Block& block, std::size_t bytes) const {
    require(berth_allocate(memory.get(), bytes, nullptr, &block));
  }
  void free(Block& block, std::size_t /*bytes*/) const { berth_deallocate(memory.get(), block); }
};

struct CHandleClient : CClient {
  using Block = berth_handle*;
  using CClient::CClient;

  void allocate(Block& block, std::size_t bytes) const {
    require(berth_make_handle(memory.get(), bytes, nullptr, &block));
  }
  static void free(Block& block, std::size_t /*bytes*/) { berth_handle_free(block); }
};

template <class Client>
void play(const Client& client, const std::vector<Event>& events,
          std::vector<typename Client::Block>& blocks) {
  for (const Event& event : events) {
    auto& block = blocks[event.slot];
    event.op == Event::Op::allocate ? client.allocate(block, event.bytes) : client.free(block, event.bytes);
  }
}

/// On `host`, with a capacity of four times these bytes.
inline std::shared_ptr<AllocatorInterface> make_ample(const std::string& policy, std::size_t peak_bytes) {
  Spec spec = Spec::parse(policy);
  spec.set("capacity", std::to_string(std::max(4 * peak_bytes, 64_MiB)));
  return make_allocator("host", to_string(spec));
}

}  // namespace berth::bench
