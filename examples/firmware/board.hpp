#pragma once

#include <stddef.h>

/// Writes to the console: on a desktop to stdout, and on the Cortex-M4 through the debugger.
void print(const char* text);

inline void print_number(size_t number) {
  size_t power = 1;
  while (number / power >= 10) power *= 10;
  for (; power != 0; power /= 10) {
    // NOLINTNEXTLINE(modernize-avoid-c-arrays): there is no C++ library here.
    const char digit[] = {static_cast<char>('0' + number / power % 10), '\0'};
    print(digit);
  }
}

/// The program. It returns the exit status.
int run();
