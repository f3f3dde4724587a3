#pragma once

#include <map>
#include <memory>
#include <mutex>

namespace berth::detail {

/// One shared object for each key, for as long as anyone holds it. Thread-safe.
template <class Key, class Value>
class WeakCache {
 public:
  template <class Make>
  [[nodiscard]] static std::shared_ptr<Value> get(const Key& key, Make make) {
    // Never destroyed, so that it can be used from any static destructor.
    static auto* const cache = new WeakCache;
    const std::lock_guard guard(cache->mutex_);
    std::erase_if(cache->values_, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<Value>& slot = cache->values_[key];
    std::shared_ptr<Value> value = slot.lock();
    if (value == nullptr) slot = value = make();
    return value;
  }

 private:
  std::mutex mutex_;
  std::map<Key, std::weak_ptr<Value>> values_;
};

}  // namespace berth::detail
