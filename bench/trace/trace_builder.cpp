#include "bench/trace/trace_builder.hpp"

#include <algorithm>
#include <bit>
#include <span>
#include <utility>

#include <berth/size.hpp>

#include "core/internal/pool_names.hpp"
#include "core/internal/text.hpp"

namespace berth::bench {
namespace {

/// Far above any machine, and low enough that multiples of the peak cannot overflow.
constexpr std::size_t most_live_bytes = 1ULL << 50U;
constexpr std::size_t longest_site = 400;

std::uint8_t log2_of(std::size_t alignment) {
  return alignment == 0 ? 0 : static_cast<std::uint8_t>(std::countr_zero(alignment));
}

void require_sane(std::size_t bytes, const char* what) {
  if (bytes > most_live_bytes)
    throw TraceError(std::string(what) + " of " + std::to_string(bytes) + " bytes is too large");
}

void require(bool holds, const char* otherwise) {
  if (!holds) throw TraceError(std::string("the block is ") + otherwise);
}

}  // namespace

std::optional<std::size_t> TraceBuilder::live_size(std::uint64_t key) const {
  const auto found = live_.find(key);
  return found != live_.end() ? std::optional(found->second.event.bytes) : std::nullopt;
}

StackId TraceBuilder::site(std::string_view name) {
  if (name.empty()) return 0;
  const auto [entry, is_new] = named_stacks_.try_emplace(std::string(name.substr(0, longest_site)));
  if (!is_new) return entry->second;
  constexpr std::string_view calls = " > ";
  const std::string_view text = entry->first;
  const std::size_t line_end = text.find(calls);
  const StackId line = stacks().add(0, Frame::parse(text.substr(0, line_end)));
  return entry->second = line_end == std::string_view::npos
                             ? line
                             : stacks().add(line, Frame::at("", 0, text.substr(line_end + calls.size())));
}

void TraceBuilder::allocate(std::uint64_t key, std::size_t bytes, std::uint64_t stream, std::size_t alignment,
                            StackId stack) {
  require_awake(current_pool_).live_bytes += bytes;
  require(!expects_a_tensor_ || reserve_ == 0, "given a reserve, but is a tensor's");
  use_reserve(bytes);
  add_live_bytes(bytes);
  if (bytes > unlimited - trace_.allocated_bytes) throw TraceError("the allocated bytes overflow 64 bits");
  if (spare_slots_.empty()) spare_slots_.push_back(static_cast<std::uint32_t>(trace_.slots++));
  const Event event{bytes, spare_slots_.back(), number_of(stream), Event::Op::allocate, log2_of(alignment)};
  spare_slots_.pop_back();
  live_.emplace(key, Live{.event = event,
                          .number = trace_.block_stacks.size(),
                          .is_a_tensor = std::exchange(expects_a_tensor_, false),
                          .pool = current_pool_});
  begin_block(key, stack);
  trace_.events.push_back(event);
  ++trace_.allocations;
  trace_.allocated_bytes += bytes;
}

void TraceBuilder::set_stack(std::uint64_t key, StackId stack) {
  trace_.block_stacks[live_.at(key).number] = stack;
}

void TraceBuilder::set_category(std::uint64_t key, Category category) {
  trace_.block_categories.resize(trace_.block_stacks.size());
  trace_.block_categories[live_.at(key).number] = category;
}

void TraceBuilder::free(std::uint64_t key) {
  const Live block = live_.extract(key).mapped();
  if (block.is_waiting) waiting_bytes_ -= block.event.bytes;
  Event event = block.event;
  event.op = Event::Op::free;
  trace_.events.push_back(event);
  spare_slots_.push_back(event.slot);
  Pool& pool = pools_[block.pool];
  pool.live_bytes -= event.bytes;
  pool.pins -= block.pins;
  live_bytes_ -= pool.is_asleep ? 0 : event.bytes;
}

void TraceBuilder::free_on(std::uint64_t key, std::uint64_t stream) {
  if (number_of(stream) != live_.at(key).event.stream) add_block_event(Event::Op::use, key, stream);
  free(key);
}

void TraceBuilder::resize(std::uint64_t key, std::size_t bytes) {
  Live& block = live_.at(key);
  require(!block.is_bound, "resized while it is bound");
  require(!block.is_a_tensor, "resized, but is a tensor's");
  if (std::exchange(block.is_waiting, false)) waiting_bytes_ -= block.event.bytes;
  require(bytes != 0 && block.event.bytes != 0, "resized to or from 0 bytes");
  require_awake(block.pool).live_bytes += bytes - block.event.bytes;
  use_reserve(bytes);
  live_bytes_ -= std::exchange(block.event.bytes, bytes);
  add_live_bytes(bytes);
  const std::size_t earlier = std::exchange(block.number, trace_.block_stacks.size());
  begin_block(key, trace_.block_stacks[earlier]);
  if (earlier < trace_.block_categories.size()) set_category(key, trace_.block_categories[earlier]);
  trace_.events.emplace_back(block.event).op = Event::Op::resize;
}

void TraceBuilder::change_binding(Live& block, Event::Op op) {
  if (op >= Event::Op::bind && op <= Event::Op::pin) static_cast<void>(require_awake(block.pool));
  if (op == Event::Op::bind) {
    require(!block.is_a_tensor, "bound, but is a tensor's");
    require(!std::exchange(block.is_bound, true), "bound twice");
  } else if (op == Event::Op::unbind) {
    require(std::exchange(block.is_bound, false), "unbound, but is not bound");
    require(block.pins == 0, "unbound while it is pinned");
  } else if (op == Event::Op::pin) {
    require(block.is_bound, "pinned, but is not bound");
    ++block.pins;
    ++pools_[block.pool].pins;
  } else if (op == Event::Op::unpin) {
    require(block.pins-- != 0, "unpinned, but has no pin");
    --pools_[block.pool].pins;
  }
}

void TraceBuilder::add_note(TensorNote::Kind kind, std::uint64_t key, std::size_t offset, std::size_t bytes) {
  TensorNote note{trace_.events.size(), offset, bytes, 0, kind};
  if (note.has_block()) {
    Live& block = live_.at(key);
    require(offset <= block.event.bytes && bytes <= block.event.bytes - offset, "used past its end");
    if (note.is_for_a_handle()) change_binding(block, binding_op_of(note));
    note.slot = block.event.slot;
  }
  expects_a_tensor_ |= kind == TensorNote::Kind::tensor || kind == TensorNote::Kind::file_tensor;
  trace_.notes.push_back(note);
}

void TraceBuilder::add_block_event(Event::Op op, std::uint64_t key, std::uint64_t stream) {
  Live& block = live_.at(key);
  change_binding(block, op);
  trace_.tells_bindings |= op == Event::Op::bind;
  if (op == Event::Op::defer && !std::exchange(block.is_waiting, true)) waiting_bytes_ += block.event.bytes;
  const std::uint16_t number =
      op == Event::Op::pin || op == Event::Op::use ? number_of(stream) : block.event.stream;
  trace_.events.push_back({block.event.bytes, block.event.slot, number, op});
}

void TraceBuilder::add_call(Event::Op op, std::size_t bytes, std::uint64_t stream) {
  trace_.steps += op == Event::Op::mark ? 1 : 0;
  trace_.events.push_back({bytes, 0, op == Event::Op::rebalance ? number_of(stream) : std::uint16_t{0}, op});
}

void TraceBuilder::add_failure(std::size_t bytes, std::uint64_t stream, std::size_t alignment,
                               std::optional<std::size_t> capacity) {
  require_sane(capacity.value_or(0), "a capacity");
  trace_.failures.push_back({trace_.events.size(), capacity});
  live_at_failure_ = live_bytes_ - std::min(live_bytes_, waiting_bytes_);
  // A size that has wrapped around is refused as any that is too large, and sums must not wrap with it.
  trace_.events.push_back(
      {std::min(bytes, most_live_bytes), 0, number_of(stream), Event::Op::shortage, log2_of(alignment)});
}

void TraceBuilder::add_reserve(std::size_t bytes) {
  require_sane(bytes, "a reserve");
  add_call(Event::Op::grows_to, reserve_ = bytes);
}

void TraceBuilder::use_reserve(std::size_t bytes) {
  const std::size_t reserve = std::exchange(reserve_, 0);
  require(reserve == 0 || bytes <= reserve, "larger than the size that it grows to");
}

void TraceBuilder::add_pool_event(Event::Op op, std::string_view name) {
  if (name.empty() && op != Event::Op::pool) throw TraceError("id is empty, and must name a pool");
  const auto number =
      static_cast<std::uint32_t>(std::ranges::find(trace_.pools, name) - trace_.pools.begin());
  if (number == pools_.size()) {
    if (!detail::can_name_a_pool(name)) throw TraceError(detail::quote(name) + " cannot name a pool");
    if (number > detail::most_named_pools)
      throw TraceError("there are more than " + std::to_string(detail::most_named_pools) + " pools");
    trace_.pools.emplace_back(name);
    pools_.emplace_back();
    if (op >= Event::Op::sleep)
      warn("the pool " + detail::quote(name) + " sleeps or wakes before any block is put in it");
  }
  Pool& pool = pools_[number];
  if (op == Event::Op::pool) current_pool_ = number;
  if (const bool sleeps = op != Event::Op::wake; op >= Event::Op::sleep) {
    if (sleeps == pool.is_asleep) return;
    if (pool.pins != 0)
      throw TraceError("the pool " + detail::quote(name) + " cannot sleep while a block is pinned");
    pool.is_asleep = sleeps;
    sleeps ? void(live_bytes_ -= pool.live_bytes) : add_live_bytes(pool.live_bytes);
  }
  trace_.events.push_back({op >= Event::Op::sleep ? pool.live_bytes : 0, number, 0, op});
}

TraceBuilder::Pool& TraceBuilder::require_awake(std::uint32_t pool) {
  if (pools_[pool].is_asleep)
    throw TraceError("the pool " + detail::quote(trace_.pools[pool]) + " is asleep");
  return pools_[pool];
}

void TraceBuilder::set_reserved(std::size_t bytes) {
  require_sane(bytes, "a reserve");
  if (std::exchange(reserved_bytes_, bytes) == bytes) return;
  trace_.recorded.reserved.push_back({trace_.events.size(), bytes});
  trace_.recorded_peak_reserved_bytes = std::max(bytes, trace_.recorded_peak_reserved_bytes.value_or(0));
}

void TraceBuilder::change_segment(SegmentChange change) {
  require_sane(change.bytes, "a segment");
  if (change.bytes > unlimited - change.address) throw TraceError("the segment ends past the last address");
  if (!change.is_taken && change.bytes > reserved_bytes_) throw TraceError("more is given back than is held");
  set_reserved(change.is_taken ? reserved_bytes_ + change.bytes : reserved_bytes_ - change.bytes);
  change.event = trace_.events.size();
  trace_.recorded.segments.push_back(change);
}

std::uint16_t TraceBuilder::number_of(std::uint64_t stream) {
  const auto [known, is_new] = streams_.try_emplace(stream, static_cast<std::uint16_t>(streams_.size()));
  if (streams_.size() > UINT16_MAX) throw TraceError("there are more than 65535 streams");
  if (is_new) trace_.streams.push_back(stream);
  return known->second;
}

void TraceBuilder::set_aside(std::size_t bytes) {
  require_sane(bytes, "a private pool");
  trace_.set_aside_bytes = bytes;
}

void TraceBuilder::begin_block(std::uint64_t key, StackId stack) {
  trace_.block_stacks.push_back(stack);
  trace_.recorded.addresses.push_back(key);
}

void TraceBuilder::add_live_bytes(std::size_t bytes) {
  if (bytes > most_live_bytes - live_bytes_) {
    throw TraceError("a block of " + std::to_string(bytes) + " bytes takes the live bytes past " +
                     format_size(most_live_bytes));
  }
  live_bytes_ += bytes;
  trace_.peak_live_bytes = std::max(trace_.peak_live_bytes, live_bytes_);
}

void TraceBuilder::find_fatal_failure() {
  trace_.needed_bytes = trace_.peak_live_bytes;
  if (trace_.failures.empty()) return;
  const std::size_t last = trace_.failures.back().event;
  const std::size_t bytes = trace_.events[last].bytes;
  constexpr std::size_t few = 16;  // An error's way out may itself take some small blocks.
  std::size_t later_allocations = 0;
  for (const Event& event : std::span(trace_.events).subspan(last)) {
    if (event.op != Event::Op::allocate) continue;
    // A run that got as much on another try, or went on for long, has survived it.
    const std::size_t most = std::max(trace_.allocations / 50, event.bytes < bytes / 1024 ? few : 0);
    if (event.bytes >= bytes || ++later_allocations > most) return;
  }
  trace_.fatal_event = last;
  trace_.needed_bytes = std::max(trace_.needed_bytes, live_at_failure_ + bytes);
}

void TraceBuilder::name_sites() {
  std::unordered_map<std::string, SiteId> numbers{{"", 0}};
  std::vector<const std::string*> given_names(stacks().size());
  for (const auto& [name, stack] : named_stacks_) given_names[stack] = &name;
  std::vector<std::optional<SiteId>> sites(stacks().size());
  for (const StackId stack : trace_.block_stacks) {
    std::optional<SiteId>& site = sites[stack];
    if (!site) {
      const std::string* const given = given_names[stack];
      const auto [entry, is_new] =
          numbers.try_emplace(given != nullptr ? detail::printable(*given) : stacks().site_of(stack),
                              static_cast<SiteId>(numbers.size()));
      if (is_new) trace_.sites.push_back(entry->first);
      site = entry->second;
    }
    trace_.block_sites.push_back(*site);
  }
}

/// A snapshot knows each of its earlier blocks, and a log those that it frees.
void TraceBuilder::find_lump() {
  if (trace_.events.empty() || !trace_.events.front().begins_block() || !trace_.recorded.segments.empty())
    return;
  trace_.begins_with_lump =
      trace_.sites[trace_.block_sites.front()] == earlier_site &&
      std::ranges::any_of(live_, [](const auto& entry) { return entry.second.number == 0; });
}

Trace TraceBuilder::finish(std::string format) && {
  trace_.format = std::move(format);
  name_sites();
  find_lump();
  if (!trace_.block_categories.empty()) trace_.block_categories.resize(trace_.block_stacks.size());
  if (trace_.steps == 0) trace_.steps = trace_.optimizer_steps.size();
  if (trace_.recorded.segments.empty()) trace_.recorded.addresses = std::vector<std::uint64_t>();
  find_fatal_failure();
  trace_.needed_bytes += trace_.set_aside_bytes;
  if (const std::size_t count = trace_.failures.size(); count != 0) {
    warn(std::string(failure_warning) + (count == 1 ? "once" : std::to_string(count) + " times") +
         "; those requests do not count as allocations" +
         (trace_.fatal_event
              ? ". It ended there, so the whole job may need more. compare and inspect count the "
                "last request; replay and fit do not"
              : ""));
  }
  return std::move(trace_);
}

}  // namespace berth::bench
