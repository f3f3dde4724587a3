#include "bench/trace/lifetimes.hpp"

#include <algorithm>
#include <span>
#include <utility>

namespace berth::bench {

std::vector<Lifetime> lifetimes_of(const Trace& trace) {
  const std::size_t end = trace.events.size();
  std::vector<Lifetime> blocks;
  blocks.reserve(trace.block_sites.size());
  std::vector<std::size_t> block_in(trace.slots);
  std::uint32_t current_pool = 0;
  for (std::size_t index = 0; index < end; ++index) {
    const Event& event = trace.events[index];
    if (event.op == Event::Op::pool) current_pool = event.slot;
    if (event.op == Event::Op::free || event.op == Event::Op::resize || event.op == Event::Op::defer) {
      Lifetime& block = blocks[block_in[event.slot]];
      block.deferred = std::min(block.deferred, index);
      if (event.op != Event::Op::defer) block.died = index;
    }
    if (!event.begins_block()) continue;
    const std::uint32_t pool =
        event.op == Event::Op::resize ? blocks[block_in[event.slot]].pool : current_pool;
    block_in[event.slot] = blocks.size();
    blocks.push_back({index, end, end, event.bytes, trace.block_sites[blocks.size()], event.stream,
                      event.alignment_log2, pool, trace.block_stacks[blocks.size()]});
  }
  return blocks;
}

std::vector<bool> sleeping_pools_at(const Trace& trace, std::size_t event) {
  std::vector<bool> is_asleep(trace.pools.size());
  for (const Event& earlier : std::span(trace.events).first(event)) {
    if (earlier.op >= Event::Op::sleep) is_asleep[earlier.slot] = earlier.op != Event::Op::wake;
  }
  return is_asleep;
}

std::vector<std::size_t> live_bytes_of(const Trace& trace) {
  std::vector<std::size_t> levels{0};
  levels.reserve(trace.events.size() + 1);
  std::vector<std::size_t> bytes_in(trace.slots);
  std::vector<std::uint32_t> pool_in(trace.slots);
  std::vector<bool> is_asleep(trace.pools.size());
  std::uint32_t current_pool = 0;
  for (const Event& event : trace.events) {
    std::size_t live = levels.back();
    if (event.op == Event::Op::pool) current_pool = event.slot;
    if (event.op == Event::Op::allocate) pool_in[event.slot] = current_pool;
    if (event.op >= Event::Op::sleep) {
      is_asleep[event.slot] = event.op != Event::Op::wake;
      live = is_asleep[event.slot] ? live - event.bytes : live + event.bytes;
    }
    if (event.begins_block() || event.op == Event::Op::free) {
      const std::size_t bytes = event.begins_block() ? event.bytes : 0;
      const std::size_t before = std::exchange(bytes_in[event.slot], bytes);
      live += is_asleep[pool_in[event.slot]] ? 0 : bytes - before;
    }
    levels.push_back(live);
  }
  return levels;
}

std::size_t event_after_peak(const Trace& trace) {
  const std::vector<std::size_t> levels = live_bytes_of(trace);
  return static_cast<std::size_t>(std::max_element(levels.begin(), levels.end()) - levels.begin());
}

}  // namespace berth::bench
