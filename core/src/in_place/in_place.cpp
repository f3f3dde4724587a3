#include "core/src/in_place/in_place.hpp"

#include <algorithm>

namespace berth::detail {
namespace {

/// Looking for the writes that no operator has told of takes at most this share of the time.
constexpr int share_for_sweeps = 200;

}  // namespace

void InPlace::add(const Block& block, Operation* running) {
  const Slices::Range slices = slices_.add(block);
  if (running != nullptr) hold(*running, slices, false);
}

void InPlace::add_file(const Block& block, const std::string& path) {
  spiller_.map_file(path, slices_.add(block));
}

void InPlace::forget(const Block& block, Operation* running) noexcept {
  const auto own = [&] { return slices_.within(block.address, block.placement.size); };
  const auto is_busy = [&](const Slice& slice) { return worker_.is_working_on(slice); };
  for (Backoff backoff; own().has_any(is_busy);) {
    const Unlocked unlocked(lock_);
    backoff.pause();
  }
  const Slices::Range slices = own();
  if (slices.empty()) return;
  if (running != nullptr && running->id != 0 && slices.front().users.last == running->id) {
    running->bytes -= std::min(running->bytes, block.placement.size);
    running->tensors -= std::min<std::size_t>(running->tensors, 1);
  }
  spiller_.forget(slices);
}

void InPlace::hold(Operation& operation, Slices::Range slices, bool is_a_use) {
  if (operation.id == 0) operation.id = operations_.begin();
  const std::size_t before = operation.bytes;
  for (auto& [start, slice] : slices) {
    Operations::Users& users = slice.users;
    if (users.last == operation.id) continue;
    if (operations_.is_any_running(users)) {
      users = {std::min(users.first, operation.id), std::max(users.last, operation.id)};
    } else {
      users = {operation.id, operation.id};
      slice.is_used_while_away = false;
    }
    operation.bytes += slice.span.size();
    is_a_use ? slice.history.note_use(operations_.now()) : slice.history.start(operations_.now());
  }
  operation.tensors += operation.bytes != before ? 1 : 0;
  operation.peak_bytes = std::max(operation.peak_bytes, operation.bytes);
  operation.peak_tensors = std::max(operation.peak_tensors, operation.tensors);
}

void InPlace::use(Operation& operation, std::span<const TensorUse> uses) {
  if (operation.is_too_large) return;
  const bool is_outermost = operation.id == 0;
  bool lacks_any = false;
  for (const TensorUse& use : uses) {
    const Slices::Range slices = slices_.within(use.start, use.bytes);
    operation.writes |= use.writes && is_outermost;
    if (slices.empty()) continue;
    hold(operation, slices, true);
    lacks_any |= slices.has_any(&Slice::is_away);
  }
  if (lacks_any && !fetch(operation, uses) && !run_on_too_large(operation, 0))
    throw OutOfMemory("out of memory: a tensor cannot come back. " + advice(operation.bytes),
                      {operation.bytes});
  for (const TensorUse& use : uses) {
    if (!use.writes) continue;
    for (auto& [start, slice] : slices_.within(use.start, use.bytes)) {
      if (!slice.is_away()) slice.copy.reset();
    }
  }
}

std::vector<Slice*> InPlace::wanted_by(std::span<const TensorUse> uses) {
  std::vector<Slice*> wanted;
  for (const TensorUse& use : uses) {
    const bool may_be_written = use.is_exposed && !is_alone_();
    for (auto& [start, slice] : slices_.within(use.start, use.bytes)) {
      if (!slice.is_away()) continue;
      slice.is_used_while_away |= may_be_written;
      if (!slice.is_used_while_away) wanted.push_back(&slice);
    }
  }
  std::ranges::sort(wanted, {}, [](const Slice* slice) { return slice->span.data(); });
  wanted.erase(std::unique(wanted.begin(), wanted.end()), wanted.end());
  return wanted;
}

bool InPlace::fetch(const Operation& operation, std::span<const TensorUse> uses) {
  const Ledger::Wait wait(blocks_.ledger());
  const std::unique_lock turn = take_turn(turn_, lock_);
  operations_.set_holding(operation.id, true);  // Or its slices could make way for each other.
  const std::vector<Slice*> wanted = wanted_by(uses);
  worker_.note_fetch(wanted.size() * page());
  const AtExit drop([&] { drop_spares(); });
  return spiller_.bring_back(wanted);
}

void InPlace::end(const Operation& operation) {
  operations_.end(operation.id);
  operations_.end(operation.first_id);
  if (has_bytes_) worker_.wake(operation.leaves_a_core_free);
  if (operation.is_too_large) throw_too_large(operation, 0);
}

bool InPlace::run_on_too_large(Operation& operation, std::size_t more_bytes) {
  if (operation.id == 0 || (spiller_.refusal() && more_bytes <= blocks_.limit())) return false;
  // One that has begun to write its arguments would leave them half done, or done and yet failed.
  if (operation.is_too_large || operation.writes) throw_too_large(operation, more_bytes);
  operation.is_too_large = true;
  operations_.set_holding(operation.id, false);
  operation.first_id = std::exchange(operation.id, operations_.begin());
  return true;
}

const Block* InPlace::block_at(const void* byte) noexcept {
  const Slices::Range found = slices_.within(byte, 1);
  return found.empty() ? nullptr : found.front().block;
}

bool InPlace::make_room(std::size_t bytes) {
  if (bytes > blocks_.limit()) return false;
  const Ledger::Wait wait(blocks_.ledger());
  if (const auto start = std::chrono::steady_clock::now(); has_bytes_ && start >= next_sweep_) {
    spiller_.sweep(!is_alone_());
    next_sweep_ = start + share_for_sweeps * (std::chrono::steady_clock::now() - start);
  }
  worker_.note_spill(bytes);
  return spiller_.make_room(bytes);
}

std::size_t InPlace::capacity_for(std::size_t bytes, std::size_t runs) const {
  // Each run of tensors may share a page at either end, and so may the blocks that cannot spill. A larger
  // capacity may have larger pages.
  const std::size_t net = bytes + slices_.fixed_bytes();
  const auto with_page_of = [&](std::size_t capacity) {
    return net + (2 * runs + 1) * spill_page_for(capacity);
  };
  return align_up(std::max(with_page_of(with_page_of(net)), blocks_.limit() + page()), 1_MiB);
}

std::string InPlace::advice(std::size_t bytes) const {
  if (const std::optional<OutOfMemory>& refusal = spiller_.refusal(); refusal && bytes <= blocks_.limit())
    return std::string("No more can be spilled: ") + refusal->what() + ".";
  return "What is in use at once must fit, beside " + format_size(slices_.fixed_bytes()) +
         " that cannot spill, such as small tensors, NumPy's arrays and named pools: try capacity=" +
         std::to_string(capacity_for(bytes, 1) / 1_MiB) + "MiB.";
}

void InPlace::throw_too_large(const Operation& operation, std::size_t more_bytes) const {
  const std::size_t bytes = std::max(operation.peak_bytes, operation.bytes + more_bytes);
  const std::size_t tensors = operation.peak_tensors + (more_bytes != 0 ? 1 : 0);
  const std::size_t neighbours = slices_.count_neighbours(operation.id, operation.first_id);
  const std::size_t capacity = capacity_for(bytes, tensors - std::min(tensors, neighbours));
  const std::size_t fixed = slices_.fixed_bytes();
  throw OutOfMemory("out of memory: the operator " + std::string(operation.name) + " needs " +
                        format_size(bytes) + " at once for its own arguments and results" +
                        (fixed != 0 ? ", and " + format_size(fixed) + " more cannot spill" : "") +
                        ". That exceeds the capacity of " + format_size(blocks_.limit()) +
                        ". The least that would do for this operator is capacity=" +
                        std::to_string(capacity / 1_MiB) + "MiB.",
                    {bytes});
}

void InPlace::after_fork_in_child() noexcept {
  keeper_->leave_parent();
  operations_.end_all();
  worker_.forget_parents_thread();
}

}  // namespace berth::detail
