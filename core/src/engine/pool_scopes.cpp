#include "core/src/engine/pool_scopes.hpp"

#include <atomic>

namespace berth::detail {
namespace {

/// Unlike a thread's id it is never used again, so no thread inherits a scope that another left open.
std::uint64_t number_of_this_thread() noexcept {
  static constinit std::atomic<std::uint64_t> last{0};
  static constinit thread_local std::uint64_t own = 0;
  return own != 0 ? own : own = ++last;
}

}  // namespace

std::uint64_t PoolScopes::enter(NamedPool& pool) {
  scopes_.push_back({last_number_ + 1, number_of_this_thread(), &pool});
  update_detour();
  return ++last_number_;
}

void PoolScopes::leave(std::uint64_t number) noexcept {
  std::erase_if(scopes_, [&](const Scope& scope) { return scope.number == number; });
  update_detour();
}

NamedPool& PoolScopes::pool_for(const AllocateOptions& options) {
  if (options.pool) return pools_.open(*options.pool);
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    if (scope->thread == number_of_this_thread()) return *scope->pool;
  }
  return pools_.unnamed();
}

void PoolScopes::forget_other_threads() noexcept {
  std::erase_if(scopes_, [](const Scope& scope) { return scope.thread != number_of_this_thread(); });
  update_detour();
}

}  // namespace berth::detail
