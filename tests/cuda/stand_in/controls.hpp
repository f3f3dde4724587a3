#pragma once

#include <cstddef>

namespace berth::stand_in {

/// What tests can ask of the stand-in, through its symbol `berth_stand_in`. A real driver has no such symbol.
struct Controls {
  /// How many calls it has refused, and how much late work has faulted, since this was last asked.
  std::size_t (*take_refusals)();
  /// How often a function has been called; with null, all of them.
  std::size_t (*calls)(const char* function);
  /// Makes the next `count` calls of a function do nothing and return `result`.
  void (*fail)(const char* function, int result, std::size_t count);
  /// Allocations, registrations, events, modules and pools that exist.
  std::size_t (*live_objects)();
};

}  // namespace berth::stand_in
