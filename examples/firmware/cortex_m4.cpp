// The board for QEMU's mps2-an386, a Cortex-M4. It has no heap: a call of malloc would not link.

// It has no C++ library, and the linker chooses some of its names.
// NOLINTBEGIN(modernize-*, bugprone-reserved-identifier, readability-identifier-naming)
#include <stdint.h>
#include <string.h>

#include "board.hpp"

using Function = void (*)();

// From cortex_m4.ld.
extern "C" char data_in_flash[], data_start[], data_end[], bss_start[], bss_end[], stack_top[];
extern "C" const Function constructors_start[], constructors_end[];

namespace {

/// ARM's semihosting, which QEMU and debug probes serve.
void call_debugger(uint32_t operation, const void* argument) {
  asm volatile("mov r0, %0; mov r1, %1; bkpt 0xab" : : "r"(operation), "r"(argument) : "r0", "r1", "memory");
}

[[noreturn]] void exit_with(int status) {
  constexpr uint32_t exit_extended = 0x20;
  constexpr uint32_t application_exit = 0x20026;
  const uint32_t reason[] = {application_exit, static_cast<uint32_t>(status)};
  for (;;) call_debugger(exit_extended, reason);
}

size_t distance(const char* from, const char* to) {
  return reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from);
}

void on_fault() {
  print("the processor faulted\n");
  exit_with(3);
}

}  // namespace

void print(const char* text) {
  constexpr uint32_t write_text = 0x04;
  call_debugger(write_text, text);
}

extern "C" {

void on_reset() {
  memcpy(data_start, data_in_flash, distance(data_start, data_end));
  memset(bss_start, 0, distance(bss_start, bss_end));
  for (const Function* constructor = constructors_start; constructor != constructors_end; ++constructor)
    (*constructor)();
  exit_with(run());
}

// Static objects never end here.
void* __dso_handle = nullptr;
int __aeabi_atexit(void* /*object*/, void (* /*destructor*/)(void*), void* /*library*/) { return 0; }

[[gnu::section(".vectors"), gnu::used]] const Function vectors[] = {reinterpret_cast<Function>(stack_top),
                                                                    on_reset, on_fault, on_fault};
}
// NOLINTEND(modernize-*, bugprone-reserved-identifier, readability-identifier-naming)
