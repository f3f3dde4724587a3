#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>
#include <vector>

namespace berth::detail {

/// A list that only grows. It has no lock, so a `fork` can never leave one held.
template <class T>
class AppendOnlyList {
 public:
  AppendOnlyList() = default;
  AppendOnlyList(const AppendOnlyList&) = delete;
  AppendOnlyList& operator=(const AppendOnlyList&) = delete;
  ~AppendOnlyList() {
    for (const Node* node = newest_.load(); node != nullptr;) delete std::exchange(node, node->older);
  }

  /// Appends `value` unless `clashes` with an item that is there.
  template <class Predicate>
  [[nodiscard]] bool append_unless(T value, Predicate clashes) {
    auto fresh = std::make_unique<Node>(Node{std::move(value), newest_.load()});
    do {
      for (const Node* node = fresh->older; node != nullptr; node = node->older) {
        if (clashes(node->value, fresh->value)) return false;
      }
    } while (!newest_.compare_exchange_weak(fresh->older, fresh.get()));
    return fresh.release() != nullptr;
  }

  /// Oldest first.
  [[nodiscard]] std::vector<const T*> items() const {
    std::vector<const T*> result;
    for (const Node* node = newest_.load(); node != nullptr; node = node->older)
      result.push_back(&node->value);
    std::reverse(result.begin(), result.end());
    return result;
  }

 private:
  struct Node {
    T value;
    const Node* older;
  };

  std::atomic<const Node*> newest_{nullptr};
};

}  // namespace berth::detail
