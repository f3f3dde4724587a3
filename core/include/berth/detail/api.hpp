#pragma once

// The library is built with hidden visibility, and exports only what is declared between these two.
// For its users they are empty, so that a plugin exports nothing of these headers.
#ifdef BERTH_BUILDING_LIBRARY
#define BERTH_BEGIN_API _Pragma("GCC visibility push(default)")
#define BERTH_END_API _Pragma("GCC visibility pop")
#else
#define BERTH_BEGIN_API
#define BERTH_END_API
#endif
