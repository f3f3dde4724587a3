// An arena in a static buffer, for a small device: after construction it makes no heap call.

#include <array>
#include <iostream>

#include <berth/berth.hpp>

int main() {
  alignas(16) static std::array<std::byte, 4096> buffer;
  const auto backend = berth::make_backend(berth::Region{buffer.data(), buffer.size()}, {.alignment = 16});
  const auto memory = berth::make_allocator(backend, "arena:max_blocks=8");

  const berth::Handle input = memory->make_handle(3000);
  const berth::Handle output = memory->make_handle(1000, {.zeroed = true});

  std::cout << memory->available() << " bytes are left\n";
  return memory->try_allocate(100) == nullptr ? 0 : 1;
}
