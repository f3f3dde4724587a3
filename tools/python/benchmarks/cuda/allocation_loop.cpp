// Calls PyTorch's CUDA allocator as its operators do. allocation.py compiles it against the PyTorch at hand.

#include <ATen/detail/CUDAHooksInterface.h>

#include <chrono>
#include <cstddef>
#include <vector>

/// Frees the oldest of `live` blocks and allocates another, `rounds` times for each size. Returns the mean
/// nanoseconds for the two.
extern "C" [[gnu::visibility("default")]] double time_allocations(const std::size_t* sizes, std::size_t count,
                                                                  std::size_t live, std::size_t rounds) {
  c10::Allocator& allocator = *at::detail::getCUDAHooks().getCUDADeviceAllocator();
  std::vector<c10::DataPtr> blocks(live);
  auto oldest = blocks.begin();
  const auto start = std::chrono::steady_clock::now();
  for (std::size_t round = 0; round < rounds; ++round) {
    for (std::size_t index = 0; index < count; ++index) {
      oldest->clear();
      *oldest = allocator.allocate(sizes[index]);
      if (++oldest == blocks.end()) oldest = blocks.begin();
    }
  }
  const std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start;
  return elapsed.count() / static_cast<double>(rounds * count);
}
