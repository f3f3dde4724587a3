#pragma once

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "sides.hpp"

namespace berth::cuda_shim {

/// PyTorch's private pools, for graphs and `MemPool`, and the routes that send requests to them.
///
/// Each is a named pool of Berth's that keeps its pages for as long as it has a user. Its name serves again
/// once nothing is left in it. A pool with no name is the previous allocator's, which gets all calls for it.
/// Thread-safe.
class Pools {
 public:
  using Filter = std::function<bool(cudaStream_t)>;

  /// For an allocator that was in use before Berth, and may have pools already.
  void expect_earlier_pools() noexcept { may_have_earlier_ = true; }

  [[nodiscard]] bool has_routes() const noexcept { return has_routes_.load(std::memory_order_relaxed); }
  /// The name of the pool that a request goes to, or none for no pool.
  [[nodiscard]] std::optional<std::string> route(DeviceIndex device, cudaStream_t stream) {
    const std::lock_guard guard(mutex_);
    for (auto route = routes_.rbegin(); route != routes_.rend(); ++route) {
      if (route->key.first != device || !route->filter(stream)) continue;
      Pool& pool = pools_.at(route->key);
      if (captures_[device] != 0 && !std::exchange(pool.has_graphs, true)) tell_berth(device, pool);
      return pool.name;
    }
    return std::nullopt;
  }

  void add_user(DeviceIndex device, MempoolId_t id, std::shared_ptr<caching::CUDAAllocator> users_own) {
    const std::lock_guard guard(mutex_);
    Pool& pool = open({device, id}, users_own != nullptr);
    if (pool.name.empty()) return previous->createOrIncrefPool(device, id, std::move(users_own));
    add_user(device, pool);
  }

  void remove_user(DeviceIndex device, MempoolId_t id) {
    const std::lock_guard guard(mutex_);
    Pool* const pool = find_berths({device, id});
    if (pool == nullptr) return previous->releasePool(device, id);
    TORCH_CHECK(pool->users > 0, "the memory pool was released more often than it was taken");
    if (--pool->users == 0) tell_berth(device, *pool);
  }

  [[nodiscard]] int count_users(DeviceIndex device, MempoolId_t id) {
    const std::lock_guard guard(mutex_);
    const Pool* const pool = find_berths({device, id});
    return pool != nullptr ? pool->users : previous->getPoolUseCount(device, id);
  }

  void begin_route(DeviceIndex device, MempoolId_t id, const Filter& filter) {
    const std::lock_guard guard(mutex_);
    const Key key{device, id};
    TORCH_CHECK(std::ranges::find(routes_, key, &Route::key) == routes_.end(),
                "beginAllocateToPool: already recording to mempool_id");
    Pool& pool = open(key, false);
    // Older versions do not announce a capture. But only a graph's filter refuses the present stream now.
    const bool is_capture = !BERTH_TORCH_SINCE(13) && !filter(c10::cuda::getCurrentCUDAStream(device));
    pool.name.empty() ? previous->beginAllocateToPool(device, id, filter) : add_user(device, pool);
    routes_.push_back({key, filter, is_capture});
    has_routes_ = true;
    if (is_capture) count_capture(device, true);
  }

  void end_route(DeviceIndex device, MempoolId_t id) {
    const std::lock_guard guard(mutex_);
    const auto route = std::ranges::find(routes_, Key{device, id}, &Route::key);
    if (find_berths({device, id}) == nullptr)
      previous->endAllocateToPool(device, id);
    else
      TORCH_CHECK(route != routes_.end(), "endAllocatePool: not currently recording to mempool_id");
    if (route == routes_.end()) return;
    if (route->is_capture) count_capture(device, false);
    routes_.erase(route);
    has_routes_ = !routes_.empty();
  }

  void announce_capture(DeviceIndex device, bool begins) {
    const std::lock_guard guard(mutex_);
    count_capture(device, begins);
  }
  [[nodiscard]] bool has_captures() {
    const std::lock_guard guard(mutex_);
    return std::ranges::any_of(captures_, [](const auto& entry) { return entry.second != 0; });
  }

  void set_lends(DeviceIndex device, MempoolId_t id, bool lends) {
    const std::lock_guard guard(mutex_);
    Pool* const pool = find_berths({device, id});
    if (pool == nullptr) return previous->setUseOnOOM(device, id, lends);
    pool->lends = lends;
    tell_berth(device, *pool);
  }

  /// A pool of pages has no segments to keep whole, so this one becomes the previous allocator's. It is
  /// still empty.
  void forbid_splits(DeviceIndex device, MempoolId_t id) {
    const std::lock_guard guard(mutex_);
    if (Pool* const pool = find_berths({device, id})) {
      for (; pool->users != 0; --pool->users) previous->createOrIncrefPool(device, id, nullptr);
      if (pool->lends) previous->setUseOnOOM(device, id, true);
      tell_berth(device, *pool);
      pool->name.clear();
    }
    previous->setNoSplit(device, id);
  }

  /// Gives back the memory of the pools that have no user: all of them, or the one with this id.
  void empty_unused(MempoolId_t id) {
    const std::lock_guard guard(mutex_);
    drop_unused([&](const Key& key) { return id == MempoolId_t() || key.second == id; });
  }

  /// None unless the pool is Berth's.
  [[nodiscard]] std::optional<std::string> name_of(DeviceIndex device, MempoolId_t id) {
    const std::lock_guard guard(mutex_);
    const Pool* const pool = find_berths({device, id});
    return pool != nullptr ? std::optional(pool->name) : std::nullopt;
  }
  /// Berth's pools on a device, by name.
  [[nodiscard]] std::map<std::string, MempoolId_t, std::less<>> ids_on(DeviceIndex device) {
    const std::lock_guard guard(mutex_);
    std::map<std::string, MempoolId_t, std::less<>> ids;
    for (const auto& [key, pool] : pools_) {
      if (key.first == device && !pool.name.empty()) ids.emplace(pool.name, key.second);
    }
    return ids;
  }
  /// To PyTorch, a pool that the user has named is the default one.
  [[nodiscard]] MempoolId_t id_of(DeviceIndex device, std::string_view name) {
    if (name.empty()) return {};
    const std::lock_guard guard(mutex_);
    for (const auto& [key, pool] : pools_) {
      if (key.first == device && pool.name == name) return key.second;
    }
    return {};
  }

 private:
  using Key = std::pair<DeviceIndex, MempoolId_t>;
  /// An allocator has 800, and the user may want some.
  static constexpr int most_names = 600;

  struct Pool {
    std::string name;
    int users = 0;
    bool lends = false;  ///< Other pools may have its idle memory before they fail.
    bool has_graphs = false;
  };

  struct Route {
    Key key;
    Filter filter;
    bool is_capture;
  };

  [[nodiscard]] Pool* find_berths(const Key& key) {
    const auto found = pools_.find(key);
    return found != pools_.end() && !found->second.name.empty() ? &found->second : nullptr;
  }

  [[nodiscard]] Pool& open(const Key& key, bool has_own_allocator) {
    if (const auto found = pools_.find(key); found != pools_.end()) return found->second;
    if (has_own_allocator || is_earlier(key) || !berth->can_serve_pools(key.first)) return pools_[key];
    drop_unused([&](const Key& other) { return other.first == key.first; });
    return pools_[key] = {open_in_berth(key.first)};
  }

  [[nodiscard]] bool is_earlier(const Key& key) const {
    try {
      return may_have_earlier_ && previous->getPoolUseCount(key.first, key.second) > 0;
    } catch (const c10::Error&) {
      return false;  // That is how it says that it has no such pool.
    }
  }

  /// Returns the pool's name, which is empty if none is left.
  [[nodiscard]] std::string open_in_berth(DeviceIndex device) const {
    std::set<std::string_view> taken;
    for (const auto& [key, pool] : pools_) {
      if (key.first == device) taken.insert(pool.name);
    }
    for (int number = 1; number <= most_names; ++number) {
      std::string name = "pytorch-" + std::to_string(number);
      if (!taken.contains(name) && berth->open_pool(device, name.c_str())) return name;
    }
    return "";
  }

  template <class Predicate>
  void drop_unused(Predicate is_meant) {
    std::erase_if(pools_, [&](const auto& entry) {
      const auto& [key, pool] = entry;
      return is_meant(key) && !pool.name.empty() && pool.users == 0 &&
             std::ranges::find(routes_, key, &Route::key) == routes_.end() &&
             berth->empty_pool(key.first, pool.name.c_str());
    });
  }

  static void add_user(DeviceIndex device, Pool& pool) {
    if (pool.users++ == 0) tell_berth(device, pool);
  }

  static void tell_berth(DeviceIndex device, const Pool& pool) {
    if (pool.name.empty()) return;
    berth->keep_pages(device, pool.name.c_str(), pool.users != 0 && (pool.has_graphs || !pool.lends));
  }

  void count_capture(DeviceIndex device, bool begins) {
    if (!begins && captures_[device] == 0) return;  // It began before Berth was installed.
    berth->announce_capture(device, begins);
    captures_[device] += begins ? 1 : -1;
  }

  std::mutex mutex_;
  std::map<Key, Pool> pools_;
  std::vector<Route> routes_;  ///< Oldest first.
  std::atomic<bool> has_routes_{false};
  std::map<DeviceIndex, int> captures_;
  bool may_have_earlier_ = false;
};

}  // namespace berth::cuda_shim
