// All of the firmware arena's code, for tools/test-firmware to measure.

#include <berth/micro.hpp>

using berth::micro::Arena;

static_assert(sizeof(Arena<4096, 32>) - sizeof(Arena<4096, 16>) == 16 * (8 + sizeof(void*)),
              "a block takes 12 bytes on a 32-bit processor");

template class berth::micro::Arena<4096, 16>;
template berth::micro::Status berth::micro::Allocator::track(void*&);
template berth::micro::Status berth::micro::Allocator::untrack(void*&);
