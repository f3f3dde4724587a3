#pragma once

#include <algorithm>
#include <coroutine>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <iterator>
#include <utility>
#include <vector>

// Long work in slices. It is counted and not timed, so that it is always cut at the same places.

namespace berth::detail {

/// A coroutine that starts at once, and runs until its `Pace` pauses it. Another may await it.
class [[nodiscard]] Task {
 public:
  // NOLINTBEGIN(readability-identifier-naming,readability-convert-member-functions-to-static): the
  // language's.
  struct promise_type {
    struct End : std::suspend_always {
      [[nodiscard]] std::coroutine_handle<> await_suspend(
          std::coroutine_handle<promise_type> own) const noexcept {
        return own.promise().waiter;
      }
    };

    Task get_return_object() noexcept {
      return Task(std::coroutine_handle<promise_type>::from_promise(*this));
    }
    [[nodiscard]] std::suspend_never initial_suspend() const noexcept { return {}; }
    [[nodiscard]] End final_suspend() const noexcept { return {}; }
    void return_void() const noexcept {}
    void unhandled_exception() noexcept { failure = std::current_exception(); }

    std::coroutine_handle<> waiter = std::noop_coroutine();
    std::exception_ptr failure;
  };
  // NOLINTEND(readability-identifier-naming,readability-convert-member-functions-to-static)

  Task(Task&& other) noexcept : own_(std::exchange(other.own_, nullptr)) {}
  Task& operator=(Task&&) = delete;
  ~Task() {
    if (own_) own_.destroy();
  }

  /// Throws what has ended it.
  [[nodiscard]] bool is_done() const {
    await_resume();
    return own_.done();
  }

  [[nodiscard]] bool await_ready() const noexcept { return own_.done(); }
  void await_suspend(std::coroutine_handle<> waiter) const noexcept { own_.promise().waiter = waiter; }
  void await_resume() const {
    if (own_.promise().failure) std::rethrow_exception(own_.promise().failure);
  }

 private:
  explicit Task(std::coroutine_handle<promise_type> own) noexcept : own_(own) {}

  std::coroutine_handle<promise_type> own_;
};

/// Pauses a task, and those that it awaits, after each slice. A unit of work is about a nanosecond.
class Pace {
 public:
  struct Pause {
    [[nodiscard]] bool await_ready() const noexcept { return pace->spent_ < pace->slice_end_; }
    void await_suspend(std::coroutine_handle<> paused) const noexcept { pace->paused_ = paused; }
    void await_resume() const noexcept {}

    Pace* pace;
  };

  explicit Pace(std::uint64_t slice) noexcept : slice_(slice), slice_end_(slice) {}

  /// Runs the next slice of a task that is not done.
  void resume() {
    slice_end_ = spent_ + slice_;
    std::exchange(paused_, nullptr).resume();
  }
  [[nodiscard]] std::uint64_t spent() const noexcept { return spent_; }
  /// From this much on, work that only betters a result is cut short.
  void set_limit(std::uint64_t work) noexcept { limit_ = work; }
  [[nodiscard]] std::uint64_t limit() const noexcept { return limit_; }
  [[nodiscard]] bool is_spent() const noexcept { return spent_ >= limit_; }

  // A task awaits these.

  [[nodiscard]] Pause spend(std::uint64_t work) noexcept {
    spent_ += work;
    return {this};
  }
  /// Calls `body` for each number below `count`. Each call is that much work.
  template <class Body>
  Task repeat(std::size_t count, std::uint64_t work, Body body) {
    const std::size_t batch = work_in_a_batch / work + 1;
    for (std::size_t first = 0; first < count; first += batch) {
      const std::size_t end = std::min(count, first + batch);
      for (std::size_t number = first; number < end; ++number) body(number);
      co_await spend((end - first) * work);
    }
  }
  /// Gives an empty list `count` items from `make(number)`.
  template <class T, class Make>
  Task fill(std::vector<T>& items, std::size_t count, std::uint64_t work, Make make) {
    items.reserve(count);
    co_await repeat(count, work + sizeof(T), [&](std::size_t number) { items.push_back(make(number)); });
  }
  template <class T>
  Task fill(std::vector<T>& items, std::size_t count) {
    return fill(items, count, 0, [](std::size_t /*number*/) { return T(); });
  }
  /// Stable, by `key(item)`.
  template <class T, class Key>
  Task sort(std::vector<T>& items, Key key) {
    constexpr std::size_t run = 256;
    const std::size_t count = items.size();
    const auto at = [&](std::size_t number) {
      return items.begin() + static_cast<std::ptrdiff_t>(std::min(number, count));
    };
    co_await repeat((count + run - 1) / run, 60 * std::min(run, count) + 1, [&](std::size_t number) {
      std::ranges::stable_sort(at(number * run), at((number + 1) * run), {}, key);
    });
    std::vector<T> merged;
    for (std::size_t width = run; width < count; width *= 2, items.swap(merged), merged.clear()) {
      std::size_t left = 0;
      std::size_t right = 0;
      std::size_t middle = 0;
      std::size_t end = 0;
      co_await fill(merged, count, 10, [&](std::size_t number) {
        if (number == end) {
          left = number;
          right = middle = std::min(count, number + width);
          end = std::min(count, middle + width);
        }
        return items[left == middle || (right != end && key(items[right]) < key(items[left])) ? right++
                                                                                              : left++];
      });
    }
  }

 private:
  static constexpr std::uint64_t work_in_a_batch = 8192;

  std::uint64_t slice_;
  std::uint64_t slice_end_;
  std::uint64_t spent_ = 0;
  std::uint64_t limit_ = UINT64_MAX;
  std::coroutine_handle<> paused_;
};

}  // namespace berth::detail
