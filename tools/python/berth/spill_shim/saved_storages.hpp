#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <list>
#include <map>
#include <mutex>
#include <unordered_map>

#include "storages.hpp"

namespace berth::spill_shim {

/// The storages that autograd has saved. While nothing else holds one, its block is bound, and so can spill.
/// All the tensors on it share the storage, and so follow it to its next address. Thread-safe.
class SavedStorages {
 public:
  /// For one more tensor that holds the storage, and that the program reaches only after `unpack`. Returns
  /// whether it counts, and must be released before that tensor ends.
  [[nodiscard]] bool save(c10::StorageImpl& storage) {
    const std::lock_guard guard(mutex_);
    if (!may_be_bound(storage)) return false;
    Device& device = devices_[number_of(storage.device())];
    const auto [known, is_new] = entries_.try_emplace(&storage);
    if (is_new) known->second = device.saved.insert(device.saved.end(), {&storage});
    device.saved.splice(device.saved.end(), device.saved, known->second);
    ++known->second->saves;
    // The program counts on the block for as long as the graph lives, and so may not have told of that
    // stream.
    known->second->must_stay |= current_side_stream(storage.device()).has_value();

    if (std::exchange(device.is_in_backward, false)) {
      device.bytes_to_write_ahead = std::exchange(device.most_spilled, 0);
      device.share_ahead = first_share_ahead;
    }
    auto entry = device.saved.rbegin();
    for (int looks = 0; looks < latest_looked_at && entry != device.saved.rend(); ++looks) ++entry;
    std::for_each(entry.base(), device.saved.end(), [&](Entry& latest) { bind(device, latest); });
    return true;
  }

  /// The caller holds the storage through a further tensor already, which keeps it from being bound again.
  void unpack(c10::StorageImpl& storage) {
    const std::lock_guard guard(mutex_);
    const int number = number_of(storage.device());
    Device& device = devices_[number];
    const auto entry = entries_.at(&storage);
    const berth_torch_room room = berth->room(number);
    device.is_in_backward = true;
    device.most_spilled = std::max(device.most_spilled, room.nonresident);
    if (entry->handle != nullptr) {
      if (!berth->is_resident(entry->handle)) bind_all();
      void* const block = berth->unbind(entry->handle);
      entry->handle = nullptr;
      forbid_access(storage, nullptr);
      set_data(storage, block, block, storage.allocator()->raw_deleter());
      if (const auto stream = current_side_stream(storage.device()))
        order_after(*stream, default_stream(storage.device()));
    }
    if (room.nonresident != 0) fetch_ahead(device, std::make_reverse_iterator(entry), number);
  }

  void release(c10::StorageImpl& storage) {
    const std::lock_guard guard(mutex_);
    const auto entry = entries_.at(&storage);
    if (--entry->saves != 0) return;
    if (entry->handle != nullptr) berth->drop(entry->handle);
    devices_[number_of(storage.device())].saved.erase(entry);
    entries_.erase(&storage);
  }

  void bind_all() {
    // The caller may have the GIL, for which a pressure callback on the thread with the mutex is waiting.
    const std::unique_lock lock(mutex_, std::chrono::seconds(1));
    if (!lock) return;
    for (auto& [number, device] : devices_) {
      for (Entry& entry : device.saved) bind(device, entry);
    }
  }

 private:
  struct Entry {
    c10::StorageImpl* storage;
    std::size_t saves = 0;
    berth_torch_handle* handle = nullptr;
    bool must_stay = false;
    bool was_fetched_ahead = false;
  };

  struct Device {
    std::list<Entry> saved;  ///< The one that was saved last is last, and is needed first.
    bool is_in_backward = false;
    std::size_t most_spilled = 0;
    /// A step is taken to spill as much as the last, and that is what it saves first.
    std::size_t bytes_to_write_ahead = 0;
    std::size_t share_ahead = first_share_ahead;
  };

  /// The program lets go of most tensors within a few operators. The others are found when room is short.
  static constexpr int latest_looked_at = 16;
  /// It fetches this share of the capacity ahead, and leaves this share free for the operators.
  static constexpr std::size_t first_share_ahead = 8;
  static constexpr std::size_t share_left_free = 32;

  /// Python's object for a storage lives as long as that does, and holds it.
  template <class Storage>
  [[nodiscard]] static std::size_t count_idle_objects(Storage& storage) {
    if constexpr (requires { storage.pyobj_slot()->has_unique_reference(); })
      return storage.pyobj_slot()->has_unique_reference() ? 1 : 0;
    return 0;
  }

  static void bind(Device& device, Entry& entry) {
    c10::StorageImpl& storage = *entry.storage;
    if (entry.handle != nullptr || entry.must_stay) return;
    const std::size_t holders = c10::raw::intrusive_ptr::use_count(&storage);
    if (holders != entry.saves + count_idle_objects(storage) || !may_be_bound(storage)) return;
    entry.handle = berth->bind(number_of(storage.device()), storage.mutable_data());
    if (entry.handle == nullptr) return;
    set_data(storage, nullptr, nullptr, nullptr);
    forbid_access(storage, "Berth may have spilled this tensor, since only autograd held it");
    if (device.bytes_to_write_ahead == 0 || device.is_in_backward) return;
    device.bytes_to_write_ahead -= std::min(device.bytes_to_write_ahead, storage.nbytes());
    berth->write_ahead(entry.handle);
  }

  static void fetch_ahead(Device& device, std::list<Entry>::reverse_iterator entry, int number) {
    const berth_torch_room room = berth->room(number);
    std::size_t available = room.available - std::min(room.available, room.capacity / share_left_free);
    for (std::size_t ahead = 0; entry != device.saved.rend() && ahead < room.capacity / device.share_ahead;
         ++entry) {
      if (entry->handle == nullptr) continue;
      const std::size_t bytes = entry->storage->nbytes();
      ahead += bytes;
      const std::size_t needed = berth->is_resident(entry->handle) ? 0 : bytes;
      if (needed != 0 && std::exchange(entry->was_fetched_ahead, false)) {
        // It has had to make way again, as for the gradients, so that was too far ahead.
        device.share_ahead = std::min(2 * device.share_ahead, room.capacity);
        return;
      }
      if (needed > available) return;
      available -= needed;
      berth->prefetch(entry->handle);  // One that is here is then the last to make way.
      entry->was_fetched_ahead |= needed != 0 && berth->is_resident(entry->handle);
    }
  }

  std::recursive_timed_mutex mutex_;  ///< A pressure callback may drop a graph.
  std::map<int, Device> devices_;
  std::unordered_map<const c10::StorageImpl*, std::list<Entry>::iterator> entries_;
};

}  // namespace berth::spill_shim
