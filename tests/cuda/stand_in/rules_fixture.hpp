#pragma once

#include <array>
#include <optional>

#include "tests/cuda/cuda_fixture.hpp"

namespace berth::testing {

/// The driver's own calls, with the first device's context current.
class StandInRules : public OnStandIn {
 protected:
  void SetUp() override {
    OnStandIn::SetUp();
    if (IsSkipped()) return;
    current.emplace(*context);
    cuda = &cu::driver();
    stream = native(device->create_stream());
    calls->default_pool(&pool, 0);
    cuda->synchronize_context();
    cuda->trim_pool(pool, 0);
    driver->reset_peak(0);
  }

  void expect_refusal(cu::Result result, cu::Result expected) const {
    EXPECT_EQ(result, expected);
    EXPECT_EQ(driver->take_refusals(), 1U);
  }

  [[nodiscard]] cu::Address allocate(std::size_t bytes) const {
    cu::Address address = 0;
    EXPECT_EQ(cuda->allocate(&address, bytes), cu::success);
    return address;
  }

  /// Maps a page of 2 MiB and one of 6 MiB, open to no device.
  [[nodiscard]] cu::Address map_pages(const cu::PageProperties& properties = {}) const {
    cu::Address start = 0;
    cuda->reserve_addresses(&start, 8_MiB, 0, 0, 0);
    for (const auto& [offset, bytes] : {std::pair(0_MiB, 2_MiB), std::pair(2_MiB, 6_MiB)}) {
      cu::Page page = 0;
      cuda->create_page(&page, bytes, &properties, 0);
      EXPECT_EQ(cuda->map(start + offset, bytes, 0, page, 0), cu::success);
      cuda->release_page(page);
    }
    return start;
  }

  void unmap_pages(cu::Address start) const {
    EXPECT_EQ(cuda->unmap(start, 8_MiB), cu::success);
    cuda->free_addresses(start, 8_MiB);
  }

  [[nodiscard]] cu::Page create_page(const cu::PageProperties& properties = {}) const {
    cu::Page page = 0;
    EXPECT_EQ(cuda->create_page(&page, 2_MiB, &properties, 0), cu::success);
    return page;
  }

  /// Opens it to the first device, and returns it.
  [[nodiscard]] cu::Page map_open_page(cu::Address address, cu::Page page) const {
    EXPECT_EQ(cuda->map(address, 2_MiB, 0, page, 0), cu::success);
    cuda->set_access(address, 2_MiB, both_devices.data(), 1);
    return page;
  }

  /// Reads after the work on `stream`.
  [[nodiscard]] int byte_at(cu::Address address) const {
    unsigned char byte = 0;
    cuda->copy(cu::address_of(&byte), address, 1, stream);
    cuda->synchronize(stream);
    return byte;
  }

  /// Writes a word from the current device, and waits.
  [[nodiscard]] cu::Result store_by_kernel(cu::Address address) const {
    CUmod_st* module = nullptr;
    cuda->load_module(&module, R"(.version 6.0
.target sm_50
.address_size 64
.visible .entry store(.param .u64 address)
{
  .reg .b64 %at;
  ld.param.u64 %at, [address];
  st.global.u64 [%at], %at;
  ret;
})");
    CUfunc_st* kernel = nullptr;
    cuda->find_kernel(&kernel, module, "store");
    void* parameter = &address;
    cuda->launch(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, &parameter, nullptr);
    return cuda->synchronize(nullptr);
  }

  [[nodiscard]] static void* pointer(cu::Address address) { return reinterpret_cast<void*>(address); }

  std::optional<cu::Current> current;
  const cu::Driver* cuda = nullptr;
  CUstream_st* stream = nullptr;
  CUmemPoolHandle_st* pool = nullptr;
  std::array<cu::PageAccess, 2> both_devices{{{.location_id = 0}, {.location_id = 1}}};
};

}  // namespace berth::testing
