#include "core/src/engine/trails.hpp"

#include <atomic>
#include <map>
#include <utility>

namespace berth::detail {
namespace {

/// Spares a program that never migrates the lock.
constinit std::atomic<std::size_t> trail_count{0};

bool has_migrated(const Block& block) {
  return (block.state.load(std::memory_order_relaxed) & Binding::migrated) != 0;
}

}  // namespace

struct Trails::Table {
  using Key = std::pair<const Binding*, std::uint64_t>;

  [[nodiscard]] static Key key_of(const HandleReference& first) noexcept {
    return {first.binding_.get(), first.generation_};
  }

  std::map<Key, HandleReference> latest;
  std::map<const Block*, HandleReference> first;  ///< By the present block.
};

Trails::Table& Trails::table() {
  // Never destroyed: a static Handle may end after anything else.
  static auto* const instance = new Table;
  return *instance;
}

bool Trails::is_empty() noexcept { return trail_count.load(std::memory_order_relaxed) == 0; }

void Trails::extend(const Handle& from, const Handle& to) {
  Block& old_block = *HandleAccess::block(from);
  Block& new_block = *HandleAccess::block(to);
  const HandleReference first = from;
  // The nodes are made first, so that nothing can fail under the lock.
  Table fresh{{{Table::key_of(first), to}}, {{&new_block, first}}};

  const std::lock_guard guard(process_lock());
  Table& all = table();
  if (has_migrated(old_block)) {
    all.first.erase(&old_block);
    all.latest.erase(Table::key_of(first));
  }
  all.first.merge(fresh.first);
  all.latest.merge(fresh.latest);
  trail_count.store(all.first.size(), std::memory_order_relaxed);
  new_block.state.fetch_or(Binding::migrated, std::memory_order_relaxed);
  new_block.is_unusual = true;
}

void Trails::end(const Block& block) noexcept {
  if (!has_migrated(block)) return;
  decltype(Table::first)::node_type ended;  // It may hold the last of an allocator's records.
  const std::lock_guard guard(process_lock());
  Table& all = table();
  ended = all.first.extract(&block);
  if (ended) all.latest.erase(Table::key_of(ended.mapped()));
  trail_count.store(all.first.size(), std::memory_order_relaxed);
}

HandleReference Trails::first_of(const Block& block) noexcept {
  const std::lock_guard guard(process_lock());
  return table().first.find(&block)->second;
}

const HandleReference* Trails::find_latest(const HandleReference& first) noexcept {
  const auto found = table().latest.find(Table::key_of(first));
  return found != table().latest.end() ? &found->second : nullptr;
}

}  // namespace berth::detail
