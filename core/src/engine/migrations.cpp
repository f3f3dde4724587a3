#include "core/src/engine/migrations.hpp"

#include <atomic>
#include <map>
#include <utility>

namespace berth::detail {
namespace {

/// Spares a program that never migrates the lock.
constinit std::atomic<std::size_t> migrated_handles{0};

}  // namespace

struct Migrations::Table {
  using Key = std::pair<const Binding*, std::uint64_t>;

  [[nodiscard]] static Key key_of(const HandleReference& first) noexcept {
    return {first.binding_.get(), first.generation_};
  }

  std::map<Key, HandleReference> latest;
  std::map<const Block*, HandleReference> first;  ///< By the present block.
};

Migrations::Table& Migrations::table() {
  // Never destroyed: a static Handle may end after anything else.
  static auto* const instance = new Table;
  return *instance;
}

bool Migrations::is_empty() noexcept { return migrated_handles.load(std::memory_order_relaxed) == 0; }

void Migrations::extend(const Handle& from, const Handle& to) {
  Block& old_block = *Block::of(from);
  Block& new_block = *Block::of(to);
  const HandleReference first = from;
  // The nodes are made first, so that nothing can fail under the lock.
  Table fresh{{{Table::key_of(first), to}}, {{&new_block, first}}};

  const std::lock_guard guard(process_lock());
  Table& all = table();
  if (old_block.has_migrated()) {
    all.first.erase(&old_block);
    all.latest.erase(Table::key_of(first));
  }
  all.first.merge(fresh.first);
  all.latest.merge(fresh.latest);
  migrated_handles.store(all.first.size(), std::memory_order_relaxed);
  new_block.mark_migrated();
}

void Migrations::end(const Block& block) noexcept {
  if (!block.has_migrated()) return;
  decltype(Table::first)::node_type ended;  // It may hold the last of an allocator's blocks.
  const std::lock_guard guard(process_lock());
  Table& all = table();
  ended = all.first.extract(&block);
  if (ended) all.latest.erase(Table::key_of(ended.mapped()));
  migrated_handles.store(all.first.size(), std::memory_order_relaxed);
}

HandleReference Migrations::first_of(const Block& block) noexcept {
  const std::lock_guard guard(process_lock());
  return table().first.find(&block)->second;
}

const HandleReference* Migrations::find_latest(const HandleReference& first) noexcept {
  const auto found = table().latest.find(Table::key_of(first));
  return found != table().latest.end() ? &found->second : nullptr;
}

}  // namespace berth::detail
