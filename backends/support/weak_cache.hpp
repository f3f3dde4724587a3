#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>

namespace berth::detail {

/// One shared object for each key, for as long as anyone holds it. One that `is_stale` stays with its
/// holders, and later callers get a new one. Thread-safe.
template <class Value, class Key>
[[nodiscard]] std::shared_ptr<Value> weakly_cached(const Key& key,
                                                   const std::function<std::shared_ptr<Value>()>& make,
                                                   bool (Value::*is_stale)() const = nullptr) {
  // Never destroyed, so that they can be used from any static destructor.
  static auto* const mutex = new std::mutex;
  static auto* const values = new std::map<Key, std::weak_ptr<Value>>;
  const std::lock_guard guard(*mutex);
  std::erase_if(*values, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<Value>& slot = (*values)[key];
  std::shared_ptr<Value> value = slot.lock();
  if (value == nullptr || (is_stale != nullptr && std::invoke(is_stale, value))) slot = value = make();
  return value;
}

}  // namespace berth::detail
