#include "core/internal/recording_access.hpp"

#include "core/src/engine/engine.hpp"

namespace berth::detail {

bool is_recording(const AllocatorInterface& allocator) noexcept {
  return HandleAccess::engine(allocator).watchers().recorder().is_started();
}

Category category_of(const AllocatorInterface& allocator, const void* block) noexcept {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock = lock_or_visit(engine.lock());
  const Block* const found = engine.blocks().find(block);
  return found != nullptr && found->is_live() ? engine.watchers().recorder().category_of(*found)
                                              : Category::other;
}

void set_category(const AllocatorInterface& allocator, const void* block, Category category) noexcept {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock(engine.lock());
  const Block* const found = engine.blocks().find(block);
  if (found != nullptr && found->is_live()) engine.watchers().recorder().set_category(*found, category);
}

void record_end_of_step(const AllocatorInterface& allocator) noexcept {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock(engine.lock());
  engine.watchers().recorder().step();
}

std::string recording_path(const AllocatorInterface& allocator) {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock(engine.lock());
  return engine.watchers().recorder().path();
}

void start_recording(const AllocatorInterface& allocator, const std::string& pattern,
                     std::string_view warning) {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock(engine.lock());
  engine.start_recording(pattern, warning);
}

void stop_recording(const AllocatorInterface& allocator) noexcept {
  Engine& engine = HandleAccess::engine(allocator);
  const Lock lock(engine.lock());
  engine.watchers().recorder().stop();
  engine.watchers().update();
}

}  // namespace berth::detail
