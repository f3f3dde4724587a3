// PyTorch's CPU allocator, over Berth. It is compiled at first use, against the user's own PyTorch.

#include "torch_shim.h"

#include <c10/core/CPUAllocator.h>
#include <c10/util/Exception.h>

#include <array>
#include <string>

extern "C" [[gnu::visibility("default")]] void berth_torch_throw(berth_torch_result failure,
                                                                 const char* message) {
  if (failure == BERTH_TORCH_OUT_OF_MEMORY) C10_THROW_ERROR(OutOfMemoryError, message);
  C10_THROW_ERROR(Error, message);
}

namespace {

const berth_torch_calls* berth = nullptr;
c10::Allocator* previous = nullptr;

/// oneDNN frees through whichever allocator is current, so this also gets blocks from before Berth.
void deallocate(void* block) {
  if (block == nullptr) return;
  const auto report = [](void* freed) { c10::profiledCPUMemoryReporter().Delete(freed); };
  if (berth->deallocate(block, report) == BERTH_TORCH_PASS) previous->raw_deallocate(block);
}

class Shim final : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    void* block = nullptr;
    std::array<char, 512> message;
    const berth_torch_result result = berth->allocate(bytes, &block, message.data(), message.size());
    if (result == BERTH_TORCH_PASS) return previous->allocate(bytes);
    if (result != BERTH_TORCH_DONE) {
      c10::profiledCPUMemoryReporter().OutOfMemory(bytes);
      // Libraries that retry with a smaller batch look for PyTorch's own words.
      const std::string own_words = "DefaultCPUAllocator: can't allocate memory: you tried to allocate " +
                                    std::to_string(bytes) + " bytes. ";
      berth_torch_throw(
          result,
          ((result == BERTH_TORCH_OUT_OF_MEMORY ? own_words : "") + "Berth: " + message.data()).c_str());
    }
    c10::profiledCPUMemoryReporter().New(block, bytes);
    // Convolutions take raw blocks, and for those the context must be the block itself.
    return {block, block, &deallocate, c10::Device(c10::DeviceType::CPU)};
  }

  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return &deallocate; }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

}  // namespace

/// The shim is never destroyed: tensors point to it.
extern "C" [[gnu::visibility("default")]] void berth_torch_install(const berth_torch_calls* calls) {
  static Shim* const shim = new Shim;
  if (previous == nullptr) previous = c10::GetCPUAllocator();
  berth = calls;
  // A lower priority than the present one is silently ignored. The least that works leaves room for others.
  for (int priority = 0; priority < 256 && c10::GetCPUAllocator() != shim; ++priority)
    c10::SetCPUAllocator(shim, static_cast<std::uint8_t>(priority));
}
