#include "api/abi/plugin_tables.hpp"
#include "api/c/boundary.hpp"

namespace berth::detail::c {
namespace {

char* to_c_text(const std::string& text) {
  char* const copy = new char[text.size() + 1];
  std::memcpy(copy, text.c_str(), text.size() + 1);
  return copy;
}

}  // namespace

BERTH_BEGIN_API
extern "C" {

berth_status berth_get_stats(const berth_allocator* allocator, berth_stats* stats) {
  return guarded([&] {
    require_sized(stats, "berth_stats");
    const Stats now = memory_of(allocator).stats();
    write_sized(stats, {0, now.live_bytes, now.reserved_bytes, now.live_blocks, now.peak_live_bytes,
                        now.peak_reserved_bytes, now.largest_free_bytes, now.moved_bytes, now.backend_calls,
                        now.misuses, now.remapped_bytes, now.spilled_bytes, now.restored_bytes,
                        now.nonresident_bytes, now.planned_allocations, now.unplanned_allocations,
                        now.driver_calls, now.host_waits, now.copied_bytes});
  });
}

size_t berth_live_bytes(const berth_allocator* allocator) {
  return allocator != nullptr ? allocator->memory->live_bytes() : 0;
}

size_t berth_reserved_bytes(const berth_allocator* allocator) {
  return allocator != nullptr ? allocator->memory->reserved_bytes() : 0;
}

berth_status berth_reset_peaks(berth_allocator* allocator) {
  return guarded([&] { memory_of(allocator).reset_peaks(); });
}

size_t berth_available(const berth_allocator* allocator) {
  return allocator != nullptr ? allocator->memory->available() : 0;
}

berth_status berth_get_backend_traits(const berth_allocator* allocator, berth_backend_traits* traits) {
  return guarded([&] {
    require_sized(traits, "berth_backend_traits");
    write_sized(traits, to_c_traits(memory_of(allocator).backend()->traits()));
  });
}

berth_status berth_snapshot_text(const berth_allocator* allocator, char** text) {
  return produce(text, [&] { return to_c_text(to_string(memory_of(allocator).snapshot())); });
}

berth_status berth_snapshot_json(const berth_allocator* allocator, char** json) {
  return produce(json, [&] { return to_c_text(to_json(memory_of(allocator).snapshot())); });
}

// NOLINTNEXTLINE(readability-non-const-parameter): as free() takes it.
void berth_text_free(char* text) { delete[] text; }

}  // extern "C"
BERTH_END_API
}  // namespace berth::detail::c
