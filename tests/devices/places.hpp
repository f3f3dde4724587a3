#pragma once

#include <numeric>

#include "tests/support/fake_device.hpp"
#include "tests/support/helpers.hpp"
#include "tests/support/test_device.hpp"

namespace berth::testing {

/// Every kind of memory that typed data can be in. The fake device stands for a user's own backend, with none
/// of the members that only add speed.
inline const auto all_places = ::testing::Values("host", "fake", "opencl", "opencl:kind=pinned", "opencl:1",
                                                 "cuda", "cuda:kind=managed", "cuda:kind=pinned", "cuda:1");

/// A test with allocators in such places.
class WithPlaces : public ::testing::Test {
 protected:
  /// Null, and the test is skipped, if this machine lacks the place.
  std::shared_ptr<AllocatorInterface> allocator_in(const std::string& place,
                                                   const std::string& policy = "compacting") {
    if (place != "fake") [&] { BERTH_SKIP_WITHOUT(place); }();
    if (IsSkipped() || HasFailure()) return nullptr;
    auto memory =
        make_allocator(place == "fake" ? std::make_shared<FakeDevice>() : make_backend(place), policy);
    devices_[memory.get()] = TestDevice::of(memory->backend());
    return memory;
  }

  /// A new stream whose work starts late. On the host, the default one.
  Stream late_stream(const std::shared_ptr<AllocatorInterface>& memory) {
    TestDevice* const device = devices_.at(memory.get()).get();
    if (device == nullptr) return {};
    const Stream stream = device->create_stream();
    device->delay(stream);
    return stream;
  }

  TestDevice& device_of(const std::shared_ptr<AllocatorInterface>& memory) {
    return *devices_.at(memory.get());
  }

 private:
  std::map<const AllocatorInterface*, std::unique_ptr<TestDevice>> devices_;
};

template <class T>
[[nodiscard]] std::vector<T> counting(std::size_t count, T first = T{}) {
  std::vector<T> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

template <class T>
[[nodiscard]] Buffer<T> buffer_of(const std::shared_ptr<AllocatorInterface>& memory,
                                  const std::vector<T>& values) {
  Buffer<T> buffer(memory, values.size());
  copy(buffer, values, values.size()).wait();
  return buffer;
}

template <class T>
[[nodiscard]] std::vector<T> contents(const Buffer<T>& buffer) {
  const View<const T> view = buffer.view();
  return {view.begin(), view.end()};
}

}  // namespace berth::testing
