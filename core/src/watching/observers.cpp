#include "core/src/watching/observers.hpp"

#include "core/internal/reentry_guard.hpp"

namespace berth::detail {

template <class Call>
void Observers::call_each(Call call) noexcept {
  const ReentryGuard guard(this);
  if (is_empty() || guard.is_nested()) return;
  std::shared_ptr<const List> held = list_;
  const Unlocked unlocked(lock_, Unlocked::Return::as_owner_or_guest);
  // One that is removed meanwhile must end while we are still unlocked.
  const std::shared_ptr<const List> list = std::move(held);
  for (const std::shared_ptr<Observer>& observer : *list) {
    try {
      call(*observer);
    } catch (...) {
      reporter_.report_current_exception(ErrorCode::callback_failure);
    }
  }
}

std::shared_ptr<const Observers::List> Observers::replace(List list) {
  if (!list.empty()) return std::exchange(list_, std::make_shared<const List>(std::move(list)));
  moves_ = {};
  return std::exchange(list_, nullptr);
}

BlockEvent Observers::describe(const Block& block, Stream stream) noexcept {
  return {.block = block.id,
          .address = block.has_memory() ? block.address : nullptr,
          .bytes = block.size,
          .stream = stream,
          .live_bytes = ledger_.live_bytes,
          .reserved_bytes = segments_.reserved_bytes(),
          .sequence = ++sequence_,
          .user_word = words_.of(block)};
}

void Observers::tell(void (Observer::*member)(const BlockEvent&), const BlockEvent& event) noexcept {
  tell_moves();
  call_each([&](Observer& observer) { (observer.*member)(event); });
}

void Observers::tell_shortage(const OutOfMemory& failure) noexcept {
  tell_moves();
  call_each([&](Observer& observer) { observer.on_out_of_memory(failure); });
}

void Observers::note_move(const Block& block, void* old_address, Stream stream) noexcept {
  if (is_empty() || !block.is_live()) return;
  try {
    moves_.emplace_back(describe(block, stream)).old_address = old_address;
  } catch (const std::bad_alloc&) {
    reporter_.defer_current_exception();
  }
}

void Observers::tell_moves() noexcept {
  while (!moves_.empty() && !ReentryGuard(this).is_nested()) {
    for (const BlockEvent& event : std::exchange(moves_, {}))
      call_each([&](Observer& observer) { observer.on_move(event); });
  }
}

}  // namespace berth::detail
